//! Steady traffic in which every request has to succeed.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use http::Request;
use tokio::{task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;

use super::http::{Connection, full};
use crate::wait::eventually;

const PAUSE: Duration = Duration::from_millis(50);
/// For each client, so that a test that hangs does not send for ever.
const MAX_REQUESTS: usize = 20_000;

/// Clients that POST to the test app and never try again. Some keep their connection for as long as
/// the server lets them, some open one for each request, and one always has a slow request open.
pub struct Load {
    clients: JoinSet<Result<()>>,
    answered: Arc<AtomicUsize>,
    stop: CancellationToken,
}

impl Load {
    /// Returns once requests are flowing.
    pub async fn start(address: SocketAddr, host: &str) -> Result<Self> {
        let mut load =
            Self { clients: JoinSet::new(), answered: Arc::default(), stop: CancellationToken::new() };
        for (path, keep_alive) in [("/", true), ("/", true), ("/", false), ("/slow", false)] {
            let (host, answered, stop) = (host.to_owned(), load.answered.clone(), load.stop.clone());
            load.clients.spawn(async move {
                let mut open = None;
                for number in (0..MAX_REQUESTS).take_while(|_| !stop.is_cancelled()) {
                    let sent = post(&mut open, address, &host, path, &number.to_string()).await;
                    sent.with_context(|| {
                        format!("request {number} to {host}{path} at {address}, keep-alive {keep_alive}")
                    })?;
                    open.take_if(|_| !keep_alive);
                    answered.fetch_add(1, SeqCst);
                    sleep(PAUSE).await;
                }
                Ok(())
            });
        }
        load.goes_on().await?;
        Ok(load)
    }

    /// Waits for some more answers, and fails if a request has.
    pub async fn goes_on(&mut self) -> Result<()> {
        let goal = self.answered.load(SeqCst) + 30;
        let reached = eventually("more answers", async || {
            (self.answered.load(SeqCst) >= goal).then_some(()).context("too few")
        });
        tokio::select! {
            biased;
            Some(ended) = self.clients.join_next() => ended?.and(Err(anyhow::anyhow!("a client has used up its requests"))),
            reached = reached => reached,
        }
    }

    /// Returns how many requests were answered, which is all that were sent.
    pub async fn finish(mut self) -> Result<usize> {
        self.goes_on().await?;
        self.stop.cancel();
        self.clients.join_all().await.into_iter().collect::<Result<()>>()?;
        Ok(self.answered.load(SeqCst))
    }
}

async fn post(
    open: &mut Option<Connection>,
    address: SocketAddr,
    host: &str,
    path: &str,
    body: &str,
) -> Result<()> {
    let mut connection = match open.take() {
        Some(connection) => connection,
        None => Connection::open(address, false).await?,
    };
    let reply =
        connection.send(Request::post(path).header("host", host).body(full(body.to_owned()))?).await?;
    ensure!(reply.status == 200 && reply.json()?["body"] == body, "{reply:?}");
    *open = (reply.header("connection") != Some("close")).then_some(connection);
    Ok(())
}

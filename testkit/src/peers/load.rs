//! Steady traffic in which every request is accounted for.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use http::Request;
use tokio::{
    runtime::{Builder, Runtime},
    task::JoinSet,
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use super::http::{Connection, full};
use crate::wait::until_equal;

const PAUSE: Duration = Duration::from_millis(50);
/// Each client stops after this many requests, so that a test that hangs does not send for ever.
const MAX_REQUESTS: usize = 20_000;

/// Clients that POST to the test app and never try again. Some keep their connection for as long as
/// the server lets them, some open one for each request, and one always has a slow request open.
pub struct Load {
    clients: JoinSet<Vec<Sent>>,
    ended: Arc<AtomicUsize>,
    stop: CancellationToken,
}

#[derive(Debug)]
pub struct Sent {
    /// The body, which is unique to this request.
    pub body: String,
    pub began: Instant,
    pub failure: Option<String>,
}

impl Load {
    /// Starts the clients, and returns once requests are flowing.
    pub async fn start(address: SocketAddr, host: &str) -> Result<Self> {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        // A test's own runtime can be busy for so long that the load would not be steady.
        static RUNTIME: LazyLock<io::Result<Runtime>> =
            LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build());
        let runtime = RUNTIME.as_ref()?;
        let mut load =
            Self { clients: JoinSet::new(), ended: Arc::default(), stop: CancellationToken::new() };
        for (path, keep_alive) in [("/", true), ("/", true), ("/", false), ("/slow", false)] {
            let host = host.to_owned();
            let ended = load.ended.clone();
            let stop = load.stop.clone();
            let client = async move {
                let mut open = None;
                let mut sent = Vec::new();
                while sent.len() < MAX_REQUESTS && !stop.is_cancelled() {
                    let body = format!("request-{}", NEXT.fetch_add(1, SeqCst));
                    let began = Instant::now();
                    let failure = post(&mut open, address, &host, path, &body).await.err();
                    let failure = failure.map(|error| {
                        format!("{host}{path} at {address}, keep-alive {keep_alive}: {error:#}")
                    });
                    sent.push(Sent { body, began, failure });
                    if !keep_alive {
                        open = None;
                    }
                    ended.fetch_add(1, SeqCst);
                    sleep(PAUSE).await;
                }
                sent
            };
            load.clients.spawn_on(client, runtime.handle());
        }
        load.goes_on(30).await?;
        Ok(load)
    }

    /// Waits for this many more requests to end. At most 62 end in a second.
    pub async fn goes_on(&self, requests: usize) -> Result<()> {
        let goal = self.ended.load(SeqCst) + requests;
        until_equal("more requests", true, async || Ok(self.ended.load(SeqCst) >= goal)).await
    }

    pub async fn stop(self) -> Result<Vec<Sent>> {
        self.goes_on(30).await?;
        self.stop.cancel();
        Ok(self.clients.join_all().await.into_iter().flatten().collect())
    }

    /// Fails unless every request was answered, and returns how many there were.
    pub async fn finish(self) -> Result<usize> {
        let sent = self.stop().await?;
        let failures: Vec<_> = sent.iter().filter_map(|sent| sent.failure.as_ref()).collect();
        ensure!(
            failures.is_empty(),
            "{} of {} requests failed, such as {}",
            failures.len(),
            sent.len(),
            failures[0]
        );
        Ok(sent.len())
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

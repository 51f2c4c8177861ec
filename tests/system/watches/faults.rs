//! Something between a component and the API server fails for a while.

use std::{net::SocketAddr, sync::Arc};

use parking_lot::Mutex;
use rouse_testkit::cluster::logs;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use super::text;
use crate::support::*;

/// A proxy in front of the API server, which can answer by itself and remembers what it was asked.
struct Gateway {
    kubeconfig: String,
    /// While this is set, every request gets this status. Changing it resets all connections.
    status: watch::Sender<Option<u16>>,
    requests: Arc<Mutex<String>>,
    _running: (Process, AbortOnDropHandle<()>),
}

impl Gateway {
    async fn start() -> Result<Self> {
        let port = unused_port();
        let mut kubectl = Command::new("kubectl");
        kubectl.args(["proxy", &format!("--port={port}")]);
        let kubectl = Process::spawn(&mut kubectl, logs()?.join(format!("kubectl-proxy.{port}.log")))?;
        kubectl.line_with("Starting to serve").await?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let config = json!({
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it"}}],
            "clusters": [{"name": "it", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
        });
        let kubeconfig = logs()?.join(format!("kubeconfig.{port}"));
        std::fs::write(&kubeconfig, config.to_string())?;
        let status = watch::Sender::new(None);
        let requests = Arc::default();
        let accepting = tokio::spawn(accept(
            listener,
            ([127, 0, 0, 1], port).into(),
            status.clone(),
            Arc::clone(&requests),
        ));
        Ok(Self {
            kubeconfig: text(&kubeconfig),
            status,
            requests,
            _running: (kubectl, AbortOnDropHandle::new(accepting)),
        })
    }

    /// Returns the number of lists and the number of watches of Services so far.
    fn asked(&self) -> [usize; 2] {
        let requests = self.requests.lock();
        let lines = || requests.lines().filter(|line| line.contains("/services?"));
        let watches = lines().filter(|line| line.contains("watch=true")).count();
        [lines().count() - watches, watches]
    }

    /// Starts answering with this status, and returns once Services have been asked for three more times.
    async fn fail_for_a_while(&self, status: u16) -> Result<()> {
        let before: usize = self.asked().iter().sum();
        self.status.send_replace(Some(status));
        until_equal("retries", true, async || Ok(self.asked().iter().sum::<usize>() >= before + 3)).await
    }
}

async fn accept(
    listener: TcpListener,
    api: SocketAddr,
    status: watch::Sender<Option<u16>>,
    requests: Arc<Mutex<String>>,
) {
    let mut connections = JoinSet::new();
    while let Ok((mut client, _)) = listener.accept().await {
        let mut status = status.subscribe();
        let requests = requests.clone();
        connections.spawn(async move {
            let answer = *status.borrow_and_update();
            let mut server = TcpStream::connect(api).await?;
            let (mut from_client, mut to_client) = client.split();
            let (mut from_server, mut to_server) = server.split();
            let ask = async {
                let mut buffer = vec![0; 4_096];
                while let length @ 1.. = from_client.read(&mut buffer).await? {
                    requests.lock().push_str(&String::from_utf8_lossy(&buffer[..length]));
                    if answer.is_some() {
                        break;
                    }
                    to_server.write_all(&buffer[..length]).await?;
                }
                anyhow::Ok(())
            };
            tokio::select! {
                _ = ask => {}
                _ = tokio::io::copy(&mut from_server, &mut to_client) => {}
                _ = status.changed() => return Ok(client.set_zero_linger()?),
            }
            if let Some(status) = answer {
                client
                    .write_all(format!("HTTP/1.1 {status} No\r\nConnection: close\r\n\r\nno").as_bytes())
                    .await?;
            }
            anyhow::Ok(())
        });
    }
}

#[tokio::test]
async fn a_passing_404_empties_no_cache() -> Result<()> {
    let gateway = Gateway::start().await?;
    let (tenant, app, proxy) = warm("not-found", json!({}), &[("KUBECONFIG", &gateway.kubeconfig)]).await?;
    gateway.fail_for_a_while(404).await?;
    assert_eq!(proxy.get("web", "/").await?.status, 200);
    let output = proxy.process.output();
    let mut uninstalled = output.lines().filter(|line| line.contains("not installed"));
    assert!(
        uninstalled.all(|line| line.contains("httpscaledobjects")),
        "only a kind without objects may be: {output}"
    );
    gateway.status.send_replace(None);
    tenant.routed("later", json!({}), &[app.address]).await?;
    proxy.until_status("later", "/", 200).await
}

#[tokio::test]
async fn a_watch_resumes_after_resets_and_errors_without_listing_again() -> Result<()> {
    let gateway = Gateway::start().await?;
    let (tenant, app, proxy) = warm("resumed", json!({}), &[("KUBECONFIG", &gateway.kubeconfig)]).await?;
    for (name, status) in [("one", 503), ("two", 429)] {
        gateway.fail_for_a_while(status).await?;
        tenant.routed(name, json!({}), &[app.address]).await?;
        gateway.status.send_replace(None);
        proxy.until_status(name, "/", 200).await?;
    }
    assert_eq!(gateway.asked()[0], 1);
    Ok(())
}

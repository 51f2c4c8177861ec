//! Requests on a schedule, whether or not earlier ones have been answered. Each is timed from when it
//! was due, so a stall counts against every request that it delays.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{HeaderValue, Request, Uri, header};
use http_body_util::{BodyExt, Empty};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use rouse_testkit::{pki::provider, wait::soon};
use rustls::{ClientConfig, RootCertStore};
use tokio::{sync::mpsc, task::JoinSet};

const MAX_IN_FLIGHT: usize = 10_000;
/// The number of idle connections is limited, so that one proxy's backlog does not keep the descriptors that the
/// next one needs.
const MAX_IDLE: usize = 256;

pub(crate) fn url(text: &str) -> Result<Uri, String> {
    let scheme = text.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
    if !matches!(scheme.as_deref(), Some("http" | "https")) {
        return Err("it must start with http:// or https://".into());
    }
    let url = text.parse::<Uri>().map_err(|error| error.to_string())?;
    if url.authority().is_some_and(|authority| authority.as_str().contains('@')) {
        return Err("a user name or password in it would not be sent".into());
    }
    Ok(url)
}

#[derive(Clone)]
pub(crate) struct OpenLoop {
    client: Client<HttpsConnector<HttpConnector>, Empty<Bytes>>,
    request: Request<Empty<Bytes>>,
}

impl OpenLoop {
    pub(crate) fn new(url: Uri, host: Option<HeaderValue>) -> Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        tcp.enforce_http(false);
        let tls = match url.scheme_str() {
            Some("https") => HttpsConnectorBuilder::new().with_provider_and_native_roots(provider())?,
            _ => {
                let config =
                    ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
                HttpsConnectorBuilder::new().with_tls_config(
                    config.with_root_certificates(RootCertStore::empty()).with_no_client_auth(),
                )
            }
        };
        let client = Client::builder(TokioExecutor::new())
            .pool_max_idle_per_host(MAX_IDLE)
            .build(tls.https_or_http().enable_http1().wrap_connector(tcp));
        let mut request = Request::get(url).body(Empty::new())?;
        request.headers_mut().extend(host.map(|host| (header::HOST, host)));
        Ok(Self { client, request })
    }

    pub(crate) async fn once(&self) -> Result<f64> {
        self.clone().send(Instant::now()).await
    }

    /// Returns each request's milliseconds.
    pub(crate) async fn run(&self, rate: u32, length: Duration) -> Result<Vec<f64>> {
        let (sender, mut schedule) = mpsc::channel(MAX_IN_FLIGHT);
        // A thread keeps the schedule, because the runtime's timers are good only to a millisecond.
        thread::spawn(move || {
            let start = Instant::now();
            let gap = Duration::from_secs(1) / rate;
            (0..length.as_secs() as u32 * rate).map(|number| start + gap * number).try_for_each(|due| {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                sender.blocking_send(due)
            })
        });
        let mut requests = JoinSet::new();
        let mut millis = Vec::new();
        loop {
            tokio::select! {
                Some(due) = schedule.recv() => drop(requests.spawn(self.clone().send(due))),
                Some(ended) = requests.join_next() => millis.push(ended??),
                else => return Ok(millis),
            }
            ensure!(
                requests.len() <= MAX_IN_FLIGHT,
                "over {MAX_IN_FLIGHT} requests are unanswered. Lower --rate"
            );
        }
    }

    async fn send(self, due: Instant) -> Result<f64> {
        let url = self.request.uri().clone();
        let exchange = async {
            let mut response = self.client.request(self.request).await?;
            ensure!(response.status().is_success(), "the status is {}", response.status());
            while response.frame().await.transpose()?.is_some() {}
            Ok(due.elapsed().as_secs_f64() * 1e3)
        };
        soon("a response", exchange).await.flatten().with_context(|| format!("a request to {url} failed"))
    }
}

#[cfg(test)]
mod tests {
    use rouse_testkit::peers::app::App;

    use super::*;

    #[test]
    fn a_url_is_refused_for_what_is_wrong_with_it() {
        assert!(url("HTTPS://shop.test/@me").is_ok());
        for (text, cause) in [
            ("shop.test/cart", "must start with"),
            ("ftp://shop.test/", "must start with"),
            ("http://shop.test/a b", "character"),
            ("http://me:secret@shop.test/", "password"),
        ] {
            assert!(url(text).unwrap_err().contains(cause), "{text}");
        }
    }

    #[tokio::test]
    async fn requests_go_out_while_earlier_ones_are_unanswered_and_one_failure_fails_the_run() -> Result<()> {
        let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let app = App::start_at("app", address, None).await?;
        let load = OpenLoop::new(format!("http://{address}/gate").parse()?, None)?;
        let open = async { app.has_had(20).await.map(|()| app.open_gate()) };
        let (millis, ()) = tokio::try_join!(load.run(20, Duration::from_secs(1)), open)?;
        assert!(millis.len() == 20 && millis.iter().any(|millis| *millis >= 950.0), "{millis:?}");
        app.stop().await;
        assert!(load.run(20, Duration::from_secs(1)).await.is_err());
        Ok(())
    }
}

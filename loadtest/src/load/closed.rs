//! As many requests as a proxy takes, 64 at a time, from wrk or h2load.

use std::{io::Write, time::Duration};

use anyhow::{Context, Result, ensure};
use rouse_testkit::{process::output_of, wait::soon};
use tonic::transport::Endpoint;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::rig::{GRPC_HOST, Proxy, WARM_HOST, beside_the_proxy};

/// This empty message asks the health service about the whole server.
const GRPC_BODY: [u8; 5] = [0; 5];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Traffic {
    Small,
    Large,
    Bulk,
    Tls,
    Http2,
    Grpc,
    NewConnections,
}

impl Traffic {
    pub(crate) fn suits(self, proxy: &Proxy) -> bool {
        self != Self::Tls || proxy.tls.is_some()
    }

    /// Returns the number of requests.
    pub(crate) async fn send(self, proxy: &Proxy, length: Duration) -> Result<u64> {
        let plain = |path| format!("http://{}/{path}", proxy.plain);
        let sent = match self {
            Self::Small => wrk(&plain("small"), &[], length).await,
            Self::Large => wrk(&plain("large"), &[], length).await,
            Self::Bulk => wrk(&plain("bulk"), &["-c8"], length).await,
            Self::Tls => {
                wrk(&format!("https://{}/small", proxy.tls.context("it has no TLS")?), &[], length).await
            }
            Self::NewConnections => wrk(&plain("small"), &["-H", "Connection: close"], length).await,
            Self::Http2 => h2load(&format!("http://{}/small", proxy.http2), WARM_HOST, &[], length).await,
            Self::Grpc => {
                call_once(proxy)
                    .await
                    .with_context(|| format!("a gRPC call through {} failed", proxy.name))?;
                let mut body = tempfile::NamedTempFile::new()?;
                body.write_all(&GRPC_BODY)?;
                let flags = [
                    "-d",
                    &body.path().to_string_lossy(),
                    "-H",
                    "content-type: application/grpc",
                    "-H",
                    "te: trailers",
                ];
                h2load(
                    &format!("http://{}/grpc.health.v1.Health/Check", proxy.http2),
                    GRPC_HOST,
                    &flags,
                    length,
                )
                .await
            }
        };
        sent.with_context(|| format!("requests through {} failed", proxy.name))
    }
}

/// h2load does not read trailers, and a real client does.
async fn call_once(proxy: &Proxy) -> Result<()> {
    let endpoint =
        Endpoint::try_from(format!("http://{}", proxy.http2))?.origin(format!("http://{GRPC_HOST}").parse()?);
    soon("a reply", HealthClient::new(endpoint.connect_lazy()).check(HealthCheckRequest::default()))
        .await??;
    Ok(())
}

async fn wrk(url: &str, flags: &[&str], length: Duration) -> Result<u64> {
    let mut wrk = beside_the_proxy("wrk");
    wrk.args(["-t1", "-c64", &format!("-d{}s", length.as_secs()), "-H", &format!("Host: {WARM_HOST}")]);
    wrk_count(&output_of(wrk.args(flags).arg(url)).await?)
}

fn wrk_count(report: &str) -> Result<u64> {
    let count = report.lines().find_map(|line| line.trim().split_once(" requests in ")?.0.parse().ok());
    let failed = report.contains("Non-2xx") || report.contains("Socket errors");
    count.filter(|count| *count > 0 && !failed).with_context(|| report.to_owned())
}

async fn h2load(url: &str, host: &str, flags: &[&str], length: Duration) -> Result<u64> {
    let mut h2load = beside_the_proxy("h2load");
    h2load.args([
        "-t1",
        "-c8",
        "-m8",
        &format!("-D{}", length.as_secs()),
        "-H",
        &format!(":authority: {host}"),
    ]);
    h2load_count(&output_of(h2load.args(flags).arg(url)).await?)
}

fn h2load_count(report: &str) -> Result<u64> {
    let count = |label: &str| {
        let (before, _) = report.split_once(&format!(" {label}"))?;
        before.rsplit(' ').next()?.parse::<u64>().ok()
    };
    // A gRPC call that fails has the status 200 too, but no message.
    let is_whole =
        ["failed", "errored", "timeout", "3xx", "4xx", "5xx"].iter().all(|label| count(label) == Some(0));
    let bytes =
        report.split_once(") data").and_then(|(before, _)| before.rsplit_once('(')?.1.parse::<u64>().ok());
    let done = count("succeeded").filter(|done| *done > 0).with_context(|| report.to_owned())?;
    ensure!(is_whole && bytes >= Some(done * (GRPC_BODY.len() as u64 + 2)), "{report}");
    Ok(done)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_with_any_failure_gives_no_count() {
        let wrk = "  900 requests in 1.00s, 1MB read\n";
        assert_eq!(wrk_count(wrk).ok(), Some(900));
        assert!(wrk_count(&format!("{wrk}  Non-2xx or 3xx responses: 1\n")).is_err());

        let h2load = "requests: 9 total, 9 started, 9 done, 9 succeeded, 0 failed, 0 errored, 0 timeout\n\
                      status codes: 9 2xx, 0 3xx, 0 4xx, 0 5xx\ntraffic: 1KB (1024) total, 63B (63) data\n";
        assert_eq!(h2load_count(h2load).ok(), Some(9));
        for (good, bad) in [("0 errored", "1 errored"), ("0 5xx", "2 5xx"), ("(63)", "(56)")] {
            assert!(h2load_count(&h2load.replace(good, bad)).is_err(), "{bad}");
        }
    }
}

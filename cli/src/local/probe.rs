//! Waits until a process is ready, without filling its log with probes.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use bytes::Bytes;
use http_body_util::Empty;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use rouse_api::ObjectKey;
use tokio::{
    net::TcpStream,
    time::{Instant, sleep, timeout},
};

use super::manifests::HttpProbe;

/// A closed port logs nothing, so it can be tried this often.
const CONNECT_INTERVAL: Duration = Duration::from_millis(10);
/// The pause between HTTP probes starts at this, and doubles up to the probe's period.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const TIMEOUT: Duration = Duration::from_secs(1);
/// The user is told why a process is not ready after this long.
const SLOW_START: Duration = Duration::from_secs(10);

/// Returns the address at which the process answers.
pub(super) async fn until_ready(app: &ObjectKey, port: u16, probe: Option<&HttpProbe>) -> SocketAddr {
    let mut hint_at = Some(Instant::now() + SLOW_START);
    let mut pause = FIRST_PAUSE;
    loop {
        let (cause, wait) = match (open_address(port).await, probe) {
            (None, _) => (format!("Does it listen on $PORT, which is {port}?"), CONNECT_INTERVAL),
            (Some(address), None) => return address,
            (Some(address), Some(probe)) => {
                let Err(outcome) = get(address, &probe.path).await else { return address };
                let wait = pause.min(probe.period);
                pause = wait * 2;
                (format!("Its readiness probe gets {outcome}."), wait)
            }
        };
        if hint_at.take_if(|at| *at <= Instant::now()).is_some() {
            eprintln!("rouse: {app} is not ready yet. {cause}");
        }
        sleep(wait).await;
    }
}

/// A server that binds "localhost" may get either family.
async fn open_address(port: u16) -> Option<SocketAddr> {
    for ip in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
        let address = SocketAddr::new(ip, port);
        if matches!(timeout(TIMEOUT, TcpStream::connect(address)).await, Ok(Ok(_))) {
            return Some(address);
        }
    }
    None
}

/// An error says what came in place of a success.
async fn get(address: SocketAddr, path: &str) -> Result<(), String> {
    let url = format!("http://{address}/{}", path.trim_start_matches('/')).parse();
    let url = url.map_err(|_| "no further than its path, which is not one")?;
    let client = Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>();
    match timeout(TIMEOUT, client.get(url)).await {
        Ok(Ok(response)) if response.status().as_u16() < 400 => Ok(()),
        Ok(Ok(response)) => Err(response.status().to_string()),
        _ => Err("no answer".into()),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;

    /// With a fixed pause of 10 ms, the six probes would all come within a tenth of a second.
    #[tokio::test]
    async fn the_pause_between_probes_doubles() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let probes = AtomicUsize::new(0);
        let serve = async {
            loop {
                let (mut stream, _) = listener.accept().await.unwrap();
                if stream.read(&mut [0; 1_024]).await.unwrap() > 0 {
                    let status = if probes.fetch_add(1, Relaxed) < 5 { 503 } else { 200 };
                    stream.write_all(format!("HTTP/1.0 {status} X\r\n\r\n").as_bytes()).await.unwrap();
                }
            }
        };
        let started = Instant::now();
        let app = ObjectKey::new("default", "web");
        let probe = HttpProbe { path: "/".into(), period: Duration::from_secs(10) };
        tokio::select! {
            _ = until_ready(&app, listener.local_addr().unwrap().port(), Some(&probe)) => {}
            () = serve => {}
        }
        assert!(started.elapsed() >= FIRST_PAUSE * 31);
    }
}

//! The app that the built-in example runs.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::Context;
use http::{Request, StatusCode};
use rouse_platform::{endpoint, net::Listener, shutdown};

/// Answers every path. `/slow` takes a second, so that a few clients are enough to scale it out.
pub(crate) async fn serve() -> anyhow::Result<()> {
    let port = std::env::var("PORT").unwrap_or_default();
    let port: u16 = port.parse().ok().context("PORT must be a port number")?;
    let listener = Listener::bind("the example app", SocketAddr::from((Ipv4Addr::LOCALHOST, port)))?;
    let service = tower::service_fn(async |request: Request<_>| {
        if request.uri().path() == "/slow" {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        let greeting = format!("Hello from process {}\n", std::process::id());
        Ok::<_, Infallible>(endpoint::text(StatusCode::OK, greeting))
    });
    let server = endpoint::Server::new(listener, endpoint::Security::Plain).trusted();
    Ok(server.serve(service, shutdown::on_signal()?).await?)
}

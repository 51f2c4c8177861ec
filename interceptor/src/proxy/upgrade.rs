//! WebSockets and other HTTP/1.1 upgrades.

use std::{pin::pin, time::Duration};

use futures::future::{Either, select};
use http::{Request, Version, header};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::{
    io::{self, AsyncRead, AsyncWrite, AsyncWriteExt},
    time::{Instant, timeout, timeout_at},
};

use super::headers::has_token;
use crate::{backend::Lease, telemetry::Record};

/// How long a client may keep a tunnel, and so the app, alive after the pod has closed its side.
const HALF_CLOSED_TIMEOUT: Duration = Duration::from_secs(2);

/// Takes the client's side of an upgrade that the request asks for, if we would relay it.
pub(super) fn requested<B>(request: &mut Request<B>) -> Option<OnUpgrade> {
    let headers = request.headers();
    let wanted = request.version() == Version::HTTP_11
        && headers.contains_key(header::UPGRADE)
        && has_token(headers, &header::CONNECTION, "upgrade")
        // Through an h2c tunnel, further requests would reach the pod without being routed or counted.
        && !has_token(headers, &header::UPGRADE, "h2c");
    if wanted { request.extensions_mut().remove() } else { None }
}

pub(super) struct Tunnel {
    pub(super) client: OnUpgrade,
    pub(super) pod: OnUpgrade,
    pub(super) lease: Lease,
}

impl Tunnel {
    /// Relays bytes both ways. The request stays counted until this ends.
    pub(super) async fn run(self: Box<Self>, record: Box<Record>, deadline: Option<Instant>) {
        let Self { client, pod, lease } = *self;
        let relay = async {
            let Ok((client, pod)) = tokio::try_join!(client, pod) else { return };
            let (mut from_client, mut to_client) = io::split(TokioIo::new(client));
            let (mut from_pod, mut to_pod) = io::split(TokioIo::new(pod));
            let mut up = pin!(pipe(&mut from_client, &mut to_pod));
            // Either side ending abruptly is as normal for a tunnel as a clean close.
            match select(&mut up, pin!(pipe(&mut from_pod, &mut to_client))).await {
                Either::Left((Ok(()), down)) => drop(down.await),
                Either::Right((Ok(()), up)) => drop(timeout(HALF_CLOSED_TIMEOUT, up).await),
                _ => {}
            }
        };
        match deadline {
            Some(deadline) => drop(timeout_at(deadline, relay).await),
            None => relay.await,
        }
        drop((lease, record));
    }
}

async fn pipe(from: &mut (impl AsyncRead + Unpin), to: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
    io::copy(from, to).await?;
    to.shutdown().await
}

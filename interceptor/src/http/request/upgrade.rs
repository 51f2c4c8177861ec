//! WebSockets and other HTTP/1.1 upgrades.

use futures::future::OptionFuture;
use http::{Request, Version, header};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::time::{Instant, sleep_until};

use super::in_flight::InFlight;
use crate::{
    http::{headers::has_token, upstream::Permit},
    net::tunnel,
};

/// Takes the client's side of an upgrade that the request asks for, if we would relay it.
pub(super) fn requested<B>(request: &mut Request<B>) -> Option<OnUpgrade> {
    let headers = request.headers();
    let is_wanted = request.version() == Version::HTTP_11
        && headers.contains_key(header::UPGRADE)
        && has_token(headers, &header::CONNECTION, "upgrade")
        // Through an h2c tunnel, further requests would reach the pod without being routed or counted.
        && !has_token(headers, &header::UPGRADE, "h2c");
    if is_wanted { request.extensions_mut().remove() } else { None }
}

pub(super) struct Tunnel {
    pub(super) client: OnUpgrade,
    pub(super) pod: OnUpgrade,
    pub(super) permit: Permit,
}

impl Tunnel {
    /// Relays bytes both ways. The request stays counted until the tunnel ends.
    pub(super) async fn run(self: Box<Self>, in_flight: Box<InFlight>, deadline: Option<Instant>) {
        let Self { client, pod, permit } = *self;
        let relay = async {
            // The relay takes the account's waker over only once the connection's task has let go of the socket.
            let Ok((client, pod)) = tokio::try_join!(client, pod) else { return };
            tunnel::relay(TokioIo::new(client), TokioIo::new(pod), in_flight.active.account()).await;
        };
        tokio::select! {
            () = relay => {}
            Some(()) = OptionFuture::from(deadline.map(sleep_until)) => {}
        }
        drop((permit, in_flight));
    }
}

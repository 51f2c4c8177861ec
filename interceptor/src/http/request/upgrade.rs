//! WebSockets and other HTTP/1.1 upgrades.

use bytes::Bytes;
use futures::future::OptionFuture;
use http::{Version, header};
use rouse_message::Request;
use tokio::time::{Instant, sleep_until};

use super::{Payload, in_flight::InFlight};
use crate::{http::inbound::Socket, net::tunnel};

/// Returns whether the request asks for an upgrade that we would relay.
pub(super) fn is_requested(request: &Request) -> bool {
    let headers = &request.headers;
    request.version == Version::HTTP_11
        && headers.contains(&header::UPGRADE)
        && headers.has_token(&header::CONNECTION, "upgrade")
        // Through an h2c tunnel, further requests would reach the pod without being routed or counted.
        && !headers.has_token(&header::UPGRADE, "h2c")
}

pub(super) struct Tunnel {
    /// This is the payload of the pod's 101.
    pub(super) payload: Payload,
    pub(super) in_flight: Box<InFlight>,
    pub(super) deadline: Option<Instant>,
}

impl Tunnel {
    /// Relays bytes both ways. The request stays counted until the tunnel ends.
    pub(super) async fn run(self, client: Socket, unread: Bytes) {
        let Payload::Relayed(relayed) = self.payload else { return };
        let (connection, _permit) = relayed.into_parts();
        let Some(pod) = connection.into_tunnel() else { return };
        tokio::select! {
            () = tunnel::relay((client, unread), pod, self.in_flight.active.account()) => {}
            Some(()) = OptionFuture::from(self.deadline.map(sleep_until)) => {}
        }
    }
}

//! An HTTP/1 or HTTP/2 connection to a pod.

use std::{
    future::poll_fn,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::Version;
use hyper::body::Frame;
use rouse_api::service::AppProtocol;
use tokio::time::timeout;

use super::{
    Failure, Outbound, Permit,
    call::Call,
    http1::{Exclusive, Io},
    http2::{Multiplexed, Received},
};
use crate::{
    budget::Account,
    http::request_body::RequestBody,
    net::{PodStream, workers},
};

/// A pinned connection gets this long to become ready, since its last upload may still be going out.
const RESUME_TIMEOUT: Duration = Duration::from_secs(1);

/// A transport says which connections a request may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Transport {
    pub(super) tls: bool,
    /// Without TLS this means HTTP/2 only. With TLS the pod chooses.
    pub(super) http2: bool,
    /// The connection is pinned to one client and never pooled, because NTLM and Negotiate log in the connection.
    pub(super) is_pinned: bool,
}

impl Transport {
    pub(crate) fn choose(permit: &Permit, arrived_over_tls: bool, upgrade: bool) -> Self {
        let tls = permit.set.destination.tls.unwrap_or(match permit.protocol {
            AppProtocol::Unstated | AppProtocol::Http2 => arrived_over_tls,
            protocol => protocol == AppProtocol::Https,
        });
        let http2 = !upgrade && (tls || matches!(permit.protocol, AppProtocol::H2c | AppProtocol::Http2));
        Self { tls, http2, is_pinned: false }
    }

    pub(crate) fn speaking(self, version: Version) -> Self {
        Self { http2: version == Version::HTTP_2, ..self }
    }

    /// Logins on a connection are not defined for HTTP/2, so a pod that has a choice is sent HTTP/1.1.
    pub(crate) fn pinned(self) -> Self {
        Self { is_pinned: true, http2: self.http2 && !self.tls, ..self }
    }

    pub(super) fn allows_http1(self) -> bool {
        self.tls || !self.http2
    }
}

/// This is one request's use of a connection, and gives the body of its response.
pub(crate) struct Connection {
    pub(super) sender: Sender,
    pub(super) tls: bool,
    pub(super) reused: bool,
    pub(crate) is_pinned: bool,
    /// This worker's runtime drives the connection.
    pub(super) worker: usize,
}

pub(super) enum Sender {
    Http1(Box<Exclusive>),
    Http2(Multiplexed, Option<Received>),
}

impl Connection {
    pub(super) async fn handshake(
        io: impl Io + 'static,
        transport: Transport,
        account: &Arc<Account>,
    ) -> Result<Self, Failure> {
        let Transport { tls, http2, is_pinned } = transport;
        let io: Box<dyn Io> = Box::new(io);
        let sender = if http2 {
            Sender::Http2(Multiplexed::handshake(PodStream::new(io, account), account).await?, None)
        } else {
            Sender::Http1(Box::new(Exclusive::new(io, account)))
        };
        Ok(Self { sender, tls, reused: false, is_pinned, worker: workers::current() })
    }

    /// Returns a pinned connection if it is still open, and suits the request.
    pub(super) async fn resume(mut self, transport: Transport) -> Option<Self> {
        let is_usable = match &mut self.sender {
            Sender::Http1(sender) => {
                let _ = timeout(RESUME_TIMEOUT, poll_fn(|cx| sender.poll_upload(cx))).await;
                sender.is_ready()
            }
            Sender::Http2(sender, _) => transport.http2 && !sender.is_closed(),
        };
        (is_usable && self.tls == transport.tls).then_some(Self { reused: true, ..self })
    }

    pub(super) fn is_http2(&self) -> bool {
        matches!(self.sender, Sender::Http2(..))
    }

    pub(super) fn call<'a>(
        &'a mut self,
        outbound: &Outbound,
        permit: &'a Permit,
        body: Option<RequestBody>,
    ) -> Call<'a> {
        let endpoint = &permit.endpoint;
        match &mut self.sender {
            Sender::Http1(sender) => Call::Http1(sender.call(&outbound.for_http1(endpoint), body)),
            Sender::Http2(sender, received) => {
                let request = outbound.for_http2(endpoint, self.tls).map_err(Failure::Target);
                Call::Http2(sender.call(request, body, permit, received))
            }
        }
    }

    /// Returns whether the pod will close the connection after this response.
    pub(crate) fn is_closing(&self) -> bool {
        matches!(&self.sender, Sender::Http1(sender) if !sender.keeps_alive)
    }

    pub(crate) fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, Failure>> {
        match &mut self.sender {
            Sender::Http1(sender) => sender.poll_frame(cx),
            Sender::Http2(_, Some(received)) => received.body.poll_frame(cx).map_err(Failure::from),
            Sender::Http2(_, None) => Poll::Ready(Ok(None)),
        }
    }

    /// Returns whether the whole response has been read.
    pub(crate) fn has_ended(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => sender.decoder.has_ended(),
            Sender::Http2(_, received) => received.as_ref().is_none_or(|it| it.body.has_ended()),
        }
    }

    /// Returns how many bytes of the response's body are still to come, if that is known.
    pub(crate) fn left(&self) -> Option<u64> {
        match &self.sender {
            Sender::Http1(sender) => sender.decoder.left(),
            Sender::Http2(_, received) => received.as_ref().map_or(Some(0), |it| it.body.left()),
        }
    }

    /// Returns the socket after a 101, and the bytes that have been read from it beyond that response.
    pub(crate) fn into_tunnel(self) -> Option<(Box<dyn Io>, Bytes)> {
        let Sender::Http1(sender) = self.sender else { return None };
        sender.account().is_tunnel.store(true, Relaxed);
        sender.into_tunnel()
    }
}

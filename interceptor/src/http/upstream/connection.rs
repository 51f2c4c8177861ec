//! An HTTP/1 or HTTP/2 connection to a pod.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::{FutureExt, future::Either};
use http::{Request, Response, Version};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use rouse_api::service::AppProtocol;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    task::AbortHandle,
    time::{Instant, timeout},
};

use super::{Failure, Permit, PodBody, http2::Multiplexed};
use crate::{
    budget::{Account, Charge},
    http::request_body::RequestBody,
    limits::{MAX_HEAD_BYTES, MAX_HEADERS},
    net::{PodStream, workers},
};

/// A pinned connection gets this long to become ready, since hyper may still be finishing its last response.
const RESUME_TIMEOUT: Duration = Duration::from_secs(1);

/// A transport says which connections a request may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Transport {
    pub(super) tls: bool,
    /// Without TLS this means HTTP/2 only. With TLS the pod chooses.
    pub(super) http2: bool,
    /// The response's header names keep their spelling. That costs a second header map, and HTTP/2 has lower case
    /// only.
    pub(super) keeps_spelling: bool,
    /// The connection is pinned to one client and never pooled, because NTLM and Negotiate log in the connection.
    pub(super) is_pinned: bool,
}

impl Transport {
    pub(crate) fn choose(permit: &Permit, arrived_over_tls: bool, version: Version, upgrade: bool) -> Self {
        let tls = permit.set.destination.tls.unwrap_or(match permit.protocol {
            AppProtocol::Unstated => arrived_over_tls,
            protocol => protocol == AppProtocol::Https,
        });
        let http2 = !upgrade && (tls || permit.protocol == AppProtocol::H2c);
        Self { tls, http2, keeps_spelling: version < Version::HTTP_2, is_pinned: false }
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

/// This is one request's use of a connection.
pub(crate) struct Connection {
    pub(super) sender: Sender,
    pub(super) tls: bool,
    pub(super) reused: bool,
    pub(crate) is_pinned: bool,
    /// This worker's runtime drives the connection.
    pub(super) worker: usize,
}

pub(super) enum Sender {
    Http1(Exclusive),
    Http2(Multiplexed),
}

/// An HTTP/1 connection takes one request at a time.
pub(super) struct Exclusive {
    pub(super) requests: http1::SendRequest<RequestBody>,
    pub(super) keeps_spelling: bool,
    pub(super) opened: Instant,
    /// This pays for hyper's header buffers, which stay as large as the largest heads so far.
    pub(super) heads: Charge,
    task: AbortHandle,
    /// A request has been sent, and its response has not ended.
    is_mid_exchange: bool,
}

impl Drop for Exclusive {
    /// The task is aborted, because hyper would first write all that it has queued, and keep that for minutes if
    /// the pod does not read.
    fn drop(&mut self) {
        if self.is_mid_exchange {
            self.task.abort();
        }
    }
}

pub(super) struct Unanswered {
    pub(super) failure: Failure,
    pub(super) unsent: Option<Unsent>,
}

/// This says what became of a request of which no byte was written.
pub(super) enum Unsent {
    Returned(Box<Request<RequestBody>>),
    /// h2 has consumed the request, so a retry needs the copy that was kept.
    Dropped,
}

impl Connection {
    pub(super) async fn handshake(
        io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        transport: Transport,
        account: &Arc<Account>,
    ) -> Result<Self, Failure> {
        let Transport { tls, http2, keeps_spelling, is_pinned } = transport;
        let io = PodStream::new(io, account);
        let sender = if http2 {
            Sender::Http2(Multiplexed::handshake(io, account).await?)
        } else {
            let (requests, connection) = http1::Builder::new()
                .preserve_header_case(keeps_spelling)
                .title_case_headers(true)
                .allow_spaces_after_header_name_in_responses(true)
                .allow_obsolete_multiline_headers_in_responses(true)
                .max_headers(MAX_HEADERS)
                .max_header_size(MAX_HEAD_BYTES)
                .max_buf_size(MAX_HEAD_BYTES)
                .handshake(TokioIo::new(io))
                .await?;
            // The task's result is not needed, because a connection's errors reach the request on it.
            let task = tokio::spawn(connection.with_upgrades()).abort_handle();
            Sender::Http1(Exclusive {
                requests,
                keeps_spelling,
                opened: Instant::now(),
                heads: account.charge(0),
                task,
                is_mid_exchange: false,
            })
        };
        Ok(Self { sender, tls, reused: false, is_pinned, worker: workers::current() })
    }

    /// Returns a pinned connection if it is still open, and suits the request.
    pub(super) async fn resume(mut self, transport: Transport) -> Option<Self> {
        let is_usable = match &mut self.sender {
            Sender::Http1(sender) => {
                matches!(timeout(RESUME_TIMEOUT, sender.requests.ready()).await, Ok(Ok(())))
            }
            Sender::Http2(sender) => transport.http2 && !sender.is_closed(),
        };
        (is_usable && self.tls == transport.tls).then_some(Self { reused: true, ..self })
    }

    /// Notes that the response has ended or switched protocols, so that dropping this cuts nothing off.
    pub(crate) fn end_exchange(&mut self) {
        if let Sender::Http1(sender) = &mut self.sender {
            sender.is_mid_exchange = false;
        }
    }

    pub(crate) fn begin_tunnel(&mut self) {
        self.end_exchange();
        if let Sender::Http1(sender) = &self.sender {
            sender.heads.account().is_tunnel.store(true, Relaxed);
        }
    }

    pub(crate) fn charge_heads(&self, bytes: usize) {
        if let Sender::Http1(sender) = &self.sender {
            sender.heads.raise_to(bytes);
        }
    }

    pub(super) fn is_http2(&self) -> bool {
        matches!(self.sender, Sender::Http2(_))
    }

    pub(super) fn send(
        &mut self,
        request: Request<RequestBody>,
    ) -> impl Future<Output = Result<Response<PodBody>, Unanswered>> + use<> {
        match &mut self.sender {
            Sender::Http1(sender) => {
                sender.is_mid_exchange = true;
                Either::Left(sender.requests.try_send_request(request).map(|result| match result {
                    Ok(response) => Ok(response.map(PodBody::Http1)),
                    Err(mut error) => Err(Unanswered {
                        unsent: error.take_message().map(Box::new).map(Unsent::Returned),
                        failure: error.into_error().into(),
                    }),
                }))
            }
            Sender::Http2(stream) => Either::Right(stream.send(request)),
        }
    }
}

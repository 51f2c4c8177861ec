//! Sends one request to one pod, over a pooled connection where there is one.

mod call;
mod connection;
mod connector;
mod failure;
mod http1;
mod http2;
mod late_upload;
mod logins;
mod outbound;
mod pool;
mod resets;

use std::{sync::Arc, time::Duration};

use call::Unanswered;
pub(crate) use connection::{Connection, Transport};
pub(crate) use connector::Connector;
use failure::Failure;
pub(crate) use logins::{Logins, continues_login, logs_in};
pub(crate) use outbound::Outbound;
pub(crate) use pool::Pool;
use pool::Reuse;
use rouse_message::Response;

use super::request_body::BodyFault;
use crate::{
    budget::Share,
    gate,
    net::{Address, ConnectError},
};

pub(crate) type Permit = gate::Permit<Pool>;
type Endpoint = gate::Endpoint<Pool>;

/// One pod may turn a request down unprocessed this many times.
const MAX_REFUSALS: u32 = 8;

#[derive(Debug, thiserror::Error)]
pub(crate) enum SendError {
    /// The request is intact, and may go to another pod or back into the hold.
    #[error("cannot connect to {0}")]
    Unsent(Address, #[source] ConnectError),
    #[error("{0} sent no response headers within {1:?}")]
    HeaderTimeout(Address, Duration),
    #[error("the exchange with {0} failed")]
    Exchange(Address, #[source] Failure),
    #[error(transparent)]
    Body(BodyFault),
}

/// Where one request goes, and how.
pub(crate) struct Dispatch<'a> {
    pub(crate) connector: &'a Connector,
    pub(crate) permit: &'a Permit,
    pub(crate) share: &'a Arc<Share>,
    pub(crate) transport: Transport,
    /// This connection is pinned to the client.
    pub(crate) login: Option<Connection>,
    pub(crate) header_timeout: Option<Duration>,
}

impl Dispatch<'_> {
    /// Returns the final response, whose body is the connection that it is arriving on.
    pub(crate) async fn send(
        &mut self,
        outbound: &mut Outbound,
        mut on_interim: impl FnMut(Response<()>) + Send,
    ) -> Result<Response<Connection>, SendError> {
        let Self { connector, permit, share, transport, header_timeout, .. } = *self;
        let address = || permit.endpoint.address.clone();
        let mut reuse = if outbound.is_repeatable() { Reuse::Any } else { Reuse::Recent };
        let mut refusals = 0;
        loop {
            let existing = match self.login.take() {
                Some(login) => Box::pin(login.resume(transport)).await,
                None => permit.endpoint.pool.take(transport, reuse),
            };
            let mut connection = match existing {
                Some(connection) => connection,
                // The future is boxed to keep the handshakes out of every request's future.
                None => {
                    Box::pin(connector.connect(permit, share, transport, reuse)).await.map_err(|error| {
                        if error.blames_endpoint() {
                            permit.eject(&connector.dialer, transport.tls);
                        }
                        SendError::Unsent(address(), error)
                    })?
                }
            };
            let mut repeatable = reuse == Reuse::Any && connection.reused;
            // A new connection can fail at its first write, and an HTTP/2 pod can refuse a stream.
            let body = outbound.begin_attempt(repeatable || !connection.reused || connection.is_http2());
            let mut call = connection.call(outbound, permit, body);
            let mut note_interim = |response| {
                repeatable = false;
                on_interim(response);
            };
            let answered = call.response(outbound, header_timeout, &mut note_interim).await;
            let was_sent = answered.is_ok() || call.may_have_written();
            drop(call);
            let failure = match answered {
                Ok(response) => return Ok(response.map(|()| connection)),
                Err(Unanswered::Failed(failure)) => failure,
                Err(Unanswered::Body(fault)) => return Err(SendError::Body(fault)),
                Err(Unanswered::TimedOut) => {
                    return Err(SendError::HeaderTimeout(address(), header_timeout.unwrap_or_default()));
                }
            };

            if !was_sent && failure.is_closed() && outbound.body.rewind() {
                if !connection.reused {
                    permit.eject(&connector.dialer, transport.tls);
                    return Err(SendError::Unsent(address(), ConnectError::Closed(failure.into())));
                }
            } else if refusals < MAX_REFUSALS && failure.is_refusal() && outbound.body.rewind() {
                refusals += 1;
            } else if repeatable && failure.is_close_without_reply() && outbound.body.rewind() {
                // The pod closed an idle connection just as we used it. Trying once, on a new one,
                // keeps a request that crashes its handler from working through the whole pool.
                reuse = Reuse::Never;
            } else {
                return Err(SendError::Exchange(address(), failure));
            }
        }
    }
}

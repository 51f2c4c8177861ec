//! Sends one request to one pod, over a pooled connection where there is one.

mod connection;
mod connector;
mod failure;
mod http2;
mod logins;
mod outbound;
mod pod_body;
mod pool;

use std::{sync::Arc, time::Duration};

pub(crate) use connection::{Connection, Transport};
use connection::{Unanswered, Unsent};
pub(crate) use connector::Connector;
use failure::Failure;
use http::Response;
pub(crate) use logins::{Logins, continues_login, logs_in};
pub(crate) use outbound::Outbound;
pub(crate) use pod_body::PodBody;
pub(crate) use pool::Pool;
use pool::Reuse;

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

/// Returns the response and the connection that it is arriving on. `login` is pinned to the client.
pub(crate) async fn send(
    connector: &Connector,
    permit: &Permit,
    share: &Arc<Share>,
    transport: Transport,
    mut login: Option<Connection>,
    outbound: &mut Outbound,
    header_timeout: Option<Duration>,
) -> Result<(Response<PodBody>, Connection), SendError> {
    let address = || permit.endpoint.address.clone();
    let mut reuse = if outbound.is_repeatable() { Reuse::Any } else { Reuse::Recent };
    let mut refusals = 0;
    loop {
        let existing = match login.take() {
            Some(login) => Box::pin(login.resume(transport)).await,
            None => permit.endpoint.pool.take(transport, reuse),
        };
        let mut connection = match existing {
            Some(connection) => connection,
            // The future is boxed to keep the handshakes out of every request's future.
            None => Box::pin(connector.connect(permit, share, transport, reuse)).await.map_err(|error| {
                if error.blames_endpoint() {
                    permit.eject(&connector.dialer, transport.tls);
                }
                SendError::Unsent(address(), error)
            })?,
        };
        let repeatable = reuse == Reuse::Any && connection.reused;
        let (request, sent) =
            outbound.take(&connection, &permit.endpoint, repeatable || connection.is_http2());
        let waited = async {
            sent.await?;
            match header_timeout {
                Some(limit) => tokio::time::sleep(limit).await,
                None => std::future::pending().await,
            }
            Ok(())
        };
        let mut waited = std::pin::pin!(waited);
        let Unanswered { failure, unsent } = tokio::select! {
            biased;
            result = connection.send(request) => match result {
                Ok(response) => return Ok((response, connection)),
                Err(unanswered) => unanswered,
            },
            result = &mut waited => return Err(match result {
                Ok(()) => SendError::HeaderTimeout(address(), header_timeout.unwrap_or_default()),
                Err(fault) => SendError::Body(fault),
            }),
        };

        let is_intact = match unsent {
            Some(Unsent::Returned(request)) => {
                outbound.put_back(*request);
                true
            }
            Some(Unsent::Dropped) => outbound.rewind(),
            None => false,
        };
        if is_intact {
            if !connection.reused {
                permit.eject(&connector.dialer, transport.tls);
                return Err(SendError::Unsent(address(), ConnectError::Closed(failure.into())));
            }
        } else if let Some(Err(fault)) = futures::FutureExt::now_or_never(waited) {
            return Err(SendError::Body(fault));
        } else if refusals < MAX_REFUSALS && failure.is_refusal() && outbound.rewind() {
            refusals += 1;
        } else if repeatable && failure.is_close_without_reply() && outbound.rewind() {
            // The pod closed an idle connection just as we used it. Trying once, on a new one,
            // keeps a request that crashes its handler from working through the whole pool.
            reuse = Reuse::Never;
        } else {
            return Err(SendError::Exchange(address(), failure));
        }
    }
}

//! Opens HTTP connections to pods.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::{
    Connection, Endpoint, Permit, Transport,
    pool::{self, CONCURRENT_DIALS, IdleLimits, Reuse},
};
use crate::{
    budget::{Account, Budget, Share, costs},
    config,
    net::{Address, ClientTls, ConnectError, Dialer, Tcp},
};

pub(crate) struct Connector {
    pub(crate) dialer: Arc<Dialer>,
    pub(crate) tls: ClientTls,
    idle_limits: Arc<IdleLimits>,
}

impl Connector {
    pub(crate) fn new(dialer: Dialer, tls: ClientTls, config: &config::Upstream, budget: &Budget) -> Self {
        Self { dialer: Arc::new(dialer), tls, idle_limits: Arc::new(IdleLimits::new(config, budget)) }
    }

    /// Returns a connection to its pool once its response has been read to the end.
    pub(crate) fn give_back(&self, endpoint: &Arc<Endpoint>, connection: Connection) {
        pool::give_back(endpoint, &self.idle_limits, connection);
    }

    pub(super) async fn connect(
        &self,
        permit: &Permit,
        share: &Arc<Share>,
        transport: Transport,
        reuse: Reuse,
    ) -> Result<Connection, ConnectError> {
        let endpoint = &permit.endpoint;
        // One HTTP/2 connection is likely to serve every waiting request, so those requests dial one at a time.
        let turns = if transport.allows_http1() { 1 } else { CONCURRENT_DIALS };
        let _turn = endpoint.pool.dials.acquire_many(turns).await;
        if let Some(connection) = endpoint.pool.take(transport, reuse) {
            return Ok(connection);
        }
        if !endpoint.is_up() {
            return Err(ConnectError::Down);
        }
        let cost = costs::connection(transport.tls);
        if !share.admits(cost) {
            return Err(ConnectError::NoRoom);
        }
        let account = Account::open(share.clone(), cost);
        let stream = self.dialer.dial(&endpoint.address, &endpoint.dial_cache, transport.tls).await?;
        let stream = Tcp::to_pod(stream, &account);
        endpoint.has_connected.store(true, Relaxed);
        let connection = if transport.tls {
            let protocols: &[&str] = if transport.http2 { &["h2", "http/1.1"] } else { &["http/1.1"] };
            let handshake = match &endpoint.address {
                // A tenant must not be able to present our client certificate to a host of its choosing.
                Address::External { host, .. } => {
                    self.tls.connect(stream, host.trim_end_matches('.').into(), protocols, true)
                }
                _ => self.tls.connect(stream, permit.set.service_name(), protocols, false),
            };
            let stream = handshake.await.map_err(ConnectError::Tls)?;
            let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            Connection::handshake(stream, Transport { http2, ..transport }, &account).await
        } else {
            Connection::handshake(stream, transport, &account).await
        };
        let connection = connection.map_err(|failure| ConnectError::Closed(failure.into()))?;
        pool::share(endpoint, &self.idle_limits, &connection);
        Ok(connection)
    }
}

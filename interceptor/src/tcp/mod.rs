//! Takes plain TCP connections through the gate, and relays them byte for byte.

mod caller;

use std::{
    future::poll_fn,
    io,
    net::IpAddr,
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use caller::{HungUp, TcpCaller, describe};
use dashmap::DashMap;
use tokio::{
    net::TcpStream,
    time::{Instant, Sleep, sleep, sleep_until, timeout},
};

use crate::{
    budget::{Account, costs},
    gate::{Admission, AffinityKey, ConnectionPool, Endpoint, Gate, Permit, Refusal, Target, Visit},
    limits::RESOURCE_PAUSE,
    net::{Address, AdminPods, ConnectError, Dialer, Relay, Tcp},
    observe::{HoldOutcome, Telemetry},
};

/// A load balancer's health check connects, sends nothing and closes. A client that sends nothing counts as demand
/// once it has stayed for this long, since it may be waiting for the server to speak first.
const PROBE_TIME: Duration = Duration::from_millis(200);
/// PostgreSQL and Redis open their port a moment before they serve, and answer a client that comes then with an error.
/// A held client would come at just that moment.
const SETTLING_TIME: Duration = Duration::from_secs(1);

pub(crate) struct TcpProxy {
    pub(crate) gate: Gate,
    pub(crate) dialer: Arc<Dialer>,
    pub(crate) admin_pods: Arc<AdminPods>,
    pub(crate) telemetry: Arc<Telemetry>,
    /// These are the accounts of the open connections, by their address, so that they can be made to give way.
    pub(crate) accounts: Arc<DashMap<usize, Arc<Account>>>,
}

/// The Service's port that a connection came through.
pub(crate) trait Entrance {
    type Pool: ConnectionPool;
    type Route: AsRef<Target<Self::Pool>>;

    /// Returns `None` once the Service has been given back.
    fn route(&self) -> Option<Arc<Self::Route>>;

    fn port(&self) -> u16;

    /// Returns whether the port is for scrapers, whose connections are never demand.
    fn is_for_metrics(&self) -> bool;
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("cannot connect to {0}")]
    Connect(Address, #[source] ConnectError),
    #[error("cannot set up the sockets")]
    Io(#[from] io::Error),
    /// Nothing went wrong: the client has left, or was a scraper of a sleeping app.
    #[error("the connection needs no pod")]
    Unwanted,
}

impl From<HungUp> for Error {
    fn from(_: HungUp) -> Self {
        Self::Unwanted
    }
}

/// The guards of one connection.
struct Connection<E: Entrance> {
    proxy: Arc<TcpProxy>,
    entrance: E,
    peer: IpAddr,
    account: Arc<Account>,
    visit: Visit,
    /// The connection is not demand yet, and will be when its client speaks or this timer ends.
    uncounted: Option<Pin<Box<Sleep>>>,
}

impl TcpProxy {
    pub(crate) async fn serve<E: Entrance>(self: Arc<Self>, client: TcpStream, peer: IpAddr, entrance: E) {
        let Some(share) = entrance.route().map(|route| (*route).as_ref().share.clone()) else { return };
        let account = Account::open(share, costs::RELAYED);
        self.accounts.insert(Arc::as_ptr(&account).addr(), account.clone());
        let uncounted = (!entrance.is_for_metrics()).then(|| Box::pin(sleep(PROBE_TIME)));
        let mut connection =
            Connection { proxy: self, entrance, peer, account, visit: Visit::default(), uncounted };
        // Connecting is boxed, so that an idle connection carries no room for it.
        let Some((mut relay, _permit)) = Box::pin(connection.open(client)).await else { return };
        // A reset by either peer is passed on, and is none of our failures.
        let _ = poll_fn(|cx| {
            let ended = relay.poll(cx);
            if let Some(timer) = &mut connection.uncounted
                && (relay.has_client_spoken() || timer.as_mut().poll(cx).is_ready())
                && let Some(route) = connection.entrance.route()
            {
                let _ = connection.count((*route).as_ref());
            }
            ended
        })
        .await;
    }
}

impl<E: Entrance> Connection<E> {
    /// A client that is refused gets a reset, which is how it would learn that nothing listens.
    async fn open(&mut self, client: TcpStream) -> Option<(Relay, Permit<E::Pool>)> {
        let connected = self.connect(&client).await;
        let client = Tcp::new(client);
        if matches!(&connected, Err(error) if !matches!(error, Error::Unwanted)) {
            client.set_reset_on_close(true);
        }
        let opened = connected.and_then(|(pod, permit)| {
            let pod = Tcp::new(pod).without_stall_timeout()?;
            Ok((Relay::new(client.without_stall_timeout()?, pod, &self.account), permit))
        });
        if let Err(error) = &opened
            && !matches!(error, Error::Unwanted)
            && let Some(route) = self.entrance.route()
        {
            self.proxy.telemetry.connection_failed(&(*route).as_ref().metrics, error);
        }
        opened.ok()
    }

    async fn connect(&mut self, client: &TcpStream) -> Result<(TcpStream, Permit<E::Pool>), Error> {
        loop {
            let route = self.entrance.route().ok_or(Refusal::ShuttingDown)?;
            let target = (*route).as_ref();
            let Some(mut permit) = self.permit(client, target).await? else { continue };
            let endpoint = &permit.endpoint;
            // Bytes can carry no header for an admin port to refuse, so the address has to be refused here.
            if let Address::Pod { address, .. } = endpoint.address
                && endpoint.may_be_admin
                && self.proxy.admin_pods.contains(address.ip())
            {
                return Err(Error::Connect(endpoint.address.clone(), ConnectError::Forbidden(address)));
            }
            self.visit.hold_timer.released();
            match self.dial(endpoint).await {
                Ok(pod) => {
                    endpoint.has_connected.store(true, Relaxed);
                    permit.answered();
                    self.visit.hold_timer.stop(HoldOutcome::Ready);
                    return Ok((pod, permit));
                }
                Err(error) if !error.is_transient() => {
                    return Err(Error::Connect(endpoint.address.clone(), error));
                }
                Err(error) if error.blames_endpoint() => permit.eject(&self.proxy.dialer, false),
                Err(_) => sleep(RESOURCE_PAUSE).await,
            }
            self.visit.connect_failed()?;
        }
    }

    /// Dials a pod, but not within `SETTLING_TIME` of finding its port open at the end of a wake.
    async fn dial(&self, endpoint: &Endpoint<E::Pool>) -> Result<TcpStream, ConnectError> {
        let dial = || self.proxy.dialer.dial(&endpoint.address, &endpoint.dial_cache, false);
        if self.visit.was_cold && endpoint.opened_after_wake.get().is_none() {
            drop(dial().await?);
            endpoint.opened_after_wake.get_or_init(Instant::now);
        }
        if let Some(opened) =
            endpoint.opened_after_wake.get().filter(|opened| opened.elapsed() < SETTLING_TIME)
        {
            sleep_until(*opened + SETTLING_TIME).await;
        }
        dial().await
    }

    /// Returns `None` if the route has changed while the connection was held.
    async fn permit(
        &mut self,
        client: &TcpStream,
        target: &Target<E::Pool>,
    ) -> Result<Option<Permit<E::Pool>>, Error> {
        let key = AffinityKey::of(self.peer);
        if let Err(refusal) = self.visit.check_budget(target) {
            // A refused connection is still counted, since more pods may be what the namespace lacks.
            if self.uncounted.is_some() {
                self.count(target)?;
            }
            return Err(refusal.into());
        }
        if self.entrance.is_for_metrics() {
            return target.primary.permit_by_affinity(key).ok_or(Error::Unwanted).map(Some);
        }
        if self.uncounted.is_some() {
            if let Some(permit) = target.primary.try_permit(|| key) {
                return Ok(Some(permit));
            }
            if let Ok(Ok(0) | Err(_)) = timeout(PROBE_TIME, client.peek(&mut [0])).await {
                return Err(Error::Unwanted);
            }
        }
        self.count(target)?;
        let gate = &self.proxy.gate;
        let port = self.entrance.port();
        let caller =
            TcpCaller { client, peer: self.peer, port, account: &self.account, budget: &gate.budget };
        match gate.admit(target, &mut self.visit, &caller).await? {
            Admission::Forward(permit) => Ok(Some(permit)),
            Admission::Refuse(refusal) => Err(refusal.into()),
            Admission::Reroute => Ok(None),
        }
    }

    fn count(&mut self, target: &Target<E::Pool>) -> Result<(), Refusal> {
        self.uncounted = None;
        self.visit.count(target, || describe(self.peer, self.entrance.port()))
    }
}

impl<E: Entrance> Drop for Connection<E> {
    fn drop(&mut self) {
        self.proxy.accounts.remove(&Arc::as_ptr(&self.account).addr());
    }
}

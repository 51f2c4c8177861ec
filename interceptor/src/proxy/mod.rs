//! The life of a request: match, static route, count, hold, pick a pod, forward.

mod admission;
mod caller;
mod canned;
mod cold;
mod error;
mod exchange;
mod headers;
mod hold;
mod outbound;
mod request_body;
mod response_body;
mod upgrade;
mod waiting_page;

use std::{sync::Arc, time::Duration};

use cold::Next;
pub(crate) use error::Error;
use exchange::Exchange;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
pub(crate) use outbound::Outbound;
pub(crate) use request_body::{BodyFault, RequestBody};
use response_body::Payload;
pub(crate) use response_body::ResponseBody;
use rouse_api::table::RequestTarget;
use tokio::time::{sleep, timeout_at};

use crate::{
    Config,
    backend::Lease,
    budget::Budget,
    routing::{LiveRoute, Routes},
    server::{Arrival, Lifecycle},
    telemetry::Telemetry,
    upstream::{self, ConnectError, Connector, SendError},
};

/// Between attempts to connect that failed for lack of our own resources.
const RESOURCE_PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct Proxy {
    pub(crate) config: Config,
    pub(crate) lifecycle: Arc<Lifecycle>,
    pub(crate) budget: Arc<Budget>,
    pub(crate) telemetry: Telemetry,
    pub(crate) routes: Arc<Routes>,
    pub(crate) connector: Arc<Connector>,
}

type Outcome = Result<Response<Payload>, Error>;

/// Never fails: every error becomes a response.
pub(crate) fn handle(
    arrival: Arrival,
    request: Request<Incoming>,
) -> impl Future<Output = Response<ResponseBody>> {
    let client = arrival.client.clone();
    // Outside the future and boxed, because hyper and the runtime copy that several times.
    let mut exchange = Box::new(Exchange::new(arrival, request));
    async move {
        let outcome = client.proxy.serve(&mut exchange).await;
        exchange.respond(outcome)
    }
}

impl Proxy {
    async fn serve(&self, exchange: &mut Exchange) -> Outcome {
        admission::check(exchange)?;
        if self.config.clients.health_path.as_deref() == Some(exchange.outbound.path()) {
            return Ok(canned::health(self.lifecycle.is_ready()));
        }
        // Repeats only when the route is edited, or loses its last pod, while the request is held.
        loop {
            let outbound = &exchange.outbound;
            let target = RequestTarget::new(outbound.host(), outbound.path(), outbound.headers());
            let client = exchange.client();
            let route = self.routes.find(&target, client.accepted, client.namespace.as_deref())?;
            let route = route.ok_or(Error::NoRoute)?;
            let matched = route.spec.static_route_for(&target);
            if matched.is_none() && !exchange.is_counted_for(&route) {
                route.hosts.count(target.host());
            }
            exchange.routed(&route);
            if let Some(response) = canned::last_hop(&mut exchange.outbound) {
                return Ok(response);
            }

            let deadline = exchange.deadline;
            let work = async {
                match matched {
                    Some(fixed) => Box::pin(self.serve_static(exchange, &route, fixed)).await.map(Some),
                    None => self.serve_counted(exchange, &route).await,
                }
            };
            let response = match deadline {
                Some(deadline) => {
                    timeout_at(deadline, Box::pin(work)).await.map_err(|_| Error::RequestTimeout)??
                }
                None => work.await?,
            };
            if let Some(response) = response {
                return Ok(response);
            }
        }
    }

    /// Never counted and never held, so it wakes nothing.
    async fn serve_static(
        &self,
        exchange: &mut Exchange,
        route: &LiveRoute,
        fixed: &rouse_api::route::StaticRoute,
    ) -> Outcome {
        exchange.admit(route)?;
        while let Some(lease) =
            route.backend.lease_out_of_turn(|| exchange.client_key()).filter(|_| !fixed.always)
        {
            if let Some(response) = self.forward(exchange, route, lease).await? {
                return Ok(response);
            }
        }
        // A file that is not there may be one that the app has, unless the app is never asked.
        let missing = if fixed.always { StatusCode::NOT_FOUND } else { StatusCode::SERVICE_UNAVAILABLE };
        canned::respond(&fixed.response, exchange.outbound.path(), &self.routes, missing)
    }

    /// Returns `None` if the request has to be matched again.
    async fn serve_counted(
        &self,
        exchange: &mut Exchange,
        route: &LiveRoute,
    ) -> Result<Option<Response<Payload>>, Error> {
        if let Some(problem) = &route.backend.view().problem {
            return Err(problem.clone().into());
        }
        // A refused request is demand too, since more pods may be what the namespace lacks.
        exchange.count(route);
        exchange.admit(route)?;
        let mut fallback = None;
        loop {
            let lease = match fallback.unwrap_or(&route.backend).try_lease(|| exchange.client_key()) {
                Some(lease) => lease,
                None => match Box::pin(cold::without_a_pod(self, exchange, route, fallback)).await? {
                    Next::Forward(lease) => lease,
                    Next::Answer(response) => return Ok(Some(*response)),
                    Next::MatchAgain => return Ok(None),
                    Next::FallBack => {
                        fallback = route.fallback.as_ref();
                        continue;
                    }
                },
            };
            // Boxed, as the wait is, so that a held request does not carry room for it.
            if let Some(mut response) = Box::pin(self.forward(exchange, route, lease)).await? {
                if fallback.is_none() && self.config.clients.cold_start_header {
                    headers::mark_cold_start(response.headers_mut(), exchange.wait.was_cold());
                }
                return Ok(Some(response));
            }
        }
    }

    /// Returns `None` if nothing was sent, and the request should go to another pod.
    async fn forward(
        &self,
        exchange: &mut Exchange,
        route: &LiveRoute,
        mut lease: Lease,
    ) -> Result<Option<Response<Payload>>, Error> {
        let (transport, login) = exchange.choose_transport(&mut lease);
        exchange.prepare_for(&lease)?;
        let header_timeout = route.policy.response_header_timeout;
        let outbound = &mut exchange.outbound;
        match upstream::send(
            &self.connector,
            &lease,
            &route.share,
            transport,
            login,
            outbound,
            header_timeout,
        )
        .await
        {
            Ok((response, connection)) => {
                lease.answered();
                exchange.relay(response, lease, connection).map(Some)
            }
            // A request that has been held waits for room too, or a wake would fail what it had just released.
            Err(SendError::Unsent(_, ConnectError::NoRoom)) if !exchange.wait.was_cold() => {
                Err(exchange.refuse(route))
            }
            Err(SendError::Unsent(address, cause)) if cause.is_transient() => {
                if !cause.is_the_pods() {
                    sleep(RESOURCE_PAUSE).await;
                }
                exchange.wait.refused(SendError::Unsent(address, cause)).map(|()| None)
            }
            Err(SendError::Unsent(_, cause))
                if cause.is_cut_handshake() && exchange.wait.retry_handshake() =>
            {
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }
}

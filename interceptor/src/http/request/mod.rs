//! The life of a request: validate, match, count, pass the gate, forward.

mod buffering;
mod caller;
mod error;
mod event_stream;
mod exchange;
mod in_flight;
mod local_reply;
mod models;
mod monitor;
mod payload;
mod response_body;
mod upgrade;
mod validation;
mod waiting_page;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use caller::Substitute;
use error::Error;
use exchange::Exchange;
use futures::future::BoxFuture;
use http::{StatusCode, header};
use monitor::Monitor;
use payload::Payload;
use response_body::ResponseBody;
use rouse_api::{
    route::{DoNotWake, StaticRoute},
    table::{Model, RequestTarget},
};
use rouse_message::{Request, Response};
use tokio::time::{sleep, timeout_at};

use super::{
    body_fields::Value,
    headers,
    inbound::{ActiveRequest, ClientBody, Handler, Socket},
    routes::{LivePort, LiveRoute, Routes},
    upstream::{Connector, Dispatch, Logins, Permit, SendError},
};
use crate::{
    gate::{Admission, Caller, Gate, Refusal},
    limits::RESOURCE_PAUSE,
    net::ConnectError,
};

type Outcome = Result<Response<Payload>, Error>;
/// An attempt that gives `None` has sent nothing, and is to be made again.
type Attempt = Result<Option<Response<Payload>>, Error>;

pub(crate) struct Proxy {
    pub(crate) gate: Gate,
    pub(crate) routes: Arc<Routes>,
    pub(crate) connector: Arc<Connector>,
}

/// A session is what the requests of one client connection share.
pub(crate) struct Session {
    proxy: Arc<Proxy>,
    logins: Logins,
    /// The client came through this port of an attached Service.
    attached: Option<Arc<LivePort>>,
}

impl Session {
    pub(crate) fn new(proxy: Arc<Proxy>, attached: Option<Arc<LivePort>>) -> Arc<Self> {
        Arc::new(Self { proxy, logins: Logins::default(), attached })
    }

    fn keep_alive(
        self: Arc<Self>,
        mut exchange: Box<Exchange>,
        interval: Duration,
    ) -> BoxFuture<'static, Response<ResponseBody>> {
        // The events follow our comments in one body, which is not compressed.
        exchange.outbound.request.headers.remove(&header::ACCEPT_ENCODING);
        exchange.speak_openai();
        let marks_cold_start = exchange.client().server.config.cold_start_header;
        let response = async move {
            loop {
                match self.proxy.serve(&mut exchange, self.attached.as_deref()).await {
                    Ok(Served::Now(response)) => return exchange.respond(Ok(response)),
                    Ok(Served::KeptAlive(_)) => {}
                    Err(error) => return exchange.respond(Err(error)),
                }
            }
        };
        Box::pin(event_stream::keep_alive(response, interval, marks_cold_start))
    }
}

impl Handler for Arc<Session> {
    type Body = ResponseBody;

    fn handle(
        self,
        active: ActiveRequest,
        request: Request,
        body: Option<ClientBody>,
    ) -> impl Future<Output = Response<ResponseBody>> + Send + use<> {
        let session = self;
        // The exchange is boxed outside the future, because the future is copied on its way to the heap.
        let mut exchange = Box::new(Exchange::new(session.clone(), active, request, body));
        async move {
            let outcome = match session.proxy.serve(&mut exchange, session.attached.as_deref()).await {
                Ok(Served::Now(response)) => Ok(response),
                Ok(Served::KeptAlive(interval)) => return session.keep_alive(exchange, interval).await,
                Err(error) => Err(error),
            };
            exchange.respond(outcome)
        }
    }

    async fn tunnel(body: ResponseBody, socket: Socket, unread: Bytes) {
        if let Some(tunnel) = body.into_tunnel() {
            tunnel.run(socket, unread).await;
        }
    }
}

enum Served {
    Now(Response<Payload>),
    /// The request is to be served again, behind a response that sends a comment at this interval.
    KeptAlive(Duration),
}

fn may_wake(route: &LiveRoute, target: &RequestTarget<'_>, request: &Request) -> bool {
    let rules = &route.spec.do_not_wake;
    rules.is_empty() || {
        let user_agent = request.headers.get_all(&header::USER_AGENT).next().unwrap_or_default();
        !DoNotWake::any_matches(rules, target, request.method.as_str(), user_agent)
    }
}

impl Proxy {
    async fn serve(&self, exchange: &mut Exchange, attached: Option<&LivePort>) -> Result<Served, Error> {
        validation::check(exchange)?;
        let health_path = exchange.client().server.config.health_path.as_deref();
        if attached.is_none() && health_path == Some(exchange.outbound.path()) {
            return Ok(Served::Now(local_reply::health(self.gate.lifecycle.is_ready())));
        }
        if attached.is_none()
            && let Some(outcome) = models::describe(exchange, &self.routes)
        {
            return outcome.map(Served::Now);
        }
        // The loop repeats once the model is known, and when a held request's route is edited or loses its last pod.
        loop {
            let outbound = &exchange.outbound;
            let target = RequestTarget::new(outbound.host(), outbound.path(), outbound);
            let target = target.with_model(exchange.model.as_deref());
            let client = exchange.client();
            let route = match attached {
                Some(port) => port.route.load_full().ok_or(Refusal::ShuttingDown)?,
                None => self
                    .routes
                    .find(&target, client.accepted, client.namespace.as_deref())?
                    .ok_or_else(|| exchange.no_route())?,
            };
            if route.has_models
                && exchange.model == Model::Unread
                && route.spec.model_rules().any(|rule| target.satisfies(rule))
            {
                exchange.speak_openai();
                exchange.model = match Box::pin(models::read_field(exchange, &route, "model")).await? {
                    Some(Value::Text(name)) => Model::Named(name),
                    _ => Model::Absent,
                };
                continue;
            }
            let static_route = route.spec.static_route_for(&target);
            let monitor = attached.and_then(|port| Monitor::of(&outbound.request, port.spec.load().metrics));
            let is_counted =
                static_route.is_none() && monitor.is_none() && may_wake(&route, &target, &outbound.request);
            if is_counted && !exchange.in_flight.visit.is_counted_for(&route.target) {
                route.hosts.count(target.host());
            }
            exchange.routed(&route);
            if let Some(response) = local_reply::last_hop(&mut exchange.outbound.request) {
                return Ok(Served::Now(response));
            }
            if let Some(interval) = route.spec.cold_start.stream_keep_alive
                && is_counted
                && Box::pin(Self::is_held_stream(exchange, &route)).await?
            {
                return Ok(Served::KeptAlive(interval));
            }

            let deadline = exchange.deadline;
            let work = async {
                match (static_route, monitor.zip(attached)) {
                    (Some(static_route), _) => {
                        Box::pin(self.serve_static(exchange, &route, static_route)).await.map(Some)
                    }
                    (_, Some((monitor, port))) => {
                        Box::pin(self.serve_monitor(exchange, &route, monitor, port)).await.map(Some)
                    }
                    _ if !is_counted => Box::pin(self.serve_without_waking(exchange, &route)).await.map(Some),
                    _ => self.serve_counted(exchange, &route).await,
                }
            };
            let response = match deadline {
                Some(deadline) => {
                    timeout_at(deadline, Box::pin(work)).await.map_err(|_| Error::RequestTimeout)??
                }
                None => work.await?,
            };
            if let Some(response) = response {
                return Ok(Served::Now(response));
            }
        }
    }

    /// Returns whether the request asks for a stream that it will have to wait for. This is true at most once.
    async fn is_held_stream(exchange: &mut Exchange, route: &LiveRoute) -> Result<bool, Error> {
        if route.target.primary.has_room_at_once()
            || std::mem::replace(&mut exchange.has_checked_stream, true)
        {
            return Ok(false);
        }
        // The wake must not wait for the rest of the body.
        let (visit, caller) = exchange.at_gate(route);
        visit.count(&route.target, || caller.describe())?;
        Ok(models::read_field(exchange, route, "stream").await? == Some(Value::Flag(true)))
    }

    /// A request to a static route is never counted and never held, so it wakes nothing.
    async fn serve_static(
        &self,
        exchange: &mut Exchange,
        route: &LiveRoute,
        static_route: &StaticRoute,
    ) -> Outcome {
        exchange.charge_to(route)?;
        let reply =
            |path: &str, missing| local_reply::respond(&static_route.response, path, &self.routes, missing);
        if static_route.always {
            return reply(exchange.outbound.path(), StatusCode::NOT_FOUND);
        }
        loop {
            let (_, caller) = exchange.at_gate(route);
            let Some(permit) = route.target.primary.permit_out_of_turn(|| caller.affinity_key()) else {
                break;
            };
            if let Some(response) = self.forward(exchange, route, permit).await? {
                return Ok(response);
            }
        }
        // A file that is not there may be one that the app has.
        reply(exchange.outbound.path(), StatusCode::SERVICE_UNAVAILABLE)
    }

    /// A health check or a scrape is never counted and never held. It goes to a pod only if one is up.
    async fn serve_monitor(
        &self,
        exchange: &mut Exchange,
        route: &LiveRoute,
        monitor: Monitor,
        port: &LivePort,
    ) -> Outcome {
        exchange.charge_to(route)?;
        // A scraper that takes each interceptor for a pod would count the app several times. It finds the real pods
        // behind the private Service.
        let own_port = format!(":{}", port.spec.load().listener);
        if monitor == Monitor::Scrape && exchange.outbound.host().ends_with(&own_port) {
            return Ok(monitor.answer());
        }
        loop {
            let (_, caller) = exchange.at_gate(route);
            let Some(permit) = route.target.primary.permit_by_affinity(caller.affinity_key()) else {
                return Ok(monitor.answer());
            };
            if let Some(response) = self.forward(exchange, route, permit).await? {
                return Ok(response);
            }
        }
    }

    /// A request under `doNotWake` is never counted and never held. It goes to a pod only if one has room for it.
    async fn serve_without_waking(&self, exchange: &mut Exchange, route: &LiveRoute) -> Outcome {
        exchange.charge_to(route)?;
        loop {
            let (_, caller) = exchange.at_gate(route);
            let Some(permit) = route.target.primary.try_permit(|| caller.affinity_key()) else {
                return Ok(local_reply::not_woken());
            };
            if let Some(response) = self.forward(exchange, route, permit).await? {
                return Ok(response);
            }
        }
    }

    /// Returns `None` if the request has to be matched again.
    async fn serve_counted(&self, exchange: &mut Exchange, route: &LiveRoute) -> Attempt {
        // A request is counted even if the budget then refuses it, since more pods may be what the namespace lacks.
        let (visit, caller) = exchange.at_gate(route);
        visit.count(&route.target, || caller.describe())?;
        exchange.charge_to(route)?;
        loop {
            let (visit, caller) = exchange.at_gate(route);
            let permit = match self.gate.admit(&route.target, visit, &caller).await? {
                Admission::Forward(permit) => permit,
                Admission::Substitute(answer) => return self.substitute(exchange, route, answer).map(Some),
                Admission::Refuse(refusal) => return Err(exchange.explain(refusal, route)),
                Admission::Reroute => return Ok(None),
            };
            // Forwarding is boxed, so that a held request carries no room for it.
            if let Some(mut response) = Box::pin(self.forward(exchange, route, permit)).await? {
                let visit = &exchange.in_flight.visit;
                if !visit.is_on_fallback && exchange.client().server.config.cold_start_header {
                    headers::mark_cold_start(&mut response.headers, visit.was_cold);
                }
                return Ok(Some(response));
            }
        }
    }

    fn substitute(&self, exchange: &Exchange, route: &LiveRoute, answer: Substitute<'_>) -> Outcome {
        let outbound = &exchange.outbound;
        match answer {
            Substitute::Placeholder(reply) => {
                local_reply::respond(reply, outbound.path(), &self.routes, StatusCode::SERVICE_UNAVAILABLE)
            }
            Substitute::WaitingPage(page) => {
                let held = exchange.in_flight.record.started.elapsed();
                let progress = route.target.demand.wakes.progress();
                let timeout = route.target.policy.hold_timeout;
                Ok(waiting_page::respond(page, &outbound.request, held, timeout, progress))
            }
        }
    }

    /// Returns `None` if nothing was sent, and the request should go to another pod.
    async fn forward(&self, exchange: &mut Exchange, route: &LiveRoute, mut permit: Permit) -> Attempt {
        let (transport, login) = exchange.choose_transport(&mut permit);
        exchange.prepare_for(&permit)?;
        let mut dispatch = Dispatch {
            connector: &self.connector,
            permit: &permit,
            share: &route.target.share,
            transport,
            login,
            header_timeout: route.response_header_timeout,
        };
        let active = &mut exchange.in_flight.active;
        let relay_interim = |response| exchange::relay_interim(active, response);
        match dispatch.send(&mut exchange.outbound, relay_interim).await {
            Ok(response) => {
                permit.answered();
                exchange.relay(response, permit).map(Some)
            }
            // A request that has been held waits for room too, or a wake would fail what it had just released.
            Err(SendError::Unsent(_, ConnectError::NoRoom)) if !exchange.in_flight.visit.was_cold => {
                Err(exchange.in_flight.visit.shed(&route.target).into())
            }
            Err(SendError::Unsent(address, cause)) if cause.is_transient() => {
                if !cause.blames_endpoint() {
                    sleep(RESOURCE_PAUSE).await;
                }
                exchange.connect_failed(SendError::Unsent(address, cause), route).map(|()| None)
            }
            Err(SendError::Unsent(_, cause))
                if cause.is_cut_handshake() && exchange.may_retry_handshake() =>
            {
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }
}

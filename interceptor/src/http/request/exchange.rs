//! One request and what is known about it, from its arrival until its response is handed over.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use http::{HeaderValue, Method, Request, Response, StatusCode, Version, header};
use hyper::{body::Incoming, upgrade::OnUpgrade};
use rouse_api::table::Model;
use rouse_platform::endpoint::EXTERNAL_HOP;
use tokio::time::Instant;

use super::{
    Error, Outcome, Payload, ResponseBody, Session,
    caller::HttpCaller,
    error::{self, Format},
    in_flight::InFlight,
    payload::Relayed,
    upgrade::{self, Tunnel},
};
use crate::{
    gate::{Refusal, Visit},
    http::{
        header_summary::HeaderSummary,
        headers::{self, Forwarded},
        inbound::{ActiveRequest, Client},
        routes::LiveRoute,
        upstream::{self, Connection, Outbound, Permit, PodBody, SendError, Transport},
    },
    net::Address,
    observe::{HoldOutcome, Record},
};

/// A pod that closes during the TLS handshake may be going away, or may not speak TLS at all.
const MAX_CUT_HANDSHAKES: u8 = 8;

pub(super) struct Exchange {
    pub(super) outbound: Outbound,
    pub(super) in_flight: Box<InFlight>,
    pub(super) version: Version,
    pub(super) deadline: Option<Instant>,
    pub(super) model: Model<String>,
    pub(super) format: Format,
    /// The body has been looked at for a `stream` that would have to be kept alive.
    pub(super) has_checked_stream: bool,
    /// This is the client's side of a protocol switch that it has asked for.
    upgrade: Option<OnUpgrade>,
    tunnel: Option<Box<Tunnel>>,
    last_connect_error: Option<Box<SendError>>,
    cut_handshakes: u8,
    is_head: bool,
    has_rewritten_headers: bool,
}

impl Exchange {
    pub(super) fn new(session: Arc<Session>, active: ActiveRequest, mut request: Request<Incoming>) -> Self {
        let client = &active.client;
        let stall_timeout = client.server.config.timeout;
        let is_grpc = error::is_grpc(&request);
        let record = Record::new(&client.server.telemetry, client.ip, client.tls, &request);
        let upgrade = active.headers.has_other_hop_by_hop.then(|| upgrade::requested(&mut request)).flatten();
        if active.raw.is_title_case {
            // The map of spellings is an extension, and would only be copied for each retry that might be needed.
            drop(std::mem::take(request.extensions_mut()));
        }
        let in_flight =
            Box::new(InFlight { active, visit: Visit::default(), record, session, continues_login: false });
        Self {
            version: request.version(),
            deadline: None,
            upgrade,
            tunnel: None,
            last_connect_error: None,
            cut_handshakes: 0,
            model: Model::Unread,
            format: if is_grpc { Format::Grpc } else { Format::Text },
            has_checked_stream: false,
            is_head: request.method() == Method::HEAD,
            has_rewritten_headers: false,
            outbound: Outbound::new(request, stall_timeout, is_grpc, in_flight.active.account()),
            in_flight,
        }
    }

    pub(super) fn client(&self) -> &Client {
        &self.in_flight.active.client
    }

    /// Returns the two things that the gate needs of the request.
    pub(super) fn at_gate<'route>(
        &mut self,
        route: &'route LiveRoute,
    ) -> (&mut Visit, HttpCaller<'_, 'route>) {
        let InFlight { visit, active, .. } = &mut *self.in_flight;
        (visit, HttpCaller { outbound: &self.outbound, active, version: self.version, route })
    }

    pub(super) fn routed(&mut self, route: &LiveRoute) {
        let record = &mut self.in_flight.record;
        self.deadline = route.request_timeout.map(|limit| record.started + limit);
        record.routed(&route.target.metrics);
        if route.has_models {
            self.speak_openai();
        }
        let is_bypassed = self.in_flight.session.attached.as_ref().is_some_and(|port| !port.is_diverted());
        if (is_bypassed || route.withdrawal.is_in_force()) && self.upgrade.is_none() {
            self.client().close_gracefully();
        }
    }

    pub(super) fn speak_openai(&mut self) {
        if self.format == Format::Text {
            self.format = Format::OpenAi;
        }
    }

    pub(super) fn no_route(&self) -> Error {
        match &self.model {
            Model::Named(name) => Error::NoSuchModel(name.clone()),
            Model::Absent if self.outbound.request.method() == Method::POST => Error::NoModel,
            _ => Error::NoRoute,
        }
    }

    /// Has the route's namespace pay for the request, or refuses it if that has used its share of the budget.
    pub(super) fn charge_to(&mut self, route: &LiveRoute) -> Result<(), Refusal> {
        self.in_flight.visit.check_budget(&route.target)?;
        self.in_flight.active.charge_to(&route.target.share);
        self.outbound.body.begin_charging();
        Ok(())
    }

    /// Adds what the log or the client should be told about a refusal.
    pub(super) fn explain(&mut self, refusal: Refusal, route: &LiveRoute) -> Error {
        match refusal {
            Refusal::HoldFull => Error::HoldFull(route.target.demand.wakes.progress()),
            Refusal::Unreachable => Error::Unreachable(self.last_connect_error.take()),
            other => other.into(),
        }
    }

    /// Notes a failed attempt to connect, and fails once such attempts have gone on for too long.
    pub(super) fn connect_failed(&mut self, error: SendError, route: &LiveRoute) -> Result<(), Error> {
        self.last_connect_error = Some(Box::new(error));
        self.in_flight.visit.connect_failed().map_err(|refusal| self.explain(refusal, route))
    }

    /// Notes that a pod has closed during the TLS handshake, and returns whether to try again.
    pub(super) fn may_retry_handshake(&mut self) -> bool {
        self.cut_handshakes += 1;
        self.cut_handshakes < MAX_CUT_HANDSHAKES
    }

    /// Returns how the request travels, and the connection that is pinned to the client if it has logged in on one.
    pub(super) fn choose_transport(&self, permit: &mut Permit) -> (Transport, Option<Connection>) {
        let logs_in = self.in_flight.active.headers.has_authorization
            && upstream::logs_in(self.outbound.request.headers());
        // Over HTTP/2, a request without credentials may be another user's.
        let may_resume = logs_in || self.version < Version::HTTP_2;
        let login = may_resume.then(|| self.in_flight.session.logins.take(permit)).flatten();
        let mut transport =
            Transport::choose(permit, self.client().tls, self.version, self.upgrade.is_some());
        // An attached Service's client believes that it talks to the pod, so the pod speaks what the client does.
        if self.in_flight.session.attached.is_some() && !self.in_flight.visit.is_on_fallback {
            transport = transport.speaking(self.version);
        }
        (if logs_in || login.is_some() { transport.pinned() } else { transport }, login)
    }

    pub(super) fn prepare_for(&mut self, permit: &Permit) -> Result<(), Error> {
        let InFlight { active, visit, record, .. } = &mut *self.in_flight;
        let client = &active.client;
        let address = &permit.endpoint.address;
        if !std::mem::replace(&mut self.has_rewritten_headers, true) {
            if matches!(address, Address::External { .. })
                && self.outbound.request.headers().get(EXTERNAL_HOP) == Some(&headers::TO_EXTERNAL_NAME)
            {
                return Err(Error::Loop);
            }
            let from = Forwarded { address: &client.address, is_trusted: client.trusted, tls: client.tls };
            self.outbound.rewrite_headers(&active.headers, from, self.upgrade.is_some());
        }
        visit.hold_timer.released();
        if let Some(spans) = &mut record.spans {
            spans.forwarding(address, visit.was_cold, self.outbound.request.headers_mut());
        }
        Ok(())
    }

    pub(super) fn relay(
        &mut self,
        mut response: Response<PodBody>,
        permit: Permit,
        mut connection: Connection,
    ) -> Outcome {
        self.in_flight.continues_login = upstream::continues_login(&response);
        let InFlight { active, visit, record, .. } = &mut *self.in_flight;
        visit.hold_timer.stop(HoldOutcome::Ready);
        if let Some(spans) = &record.spans {
            spans.answered(response.status());
        }
        let summary = HeaderSummary::of_response(response.headers());
        if summary.has_transfer_encoding && headers::has_transfer_coding(response.headers()) {
            return Err(Error::BadResponse("it uses a transfer coding other than chunked"));
        }
        headers::rewrite_response(&mut response, &summary);
        // hyper lowers the version to what the client speaks.
        *response.version_mut() = Version::HTTP_11;
        active.charge_response_head(summary.cost);
        connection.charge_heads(active.headers.cost + summary.cost);
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            let declared = || response.headers().get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
            let length = response.body().size_hint().exact().or_else(|| summary.has_length.then(declared)?);
            if self.version == Version::HTTP_10 && length.is_none() && !self.is_head {
                active.client.response_ends_with_close.store(true, Relaxed);
            }
            let backlog = active.account().charge(0);
            let relayed = |body| Box::new(Relayed::new(body, permit, connection, length, backlog));
            return Ok(response.map(|body| Payload::Relayed(relayed(body))));
        }
        let client = self.upgrade.take().ok_or(Error::BadResponse("it switched protocols unasked"))?;
        connection.begin_tunnel();
        self.tunnel = Some(Box::new(Tunnel { client, pod: hyper::upgrade::on(&mut response), permit }));
        Ok(response.map(|_| Payload::Fixed(Default::default())))
    }

    /// Turns an error into a response, and hands the request's guards over to that response.
    pub(super) fn respond(self: Box<Self>, outcome: Outcome) -> Response<ResponseBody> {
        let Self { mut in_flight, deadline, tunnel, version, format, is_head, .. } = *self;
        let mut response = match outcome {
            Ok(response) => {
                in_flight.record.status = response.status();
                response
            }
            Err(error) => {
                in_flight.failed(&error);
                error.to_response(format)
            }
        };
        // hyper would send the body of a response to HEAD over HTTP/2.
        if is_head
            && let Payload::Fixed(body) = response.body_mut()
            && !body.is_empty()
        {
            let length = std::mem::take(body).len();
            response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
        }
        let was_shed = in_flight.visit.was_shed;
        let active = &mut in_flight.active;
        if let Some(tunnel) = tunnel {
            active.client.switch_protocols();
            active.client.response_ends_with_close.store(true, Relaxed);
            tokio::spawn(tunnel.run(in_flight, deadline));
            return response.map(|payload| ResponseBody::new(payload, None, None));
        }
        // A flood's refused connections are closed, or they would stay in the room that warm traffic needs.
        if was_shed && active.is_alone() {
            // The connection must not cause more refusals in its namespace while it closes.
            active.client.account.move_to(&active.client.server.budget.unrouted);
            if version == Version::HTTP_2 {
                active.client.close_gracefully();
            }
        }
        if version < Version::HTTP_2 && (was_shed || active.client.is_closing()) {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        if version == Version::HTTP_2 && format != Format::Grpc {
            active.watch_reading();
        }
        response.map(|payload| ResponseBody::new(payload, Some(in_flight), deadline))
    }
}

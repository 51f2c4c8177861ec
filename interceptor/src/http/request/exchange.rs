//! One request and what is known about it, from its arrival until its response is handed over.

use std::sync::Arc;

use http::{Method, StatusCode, Version, header};
use rouse_api::table::Model;
use rouse_message::{Request, Response};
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
        inbound::{ActiveRequest, Client, ClientBody},
        routes::LiveRoute,
        upstream::{self, Connection, Outbound, Permit, SendError, Transport},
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
    /// The client has asked for a protocol switch that we would relay.
    wants_upgrade: bool,
    last_connect_error: Option<Box<SendError>>,
    cut_handshakes: u8,
    has_rewritten_headers: bool,
}

impl Exchange {
    pub(super) fn new(
        session: Arc<Session>,
        active: ActiveRequest,
        request: Request,
        body: Option<ClientBody>,
    ) -> Self {
        let client = &active.client;
        let is_grpc = error::is_grpc(&request);
        let record = Record::new(&client.server.telemetry, client.peer().ip, client.tls, &request);
        Self {
            version: request.version,
            deadline: None,
            wants_upgrade: active.headers.has_other_hop_by_hop && upgrade::is_requested(&request),
            last_connect_error: None,
            cut_handshakes: 0,
            model: Model::Unread,
            format: if is_grpc { Format::Grpc } else { Format::Text },
            has_checked_stream: false,
            has_rewritten_headers: false,
            outbound: Outbound::new(request, body, &active, is_grpc),
            in_flight: Box::new(InFlight {
                active,
                visit: Visit::default(),
                record,
                session,
                continues_login: false,
            }),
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
        if (is_bypassed || route.withdrawal.is_in_force()) && !self.wants_upgrade {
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
            Model::Absent if self.outbound.request.method == Method::POST => Error::NoModel,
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

    /// Tells a client that waits for a 100 to send its body, which we need before any pod can decide about it.
    pub(super) fn ask_for_body(&mut self) {
        if self.outbound.body.note_continue() {
            self.in_flight.active.send_interim(Response::new(StatusCode::CONTINUE, ()), 0);
        }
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
            && upstream::logs_in(&self.outbound.request.headers);
        // Over HTTP/2, a request without credentials may be another user's.
        let may_resume = logs_in || self.version < Version::HTTP_2;
        let login = may_resume.then(|| self.in_flight.session.logins.take(permit)).flatten();
        let mut transport = Transport::choose(permit, self.client().tls, self.wants_upgrade);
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
                && self.outbound.request.headers.get(&EXTERNAL_HOP)
                    == Some(headers::TO_EXTERNAL_NAME.as_bytes())
            {
                return Err(Error::Loop);
            }
            let peer = client.peer();
            let from = Forwarded { address: &peer.address, is_trusted: peer.is_trusted, tls: client.tls };
            self.outbound.rewrite_headers(&active.headers, from, self.wants_upgrade);
        }
        visit.hold_timer.released();
        if let Some(spans) = &mut record.spans {
            spans.forwarding(address, visit.was_cold, &mut self.outbound.request.headers);
        }
        Ok(())
    }

    pub(super) fn relay(&mut self, mut response: Response<Connection>, permit: Permit) -> Outcome {
        self.in_flight.continues_login = upstream::continues_login(&response);
        let InFlight { active, visit, record, .. } = &mut *self.in_flight;
        visit.hold_timer.stop(HoldOutcome::Ready);
        if let Some(spans) = &record.spans {
            spans.answered(response.status);
        }
        let summary = HeaderSummary::of_response(&response.headers);
        headers::rewrite_response(&mut response, &summary);
        active.charge_response_head(summary.cost);
        let is_switching = response.status == StatusCode::SWITCHING_PROTOCOLS;
        if is_switching && !self.wants_upgrade {
            return Err(Error::BadResponse("it switched protocols unasked"));
        }
        // A close tells an HTTP/1 client to stop its upload (RFC 9112, section 9.5). One that still waits for a 100
        // might otherwise send either its body or its next request, unless it is in the middle of a login.
        let upload = &self.outbound.body;
        if self.version < Version::HTTP_2
            && !upload.is_complete()
            && (response.body.is_closing() || upload.note_continue() && !response.body.is_pinned)
        {
            active.client.close_gracefully();
        }
        let backlog = active.account().charge(0);
        Ok(response.map(|connection| Payload::Relayed(Box::new(Relayed::new(connection, permit, backlog)))))
    }

    /// Turns an error into a response, and hands the request's guards over to that response.
    pub(super) fn respond(self: Box<Self>, outcome: Outcome) -> Response<ResponseBody> {
        let Self { mut in_flight, deadline, version, format, ref outbound, .. } = *self;
        let was_shed = in_flight.visit.was_shed;
        let mut must_close = was_shed;
        let mut response = match outcome {
            Ok(response) => {
                in_flight.record.status = response.status;
                response
            }
            Err(error) => {
                in_flight.failed(&error);
                must_close |= error.spoils_connection();
                error.to_response(format)
            }
        };
        if outbound.request.method == Method::HEAD
            && let Payload::Fixed(body) = &mut response.body
            && !body.is_empty()
        {
            let length = std::mem::take(body).len();
            response.headers.insert(header::CONTENT_LENGTH, length.into());
        }
        if response.status == StatusCode::SWITCHING_PROTOCOLS {
            return response.map(|payload| ResponseBody::tunnel(Tunnel { payload, in_flight, deadline }));
        }
        let active = &mut in_flight.active;
        // A flood's refused connections are closed, or they would stay in the room that warm traffic needs.
        let is_flooding = was_shed && active.is_alone();
        if is_flooding {
            // The connection must not cause more refusals in its namespace while it closes.
            active.client.account.move_to(&active.client.server.budget.unrouted);
        }
        if is_flooding || must_close && version < Version::HTTP_2 {
            active.client.close_gracefully();
        }
        if version == Version::HTTP_2 && format != Format::Grpc {
            active.watch_reading();
        }
        response.map(|payload| ResponseBody::new(payload, in_flight, deadline))
    }
}

pub(super) fn relay_interim(active: &mut ActiveRequest, mut response: Response<()>) {
    let summary = HeaderSummary::of_response(&response.headers);
    headers::rewrite_response(&mut response, &summary);
    active.send_interim(response, summary.cost);
}

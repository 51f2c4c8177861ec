//! One request and what is known about it, from its arrival until its response is handed over.

use std::{
    net::{IpAddr, SocketAddr},
    sync::atomic::Ordering::Relaxed,
};

use http::{HeaderValue, Method, Request, Response, StatusCode, Version, header};
use hyper::{
    body::{Body, Incoming},
    upgrade::OnUpgrade,
};
use rouse_platform::endpoint::EXTERNAL_HOP;
use tokio::time::Instant;

use super::{
    Error, Outbound, Outcome, Payload, ResponseBody, caller, error, headers,
    hold::Wait,
    response_body::Relayed,
    upgrade::{self, Tunnel},
};
use crate::{
    backend::{Address, ClientKey, Lease},
    budget::costs,
    routing::LiveRoute,
    server::{Arrival, Client},
    telemetry::Record,
    upstream::{self, Connection, Reply, Transport},
};

pub(super) struct Exchange {
    pub(super) outbound: Outbound,
    pub(super) record: Box<Record>,
    pub(super) wait: Wait,
    pub(super) version: Version,
    /// The client's side of a protocol switch that it asked for.
    pub(super) upgrade: Option<OnUpgrade>,
    pub(super) deadline: Option<Instant>,
    tunnel: Option<Box<Tunnel>>,
    grpc: bool,
    head_only: bool,
    /// The headers have been rewritten for forwarding.
    prepared: bool,
}

impl Exchange {
    pub(super) fn new(arrival: Arrival, mut request: Request<Incoming>) -> Self {
        let stall_timeout = arrival.client.proxy.config.clients.timeout;
        let grpc = error::is_grpc(&request);
        let record = Box::new(Record::new(arrival, &request));
        Self {
            wait: Wait::default(),
            version: request.version(),
            upgrade: upgrade::requested(&mut request),
            deadline: None,
            tunnel: None,
            grpc,
            head_only: request.method() == Method::HEAD,
            prepared: false,
            outbound: Outbound::new(request, stall_timeout, grpc, record.arrival.account()),
            record,
        }
    }

    pub(super) fn client(&self) -> &Client {
        &self.record.arrival.client
    }

    /// Returns the address of the client, which a trusted proxy in front gives in `X-Forwarded-For`.
    pub(super) fn origin(&self) -> IpAddr {
        let forwarded = || {
            let chain = self.outbound.headers().get("x-forwarded-for")?.to_str().ok()?;
            let first = chain.split(',').next()?.trim();
            // Some load balancers add the client's port.
            first.parse().or_else(|_| first.parse().map(|address: SocketAddr| address.ip())).ok()
        };
        let client = self.client();
        client.trusted.then(forwarded).flatten().unwrap_or(client.ip)
    }

    pub(super) fn client_key(&self) -> ClientKey {
        ClientKey::of(self.origin())
    }

    pub(super) fn routed(&mut self, route: &LiveRoute) {
        self.deadline = route.policy.request_timeout.map(|limit| self.record.started + limit);
        self.record.routed(&route.telemetry);
        if route.withdrawal.is_in_force() && self.upgrade.is_none() {
            self.client().dismiss();
        }
    }

    pub(super) fn is_counted_for(&self, route: &LiveRoute) -> bool {
        self.record.is_counted_for(&route.demand)
    }

    /// Counts the request as demand until its response has ended.
    pub(super) fn count(&mut self, route: &LiveRoute) {
        // First, so that the report which the count sets off has it.
        route.demand.wakes.note_request(|| caller::describe(self));
        self.record.count(&route.demand);
    }

    /// Refuses the request if its namespace has used its share of the budget.
    pub(super) fn admit(&mut self, route: &LiveRoute) -> Result<(), Error> {
        if !route.share.admits(Default::default()) {
            return Err(self.refuse(route));
        }
        self.record.arrival.charge_to(&route.share);
        self.outbound.body.begin_charging();
        Ok(())
    }

    pub(super) fn refuse(&mut self, route: &LiveRoute) -> Error {
        route.share.count_refusal();
        self.wait.turn_away();
        Error::Overloaded
    }

    /// Returns how the request travels, and the client's own connection if it has logged in on one.
    pub(super) fn choose_transport(&self, lease: &mut Lease) -> (Transport, Option<Connection>) {
        let logs_in = upstream::logs_in(self.outbound.headers());
        // Over HTTP/2, a request without credentials may be another user's.
        let login =
            (logs_in || self.version < Version::HTTP_2).then(|| self.client().logins.take(lease)).flatten();
        let transport = Transport::choose(lease, self.client().tls, self.version, self.upgrade.is_some());
        (if logs_in || login.is_some() { transport.private() } else { transport }, login)
    }

    pub(super) fn prepare_for(&mut self, lease: &Lease) -> Result<(), Error> {
        if !std::mem::replace(&mut self.prepared, true) {
            if matches!(lease.pod.address, Address::External { .. })
                && self.outbound.headers().get(EXTERNAL_HOP) == Some(&headers::TO_EXTERNAL_NAME)
            {
                return Err(Error::Loop);
            }
            self.outbound.rewrite_headers(&self.record.arrival.client, self.upgrade.is_some());
        }
        self.record.forwarding(&lease.pod.address, self.wait.was_cold(), self.outbound.headers_mut());
        Ok(())
    }

    /// Turns a pod's response into ours.
    pub(super) fn relay(
        &mut self,
        mut response: Response<Reply>,
        lease: Lease,
        mut connection: Connection,
    ) -> Outcome {
        self.record.answered(response.status());
        if headers::has_transfer_coding(response.headers()) {
            return Err(Error::BadResponse("it uses a transfer coding other than chunked"));
        }
        let switching = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        headers::strip_hop_by_hop(response.headers_mut(), switching);
        headers::tidy_content_length(&mut response);
        // hyper lowers this to what the client speaks.
        *response.version_mut() = Version::HTTP_11;
        let arrival = &self.record.arrival;
        let head_cost = costs::head(response.headers(), 0);
        arrival.charge_response_head(head_cost);
        connection.charge_heads(arrival.head_cost + head_cost);
        if !switching {
            let declared = || response.headers().get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
            let length = response.body().size_hint().exact().or_else(declared);
            if self.version == Version::HTTP_10 && length.is_none() && !self.head_only {
                arrival.client.response_ends_with_close.store(true, Relaxed);
            }
            let backlog = arrival.account().charge(0);
            let relayed = |body| Box::new(Relayed::new(body, lease, connection, length, backlog));
            return Ok(response.map(|body| Payload::Relayed(relayed(body))));
        }
        let client = self.upgrade.take().ok_or(Error::BadResponse("it switched protocols unasked"))?;
        connection.begin_tunnel();
        self.tunnel = Some(Box::new(Tunnel { client, pod: hyper::upgrade::on(&mut response), lease }));
        Ok(response.map(|_| Payload::Fixed(Default::default())))
    }

    pub(super) fn respond(self: Box<Self>, outcome: Outcome) -> Response<ResponseBody> {
        let Self { mut record, wait, deadline, tunnel, version, grpc, head_only, .. } = *self;
        let mut response = match outcome {
            Ok(response) => {
                record.status = response.status();
                response
            }
            Err(error) => {
                record.failed(&error);
                error.to_response(grpc)
            }
        };
        if let (true, Payload::Fixed(body)) = (head_only, response.body_mut())
            && !body.is_empty()
        {
            // hyper would send the body over HTTP/2.
            let length = std::mem::take(body).len();
            response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
        }
        if let Some(tunnel) = tunnel {
            record.arrival.client.switch_protocols();
            record.arrival.client.response_ends_with_close.store(true, Relaxed);
            tokio::spawn(tunnel.run(record, deadline));
            return response.map(|payload| ResponseBody::new(payload, None, None));
        }
        // A refused connection is about to close, and must not cause more refusals in its namespace meanwhile.
        if wait.found_no_room() && record.arrival.is_alone() {
            let client = &record.arrival.client;
            client.account.move_to(&client.proxy.budget.unrouted);
        }
        // As below for HTTP/1, unless the connection has other work.
        if version == Version::HTTP_2 && wait.found_no_room() && record.arrival.is_alone() {
            record.arrival.client.dismiss();
        }
        if version == Version::HTTP_2 && !grpc {
            record.arrival.watch_reading();
        }
        // A flood's refused connections would otherwise stay open, in the room that warm traffic needs.
        if version < Version::HTTP_2 && (wait.found_no_room() || record.arrival.client.is_closing()) {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response.map(|payload| ResponseBody::new(payload, Some(record), deadline))
    }
}

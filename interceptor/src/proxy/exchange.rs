//! One request and what is known about it, from its arrival until its response is handed over.

use http::{HeaderValue, Method, Request, Response, StatusCode, Version, header};
use hyper::{body::Incoming, upgrade::OnUpgrade};
use tokio::time::Instant;

use super::{
    Error, Outbound, Outcome, Payload, ResponseBody, caller, error, headers,
    hold::Wait,
    response_body::Relayed,
    upgrade::{self, Tunnel},
};
use crate::{
    backend::{Address, Lease},
    routing::LiveRoute,
    server::{Arrival, Client},
    telemetry::Record,
    upstream::{Connection, Reply},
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
        Self {
            record: Box::new(Record::new(arrival, &request)),
            wait: Wait::default(),
            version: request.version(),
            upgrade: upgrade::requested(&mut request),
            deadline: None,
            tunnel: None,
            grpc,
            head_only: request.method() == Method::HEAD,
            prepared: false,
            outbound: Outbound::new(request, stall_timeout, grpc),
        }
    }

    pub(super) fn client(&self) -> &Client {
        &self.record.arrival.client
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

    pub(super) fn prepare_for(&mut self, lease: &Lease) -> Result<(), Error> {
        if !std::mem::replace(&mut self.prepared, true) {
            if matches!(lease.pod.address, Address::External { .. })
                && self.outbound.headers().contains_key(headers::EXTERNAL_HOP)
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
        connection: Connection,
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
        if !switching {
            return Ok(response.map(|body| Payload::Relayed(Box::new(Relayed::new(body, lease, connection)))));
        }
        let client = self.upgrade.take().ok_or(Error::BadResponse("it switched protocols unasked"))?;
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
            tokio::spawn(tunnel.run(record, deadline));
            return response.map(|payload| ResponseBody::new(payload, None, None));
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

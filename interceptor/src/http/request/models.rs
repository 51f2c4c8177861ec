//! The part of OpenAI's API that the interceptor speaks itself: the model in a body, the list of models, and errors.

use std::time::SystemTime;

use http::{HeaderValue, Method, Response, StatusCode, header};
use rouse_api::table::RequestTarget;
use serde_json::json;

use super::{
    Error, Exchange, Payload,
    buffering::{Buffered, Buffering},
    error::Format,
};
use crate::{
    budget::{Cost, costs},
    http::{
        body_fields::{Scanned, Scanner, Value},
        routes::{LiveRoute, Routes},
    },
    limits::RECEIVE_BUFFER,
};

pub(super) const LIST_PATH: &str = "/v1/models";

/// Reads the body as far as a top-level field. The route's namespace pays, as for a held request.
pub(super) async fn read_field(
    exchange: &mut Exchange,
    route: &LiveRoute,
    name: &'static str,
) -> Result<Option<Value>, Error> {
    if exchange.format == Format::Grpc {
        return Ok(None);
    }
    exchange.charge_to(route)?;
    let active = &exchange.in_flight.active;
    let budget = &active.client.server.budget;
    let body = &exchange.outbound.body;
    let mut scanner = Scanner::new(exchange.outbound.request.headers(), name);
    let mut scanned = Scanned::NeedsMore;
    let is_enough = |start: &[u8]| {
        scanned = scanner.scan(start);
        scanned != Scanned::NeedsMore
    };
    let in_kernel = costs::backlog(body.length(), RECEIVE_BUFFER);
    let mut cost = Cost { bytes: active.headers.cost + body.kept_bytes() + in_kernel, descriptors: 0 };
    if active.client.is_http2() {
        cost.bytes += costs::STREAM;
    } else {
        cost += costs::connection(active.client.tls);
    }
    let mut buffering = Buffering::new(body, &budget.hold, &route.spec.key.namespace);
    let payer = active.account().override_payer(&budget.held);
    let has_fitted =
        buffering.reserve(cost) && buffering.read(route.has_models, is_enough).await? != Buffered::NoRoom;
    drop((buffering, payer));
    match scanned {
        Scanned::Found(value) => Ok(Some(value)),
        _ if has_fitted => Ok(None),
        _ => Err(exchange.in_flight.visit.shed(&route.target).into()),
    }
}

/// Answers a request for the list of models or for one of them, if its host has any.
pub(super) fn describe(exchange: &Exchange, routes: &Routes) -> Option<Result<Response<Payload>, Error>> {
    let outbound = &exchange.outbound;
    let rest =
        outbound.path().strip_prefix(LIST_PATH).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
    if !matches!(*outbound.request.method(), Method::GET | Method::HEAD) {
        return None;
    }
    let target = RequestTarget::new(outbound.host(), outbound.path(), outbound.request.headers());
    let client = exchange.client();
    let models = routes.models(&target, client.accepted, client.namespace.as_deref());
    let entry = |(name, created): &(String, SystemTime)| {
        let created = created.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        json!({"id": name, "object": "model", "created": created, "owned_by": "rouse"})
    };
    let wanted = percent_encoding::percent_decode_str(rest.trim_matches('/')).decode_utf8_lossy();
    let body = match &*wanted {
        _ if models.is_empty() => return None,
        "" => Some(json!({"object": "list", "data": Vec::from_iter(models.iter().map(entry))})),
        _ => models.iter().find(|(name, _)| *name == wanted).map(entry),
    };
    Some(body.map(|body| json_response(&body)).ok_or_else(|| Error::NoSuchModel(wanted.into())))
}

fn json_response(body: &serde_json::Value) -> Response<Payload> {
    let mut response = Payload::response(StatusCode::OK, body.to_string());
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

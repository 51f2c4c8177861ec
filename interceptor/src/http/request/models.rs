//! The part of OpenAI's API that the interceptor speaks itself: the model in a body, the list of models, and errors.

use std::time::SystemTime;

use http::{HeaderValue, Method, StatusCode, header};
use rouse_api::table::{MODELS_PATH, RequestTarget};
use rouse_message::Response;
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
        request_body::{BodyFault, SMALL_BODY},
        routes::{LiveRoute, Routes},
    },
    limits::{MAX_BUFFERED_BODY, RECEIVE_BUFFER},
};

const JSON: &str = "application/json";
/// The start of a body is read outside the hold in these steps, so that a sleeping model which has filled the hold
/// does not keep ordinary prompts from one that is awake.
const STEPS_OUTSIDE_HOLD: [usize; 3] = [SMALL_BODY / 16, SMALL_BODY / 4, SMALL_BODY];

/// Reads the body as far as a top-level field. The route's namespace pays, as for an upload and then as for a held
/// request.
pub(super) async fn read_field(
    exchange: &mut Exchange,
    route: &LiveRoute,
    name: &'static str,
) -> Result<Option<Value>, Error> {
    if exchange.format == Format::Grpc {
        return Ok(None);
    }
    exchange.charge_to(route)?;
    let declared = exchange.outbound.body.length().map(|length| length.try_into().unwrap_or(usize::MAX));
    let is_too_large = route.has_models && declared > Some(MAX_BUFFERED_BODY);
    let headers = &exchange.outbound.request.headers;
    if is_too_large && headers.get(&header::CONTENT_TYPE).is_none_or(|it| it.starts_with(JSON.as_bytes())) {
        return Err(BodyFault::TooLarge.into());
    }
    let mut scanner = Scanner::new(headers.text(&header::CONTENT_TYPE), name);
    exchange.ask_for_body();
    let body = &exchange.outbound.body;
    let mut scanned = Scanned::NeedsMore;
    let mut is_enough = |start: &[u8]| {
        scanned = scanner.scan(start);
        // The first byte shows whether a body is JSON at all, and one that is not may be for a rule without models.
        scanned != Scanned::NeedsMore || is_too_large && !start.is_empty()
    };
    let mut has_fitted = false;
    for step in STEPS_OUTSIDE_HOLD {
        let limit = declared.map_or(step, |length| step.min(length.saturating_add(1)));
        has_fitted = has_fitted || body.read_ahead(limit, &mut is_enough).await?;
    }
    has_fitted = has_fitted || read_in_hold(exchange, route, is_enough).await?;
    match scanned {
        Scanned::Absent => Ok(None),
        _ if is_too_large => Err(BodyFault::TooLarge.into()),
        Scanned::Found(value) => Ok(Some(value)),
        _ if has_fitted => Ok(None),
        _ => Err(exchange.in_flight.visit.shed(&route.target).into()),
    }
}

/// Returns whether the hold had room for all that was needed.
fn read_in_hold<'a>(
    exchange: &'a Exchange,
    route: &'a LiveRoute,
    is_enough: impl FnMut(&[u8]) -> bool + Send + 'a,
) -> impl Future<Output = Result<bool, BodyFault>> + 'a {
    let active = &exchange.in_flight.active;
    let budget = &active.client.server.budget;
    let body = &exchange.outbound.body;
    let in_kernel = costs::backlog(body.length(), RECEIVE_BUFFER);
    let mut cost = Cost { bytes: active.headers.cost + body.kept_bytes() + in_kernel, descriptors: 0 };
    if active.client.is_http2() {
        cost.bytes += costs::STREAM;
    } else {
        cost += costs::connection(active.client.tls);
    }
    async move {
        let _payer = active.account().override_payer(&budget.held);
        let mut buffering = Buffering::new(body, &budget.hold, &route.spec.key.namespace);
        Ok(buffering.reserve(cost) && buffering.read(route.has_models, is_enough).await? != Buffered::NoRoom)
    }
}

/// Answers a request for the list of models or for one of them, if its host has any.
pub(super) fn describe(exchange: &Exchange, routes: &Routes) -> Option<Result<Response<Payload>, Error>> {
    let outbound = &exchange.outbound;
    let rest =
        outbound.path().strip_prefix(MODELS_PATH).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
    if !matches!(outbound.request.method, Method::GET | Method::HEAD) {
        return None;
    }
    let target = RequestTarget::new(outbound.host(), outbound.path(), outbound);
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
    response.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(JSON));
    response
}

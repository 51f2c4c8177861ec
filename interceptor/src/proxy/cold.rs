//! What becomes of a request that no pod can take yet.

use std::sync::Arc;

use http::{Response, StatusCode};

use super::{
    Error, Exchange, Payload, Proxy, caller, canned,
    hold::{self, Cut, Held},
    waiting_page,
};
use crate::{
    backend::{Backend, Lease, Presence},
    routing::LiveRoute,
};

pub(super) enum Next {
    Forward(Lease),
    Answer(Box<Response<Payload>>),
    FallBack,
    MatchAgain,
}

/// `fallback` is set once the request has given up on the route's own backend.
pub(super) async fn without_a_pod(
    proxy: &Proxy,
    exchange: &mut Exchange,
    route: &LiveRoute,
    fallback: Option<&Arc<Backend>>,
) -> Result<Next, Error> {
    let (cold_start, wakes, presence) =
        (&route.spec.cold_start, &route.demand.wakes, route.backend.presence());
    let unready = matches!(presence, Presence::Absent | Presence::Starting);
    // Pods that have never taken a connection have not started, whatever they are listed as.
    if unready || presence == Presence::Refusing && !route.backend.view().has_connected() {
        wakes.begin(presence, || caller::describe(exchange));
    }
    if presence != Presence::Usable {
        route.demand.miss();
    }
    let answer = |response| Next::Answer(Box::new(response));
    let placeholder = |exchange: &Exchange| {
        let placeholder = cold_start.placeholder.as_deref()?;
        let path = exchange.outbound.path();
        Some(canned::respond(placeholder, path, &proxy.routes, StatusCode::SERVICE_UNAVAILABLE).map(answer))
    };

    let page = cold_start
        .waiting_page
        .as_deref()
        .filter(|_| fallback.is_none() && unready && waiting_page::is_wanted(&exchange.outbound));
    if page.is_some() {
        // A browser's wait is spread over many requests, so the time of the whole wake counts.
        let overdue = route.policy.hold_timeout.is_some_and(|limit| wakes.outlook().elapsed >= limit);
        if overdue && route.fallback.is_some() {
            return Ok(Next::FallBack);
        }
    } else if unready
        && !cold_start.placeholder_on_overflow
        && let Some(answered) = placeholder(exchange)
    {
        return answered;
    }

    let cut = match page {
        Some(page) => Cut::After(page.after),
        None if !unready && fallback.is_none() => Cut::WhenPodsGo,
        None => Cut::Never,
    };
    let held = hold::wait(proxy, exchange, route, fallback, cut).await?;
    if matches!(held, Held::Full) {
        route.telemetry.rejected();
        exchange.wait.turn_away();
    }
    match (held, page) {
        (Held::Released(lease), _) => Ok(Next::Forward(lease)),
        (Held::Outdated, _) => Ok(Next::MatchAgain),
        (Held::Expired(waited), _)
            if route.fallback.is_some() && route.policy.hold_timeout.is_some_and(|limit| waited >= limit) =>
        {
            Ok(Next::FallBack)
        }
        (_, Some(page)) => {
            let held = exchange.record.started.elapsed();
            Ok(answer(waiting_page::respond(
                page,
                &exchange.outbound,
                held,
                route.policy.hold_timeout,
                wakes.outlook(),
            )))
        }
        (Held::Expired(limit), None) => Err(Error::NoPodReady(limit)),
        (Held::Full, None) => {
            let overflow = cold_start.placeholder_on_overflow.then(|| placeholder(exchange)).flatten();
            overflow.unwrap_or_else(|| Err(Error::HoldFull(wakes.outlook())))
        }
    }
}

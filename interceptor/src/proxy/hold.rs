//! Holds a request until a pod can take it, within the route's and the process's limits.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::future::OptionFuture;
use http::Version;
use tokio::time::{Instant, sleep_until};

use super::{Error, Exchange, Proxy};
use crate::{
    backend::{Backend, Lease, Place, Presence},
    budget::{Cost, Pressure, Reservation, costs},
    limits::{CONNECT_PATIENCE, MAX_HEAD_BYTES, RECEIVE_BUFFER, STREAM_WINDOW},
    routing::LiveRoute,
    server::Client,
    telemetry::HoldOutcome,
    upstream::SendError,
};

/// An HTTP/1 client's hang-up shows only once its body has been read, so small ones are read ahead.
const MAX_READ_AHEAD: usize = 256 * 1024;
const MAX_READ_AHEAD_UNKNOWN_LENGTH: usize = 64 * 1024;
/// How often a request that is past its deadline checks that pods are still merely refusing.
const RECHECK: Duration = Duration::from_millis(250);

const MAX_CUT_HANDSHAKES: u8 = 8;

pub(super) enum Held {
    Released(Lease),
    /// No pod came within this time.
    Expired(Duration),
    Full,
    /// What the request gets has to be decided afresh.
    Outdated,
}

/// What ends a hold early.
#[derive(Clone, Copy)]
pub(super) enum Cut {
    /// A browser gets the waiting page after this long.
    After(Duration),
    /// Waiting for a listed pod then turns into a cold start.
    WhenPodsGo,
    Never,
}

/// A request's waiting so far. It may be held more than once.
#[derive(Default)]
pub(super) struct Wait {
    first_held: Option<(Place, Instant)>,
    cold: bool,
    found_no_room: bool,
    refused_since: Option<Instant>,
    last_refusal: Option<Box<SendError>>,
    cut_handshakes: u8,
}

impl Wait {
    /// Whether the request waited for a pod to come, not only for its turn.
    pub(super) fn was_cold(&self) -> bool {
        self.cold
    }

    pub(super) fn found_no_room(&self) -> bool {
        self.found_no_room
    }

    pub(super) fn turn_away(&mut self) {
        self.found_no_room = true;
    }

    /// Notes a failed attempt to connect. Fails when they have gone on for too long.
    pub(super) fn refused(&mut self, error: SendError) -> Result<(), Error> {
        self.last_refusal = Some(Box::new(error));
        self.patience(Instant::now()).map(drop)
    }

    /// Notes that a pod closed during the TLS handshake, and returns whether to try again. It may be
    /// going away, or may not speak TLS at all.
    pub(super) fn retry_handshake(&mut self) -> bool {
        self.cut_handshakes += 1;
        self.cut_handshakes < MAX_CUT_HANDSHAKES
    }

    /// When to give up on pods that take no connections.
    fn patience(&mut self, now: Instant) -> Result<Instant, Error> {
        let end = *self.refused_since.get_or_insert(now) + CONNECT_PATIENCE;
        if now < end { Ok(end) } else { Err(Error::Unreachable(self.last_refusal.take())) }
    }
}

/// Waits for the route's backend or, once that has expired, for its `fallback`.
pub(super) async fn wait(
    proxy: &Proxy,
    exchange: &mut Exchange,
    route: &LiveRoute,
    fallback: Option<&Arc<Backend>>,
    cut: Cut,
) -> Result<Held, Error> {
    let (cost, read_ahead) = cost(exchange);
    let Some(_seat) = route.demand.hold(route.policy.max_pending) else { return Ok(Held::Full) };
    let budget = &proxy.budget;
    if budget.held.pressure() >= Pressure::Exhausted {
        return Ok(Held::Full);
    }
    let Some(mut reservation) = budget.hold.reserve(&route.spec.key.namespace, cost) else {
        return Ok(Held::Full);
    };
    let _loan = exchange.record.arrival.account().lend_to(&budget.held);

    exchange.client().shrink();
    let shared_connection =
        (exchange.version == Version::HTTP_2).then(|| exchange.record.arrival.client.clone());
    let mut unpaid = shared_connection.map(|client| Box::pin(pay_for(client, &route.spec.key.namespace)));
    let client_key = exchange.client_key();
    let Exchange { wait, outbound, record, .. } = exchange;
    let backend = fallback.unwrap_or(&route.backend);
    let (place, since) = *wait.first_held.get_or_insert_with(|| (Place::next(), Instant::now()));
    if fallback.is_none() && backend.presence() != Presence::Usable {
        wait.cold = true;
        record.held(since);
    }
    let deadline = route.policy.hold_timeout.map(|limit| since + limit);
    let give_way = if let Cut::After(limit) = cut { Some(since + limit) } else { None };
    let mut turn = pin!(backend.wait(place, client_key));
    let mut is_reading = read_ahead > 0;
    // These two are boxed because few requests need them, and all would carry room for them.
    let mut rest_of_body: Option<Box<Reservation<'_>>> = None;
    let mut pods_gone = matches!(cut, Cut::WhenPodsGo).then(|| Box::pin(backend.pods_gone()));
    loop {
        let now = Instant::now();
        if give_way.is_some_and(|at| now >= at) {
            record.hold_ended(HoldOutcome::WaitingPage);
            return Ok(Held::Expired(now - since));
        }
        // A fallback is expected to be up, so its absence is a failure to connect.
        let next_check = if fallback.is_some() || backend.presence() == Presence::Refusing {
            // The pods are ready, so the readiness timeout does not apply unless they go.
            let give_up = wait.patience(now).inspect_err(|_| record.hold_ended(HoldOutcome::Timeout))?;
            deadline.map_or(give_up, |deadline| give_up.min(deadline.max(now + RECHECK)))
        } else if deadline.is_some_and(|deadline| now >= deadline) {
            record.hold_ended(HoldOutcome::Timeout);
            wait.refused_since = None;
            return Ok(Held::Expired(route.policy.hold_timeout.unwrap_or_default()));
        } else {
            wait.refused_since = None;
            let refusals_would_end = now + CONNECT_PATIENCE;
            deadline.map_or(refusals_would_end, |deadline| deadline.min(refusals_would_end))
        };
        tokio::select! {
            // A hang-up first, so that a request whose client has left is not forwarded.
            biased;
            read = outbound.body.read_ahead(read_ahead), if is_reading => {
                read?;
                // A body of unknown length has turned out to be large, and the kernel keeps what follows.
                is_reading = false;
                let buffer = Cost { bytes: RECEIVE_BUFFER, descriptors: 0 };
                rest_of_body = budget.hold.reserve(&route.spec.key.namespace, buffer).map(Box::new);
                if rest_of_body.is_none() {
                    return Ok(Held::Full);
                }
            }
            Some(()) = OptionFuture::from(rest_of_body.as_deref_mut().map(Reservation::revoked)) => return Ok(Held::Full),
            lease = &mut turn => return Ok(Held::Released(lease?)),
            () = reservation.revoked() => return Ok(Held::Full),
            Some(()) = OptionFuture::from(unpaid.as_mut()) => return Ok(Held::Full),
            () = route.replaced.cancelled() => return Ok(Held::Outdated),
            Some(()) = OptionFuture::from(pods_gone.as_mut()) => return Ok(Held::Outdated),
            () = proxy.lifecycle.out_of_time.cancelled() => return Err(Error::ShuttingDown),
            () = sleep_until(give_way.map_or(next_check, |at| at.min(next_check))) => {}
        }
    }
}

/// An HTTP/2 connection's held requests pay for its descriptor one after another. Returns when it is
/// this one's turn and there is no room.
async fn pay_for(client: Arc<Client>, namespace: &Arc<str>) {
    let _turn = client.payer.lock().await;
    let budget = &client.proxy.budget;
    if let Some(mut reservation) = budget.hold.reserve(namespace, Cost { bytes: 0, descriptors: 1 }) {
        let _loan = client.account.lend_to(&budget.held);
        reservation.revoked().await;
    }
}

/// What holding the request takes, and how much of its body to read meanwhile.
fn cost(exchange: &Exchange) -> (Cost, usize) {
    let http1 = exchange.version < Version::HTTP_2;
    let length = exchange.outbound.body.length().map(|length| length.try_into().unwrap_or(usize::MAX));
    // A body that is read ahead is kept once, and passes through a buffer that grows to suit it.
    let read = |length: usize| (length + length.min(MAX_HEAD_BYTES), length);
    let (body, read_ahead) = match length {
        // HTTP/2 shows a hang-up by itself, and buffers up to a window whether we read or not.
        _ if !http1 => (length.unwrap_or(usize::MAX).min(STREAM_WINDOW as usize), 0),
        Some(length @ ..=MAX_READ_AHEAD) => read(length),
        // The kernel keeps the start of a body that we do not read.
        Some(length) => (length.min(RECEIVE_BUFFER), 0),
        None => read(MAX_READ_AHEAD_UNKNOWN_LENGTH),
    };
    let tls = if http1 && exchange.client().tls { costs::TLS } else { 0 };
    let bytes = costs::CONNECTION.bytes + tls + exchange.record.arrival.head_cost + body;
    (Cost { bytes, descriptors: usize::from(http1) }, read_ahead)
}

//! Chooses the connections and streams that give way when the budget runs short. The largest share goes first.

use std::{
    cmp::Reverse,
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::time::Instant;

use super::Client;
use crate::budget::{Account, Budget, Cost, Pressure, Share, costs};

/// An account is stalled if it holds this many bytes, and has not changed for `STALL_TIME`.
const STALL_BYTES: usize = 128 * 1024;
const STALL_TIME: Duration = Duration::from_millis(500);

struct Candidate {
    account: Arc<Account>,
    /// Ending the connection or stream would free this much, which includes the connection to its pod.
    cost: Cost,
    is_stalled: bool,
}

impl Candidate {
    fn new(account: Arc<Account>, has_request: bool, now: Instant) -> Self {
        let mut cost = account.cost();
        let is_stalled = cost.bytes >= STALL_BYTES && account.unchanged_for(now) >= STALL_TIME;
        if has_request {
            cost += costs::CONNECTION;
        }
        Self { account, cost, is_stalled }
    }
}

pub(super) fn reclaim(budget: &Budget, clients: &[Arc<Client>], relayed: Vec<Arc<Account>>, now: Instant) {
    let mut by_share = HashMap::<_, (Arc<Share>, Vec<Candidate>)>::new();
    let relayed = relayed.into_iter().map(|account| Candidate::new(account, false, now));
    for candidate in clients.iter().flat_map(|client| candidates(client, now)).chain(relayed) {
        let share = candidate.account.share();
        if share.pressure() >= Pressure::Strained && !Arc::ptr_eq(&share, &budget.held) {
            by_share.entry(Arc::as_ptr(&share)).or_insert((share, Vec::new())).1.push(candidate);
        }
    }
    let mut shares = Vec::from_iter(by_share.into_values());
    let smallest_refused = budget.take_smallest_refused().map(Cost::amounts);
    for (resource, mut free) in budget.free().into_iter().enumerate() {
        shares.sort_by_cached_key(|(share, _)| Reverse(share.used().amounts()[resource]));
        for (share, candidates) in &mut shares {
            let mut used = share.used().amounts()[resource];
            // A share that keeps a much smaller one waiting has to come down to the size at which it is refused
            // itself.
            let crowds_another = smallest_refused.is_some_and(|other| other[resource] < used / 4 * 3);
            let limit = if crowds_another { Pressure::Full } else { Pressure::Overdrawn };
            candidates
                .sort_by_cached_key(|it| Reverse((it.account.is_revoked(), it.is_stalled, it.cost.bytes)));
            for candidate in candidates.iter() {
                let limit = if candidate.is_stalled { Pressure::Strained } else { limit };
                if !candidate.account.is_revoked() && !limit.is_reached(used, free) {
                    break;
                }
                candidate.account.revoke();
                used -= candidate.cost.amounts()[resource];
                free += candidate.cost.amounts()[resource];
            }
        }
    }
}

fn candidates(client: &Client, now: Instant) -> Vec<Candidate> {
    let streams = client.charges.streams();
    // A reset frees nothing while the client does not read, so the whole connection has to go.
    let waits_for_client =
        |stream: &&Arc<Account>| client.charges.is_blocked() || !stream.has_upload.load(Relaxed);
    if streams
        .iter()
        .filter(waits_for_client)
        .any(|stream| stream.is_revoked() && stream.unchanged_for(now) >= STALL_TIME)
    {
        client.account.revoke();
    }
    let share = client.account.share();
    let serves_others = streams.iter().any(|stream| !Arc::ptr_eq(&stream.share(), &share));
    let connection = Candidate::new(client.account.clone(), client.is_busy() && streams.is_empty(), now);
    // An HTTP/2 connection's own size says nothing about its streams, unless it cannot write.
    let is_stalled = connection.is_stalled && (streams.is_empty() || client.charges.is_blocked());
    let connection = (is_stalled || !serves_others && streams.len() <= 1)
        .then_some(Candidate { is_stalled, ..connection });
    streams.into_iter().map(|stream| Candidate::new(stream, true, now)).chain(connection).collect()
}

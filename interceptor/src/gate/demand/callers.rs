//! Finds out which other app a connection to an attached Service came from, so that scalers can learn chains.

use std::{net::IpAddr, time::Duration};

/// At most this many addresses of one route's callers are kept at a time.
pub(super) const MAX_PEERS: usize = 16;
/// A pod can call before its EndpointSlice lists it, so an unknown address is looked up again for this long.
const LOOKUP_TIME: Duration = Duration::from_secs(10);
/// A call is reported no sooner than this after it came, so that scalers have heard of the wake that it began.
const SETTLE_TIME: Duration = Duration::from_millis(500);
const LOOKUP_INTERVAL: Duration = Duration::from_secs(1);

/// These are the addresses that have not been matched to a route yet, each with the time when it was first seen.
#[derive(Default)]
pub(super) struct UnknownPeers {
    peers: Vec<(IpAddr, Duration)>,
    next_lookup: Duration,
}

impl UnknownPeers {
    pub(super) fn is_empty(&self) -> bool {
        self.peers.is_empty()
    }

    pub(super) fn extend(&mut self, peers: Vec<IpAddr>, now: Duration) {
        for peer in peers {
            if self.peers.len() < MAX_PEERS && self.peers.iter().all(|(known, _)| *known != peer) {
                self.peers.push((peer, now));
            }
        }
    }

    /// Returns the names that `find` gives, if it is time to ask it.
    pub(super) fn resolve(&mut self, now: Duration, find: impl Fn(IpAddr) -> Vec<String>) -> Vec<String> {
        if self.is_empty() || now < self.next_lookup {
            return Vec::new();
        }
        self.next_lookup = now + LOOKUP_INTERVAL;
        let mut names = Vec::new();
        self.peers.retain(|&(peer, since)| {
            if now - since < SETTLE_TIME {
                return true;
            }
            let found = find(peer);
            let is_unknown = found.is_empty();
            names.extend(found);
            is_unknown && now - since < LOOKUP_TIME
        });
        names
    }
}

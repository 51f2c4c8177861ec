//! Keeps each client on one pod, for Services with `sessionAffinity: ClientIP`.
//!
//! This is rendezvous hashing. Interceptors agree without sharing any state, and a pod that comes or goes
//! moves only its own share of the clients.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use siphasher::sip::SipHasher13;

use super::{Endpoint, Position};
use crate::net::Address;

/// The key is a hash of the client's address, so that a held caller keeps only eight bytes of that.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct AffinityKey(u64);

impl AffinityKey {
    pub(crate) fn of(client: IpAddr) -> Self {
        Self(hash(0, client))
    }

    /// Returns the client's endpoint among those that take connections.
    pub(super) fn choose<C>(self, endpoints: &[Arc<Endpoint<C>>]) -> Option<&Arc<Endpoint<C>>> {
        endpoints
            .iter()
            .filter(|endpoint| endpoint.is_up())
            .max_by_key(|endpoint| self.score(&endpoint.address))
    }

    /// The port is left out of the score, so that all ports of a Service lead a client to the same pod.
    fn score(self, address: &Address) -> u64 {
        match address {
            Address::Pod { address, .. } => hash(self.0, address.ip()),
            Address::Service { .. } | Address::External { .. } => 0,
        }
    }
}

/// Each pod that is up has a queue of its own, so that callers which wait for a full pod hold up no others.
pub(super) struct PodQueues<C>(Vec<(Arc<Endpoint<C>>, BTreeSet<Position>)>);

impl<C> PodQueues<C> {
    pub(super) fn new(
        endpoints: &[Arc<Endpoint<C>>],
        waiting: impl Iterator<Item = (Position, AffinityKey)>,
    ) -> Self {
        let up = endpoints.iter().filter(|endpoint| endpoint.is_up());
        let mut queues = Self(up.map(|endpoint| (endpoint.clone(), BTreeSet::new())).collect());
        waiting.for_each(|(position, key)| queues.join(position, key));
        queues
    }

    /// Returns whether the same endpoints are up as when the queues were formed.
    pub(super) fn are_for(&self, endpoints: &[Arc<Endpoint<C>>]) -> bool {
        let up = endpoints.iter().filter(|endpoint| endpoint.is_up());
        up.map(Arc::as_ptr).eq(self.0.iter().map(|(endpoint, _)| Arc::as_ptr(endpoint)))
    }

    pub(super) fn join(&mut self, position: Position, key: AffinityKey) {
        if let Some((_, queue)) = self.0.iter_mut().max_by_key(|(endpoint, _)| key.score(&endpoint.address)) {
            queue.insert(position);
        }
    }

    pub(super) fn leave(&mut self, position: Position) {
        self.0.iter_mut().any(|(_, queue)| queue.remove(&position));
    }

    /// Returns whether the client has a pod for which nobody is waiting.
    pub(super) fn is_empty_for(&self, key: AffinityKey) -> bool {
        let own = self.0.iter().max_by_key(|(endpoint, _)| key.score(&endpoint.address));
        own.is_some_and(|(_, queue)| queue.is_empty())
    }

    /// Reserves room for the earliest caller whose pod has some.
    pub(super) fn reserve(&self, cap: usize) -> Option<(Position, &Arc<Endpoint<C>>)> {
        let mut heads =
            Vec::from_iter(self.0.iter().filter_map(|(endpoint, queue)| Some((*queue.first()?, endpoint))));
        heads.sort_unstable_by_key(|(position, _)| *position);
        heads.into_iter().find(|(_, endpoint)| endpoint.reserve(cap))
    }
}

/// The standard library's hasher may change between versions, which would move clients during an upgrade.
fn hash(key: u64, ip: IpAddr) -> u64 {
    let ip = match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    };
    SipHasher13::new_with_keys(key, 0).hash(&ip.octets())
}

//! Keeps each client on one pod, for Services with `sessionAffinity: ClientIP`.
//!
//! This is rendezvous hashing. Interceptors agree without sharing any state, and a pod that comes or goes
//! moves only its own share of the clients.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use siphasher::sip::SipHasher13;

use super::{Address, Place, Pod};

/// A client's address, hashed so that a held request keeps only eight bytes of it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ClientKey(u64);

impl ClientKey {
    pub(crate) fn of(client: IpAddr) -> Self {
        Self(hash(0, client))
    }

    /// Returns the client's pod among those that take connections.
    pub(super) fn choose(self, pods: &[Arc<Pod>]) -> Option<&Arc<Pod>> {
        pods.iter().filter(|pod| pod.is_up()).max_by_key(|pod| self.score(pod))
    }

    /// The port is left out, so that all ports of a Service lead a client to the same pod.
    fn score(self, pod: &Pod) -> u64 {
        match pod.address {
            Address::Pod { address, .. } => hash(self.0, address.ip()),
            Address::Service { .. } | Address::External { .. } => 0,
        }
    }
}

/// The held requests of each pod that is up, so that those which wait for a full pod hold up no others.
pub(super) struct Lines(Vec<(Arc<Pod>, BTreeSet<Place>)>);

impl Lines {
    pub(super) fn new(pods: &[Arc<Pod>], waiting: impl Iterator<Item = (Place, ClientKey)>) -> Self {
        let up = pods.iter().filter(|pod| pod.is_up());
        let mut lines = Self(up.map(|pod| (pod.clone(), BTreeSet::new())).collect());
        waiting.for_each(|(place, client)| lines.join(place, client));
        lines
    }

    /// Whether the same pods are up as when the lines were formed.
    pub(super) fn are_for(&self, pods: &[Arc<Pod>]) -> bool {
        let up = pods.iter().filter(|pod| pod.is_up());
        up.map(Arc::as_ptr).eq(self.0.iter().map(|(pod, _)| Arc::as_ptr(pod)))
    }

    pub(super) fn join(&mut self, place: Place, client: ClientKey) {
        if let Some((_, line)) = self.0.iter_mut().max_by_key(|(pod, _)| client.score(pod)) {
            line.insert(place);
        }
    }

    pub(super) fn leave(&mut self, place: Place) {
        self.0.iter_mut().any(|(_, line)| line.remove(&place));
    }

    pub(super) fn is_anyone_waiting_with(&self, client: ClientKey) -> bool {
        self.0.iter().max_by_key(|(pod, _)| client.score(pod)).is_none_or(|(_, line)| !line.is_empty())
    }

    /// Reserves room for the earliest request whose pod has some.
    pub(super) fn reserve(&self, cap: usize) -> Option<(Place, &Arc<Pod>)> {
        let mut heads = Vec::from_iter(self.0.iter().filter_map(|(pod, line)| Some((*line.first()?, pod))));
        heads.sort_unstable_by_key(|(place, _)| *place);
        heads.into_iter().find(|(_, pod)| pod.reserve(cap))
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

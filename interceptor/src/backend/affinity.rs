//! Keeps each client on one pod, for Services with `sessionAffinity: ClientIP`.
//!
//! This is rendezvous hashing. Interceptors agree without sharing any state, and a pod that comes or goes
//! moves only its own share of the clients.

use std::{net::IpAddr, sync::Arc};

use siphasher::sip::SipHasher13;

use super::{Address, Pod};

/// A client's address, hashed so that a held request keeps only eight bytes of it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ClientKey(u64);

impl ClientKey {
    pub(crate) fn of(client: IpAddr) -> Self {
        Self(hash(0, client))
    }

    /// Returns the client's pod among those that take connections.
    pub(super) fn choose(self, pods: &[Arc<Pod>]) -> Option<&Arc<Pod>> {
        // The port is left out, so that all ports of a Service lead a client to the same pod.
        let score = |pod: &&Arc<Pod>| match pod.address {
            Address::Pod { address, .. } => hash(self.0, address.ip()),
            Address::Service { .. } | Address::External { .. } => 0,
        };
        pods.iter().filter(|pod| pod.is_up()).max_by_key(score)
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

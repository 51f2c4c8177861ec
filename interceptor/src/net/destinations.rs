//! Where a tenant may lead the interceptor.
//!
//! Kubernetes treats writing EndpointSlices as a privilege, so their addresses are trusted, apart from the
//! forbidden ones. Anyone can write an ExternalName, so one reaches only public addresses and its own namespace.

use std::{net::SocketAddr, sync::Arc};

use rouse_platform::{
    destination::{is_public, is_special},
    net::is_own_address,
};

use super::AddressOwners;
use crate::config::Config;

pub(super) struct Destinations {
    pub(super) config: Arc<Config>,
    pub(super) owners: Arc<AddressOwners>,
}

impl Destinations {
    pub(super) fn allows_pod(&self, address: SocketAddr) -> bool {
        let upstream = &self.config.upstream;
        // No API server accepts loopback in a slice, but the stand-in that a release is trained against has to list
        // it.
        let is_listed_loopback = address.ip().is_loopback()
            && !self.config.ports.contains(address.port())
            && upstream.allowed_destinations.iter().any(|entry| entry.contains(address.ip()));
        upstream.is_local || is_listed_loopback || !self.is_forbidden(address)
    }

    pub(super) fn allows_external(&self, namespace: &str, host: &str, address: SocketAddr) -> bool {
        let upstream = &self.config.upstream;
        let ip = address.ip().to_canonical();
        let is_listed =
            upstream.allowed_destinations.iter().any(|entry| entry.names(host) || entry.contains(ip));
        // Pods and Services can have public addresses too, which are still another namespace's.
        let is_open = || self.owners.is_owned_by(ip, namespace).unwrap_or_else(|| is_public(ip));
        !self.is_forbidden(address) && (upstream.is_local || is_listed || is_open())
    }

    fn is_forbidden(&self, address: SocketAddr) -> bool {
        let ip = address.ip().to_canonical();
        is_special(ip) || self.config.ports.contains(address.port()) && is_own_address(ip)
    }
}

//! Where a tenant may lead the interceptor.
//!
//! Kubernetes treats writing EndpointSlices as a privilege, so their addresses are trusted, apart from the
//! forbidden ones. Anyone can write an ExternalName, so one reaches only public addresses and its own namespace.

use std::{
    net::{IpAddr, SocketAddr, UdpSocket},
    sync::Arc,
};

use rouse_platform::destination::{Destination, is_public, is_special};

use super::AddressOwners;
use crate::config::{Config, Ports};

pub(super) struct Destinations {
    own_ports: Ports,
    allowed: Vec<Destination>,
    owners: Arc<AddressOwners>,
    is_local: bool,
}

impl Destinations {
    pub(super) fn new(config: &Config, owners: Arc<AddressOwners>) -> Self {
        Self {
            own_ports: config.ports.clone(),
            allowed: config.upstream.allowed_destinations.clone(),
            owners,
            is_local: config.upstream.is_local,
        }
    }

    pub(super) fn allows_pod(&self, address: SocketAddr) -> bool {
        // No API server accepts loopback in a slice, but the stand-in that a release is trained against has to list
        // it.
        let is_listed_loopback = address.ip().is_loopback()
            && !self.own_ports.contains(address.port())
            && self.allowed.iter().any(|entry| entry.contains(address.ip()));
        self.is_local || is_listed_loopback || !self.is_forbidden(address)
    }

    pub(super) fn allows_external(&self, namespace: &str, host: &str, address: SocketAddr) -> bool {
        let ip = address.ip().to_canonical();
        let is_listed = self.allowed.iter().any(|entry| entry.names(host) || entry.contains(ip));
        // Pods and Services can have public addresses too, which are still another namespace's.
        let is_open = || self.owners.is_owned_by(ip, namespace).unwrap_or_else(|| is_public(ip));
        !self.is_forbidden(address) && (self.is_local || is_listed || is_open())
    }

    fn is_forbidden(&self, address: SocketAddr) -> bool {
        let ip = address.ip().to_canonical();
        is_special(ip) || self.own_ports.contains(address.port()) && is_ours(ip)
    }
}

/// Only our own addresses can be bound, and binding sends nothing.
fn is_ours(ip: IpAddr) -> bool {
    UdpSocket::bind((ip, 0)).is_ok()
}

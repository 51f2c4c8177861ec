//! What is known of a destination's endpoints at one moment.

use std::{net::IpAddr, sync::Arc};

use rouse_api::{
    ObjectKey,
    service::{AppProtocol, PortRef},
};
use tokio::time::Instant;

use super::Endpoint;

#[derive(Default)]
pub(crate) struct Snapshot<C> {
    pub(crate) ready: Box<[Arc<Endpoint<C>>]>,
    /// Each endpoint may have at most this many callers in flight.
    pub(crate) cap: usize,
    /// These pods are listed, and are not ready yet.
    pub(crate) starting: Box<[IpAddr]>,
    /// A starting pod last went, while none was ready, at this time.
    pub(crate) start_interrupted: Option<Instant>,
    /// The destination last went from no ready pod to some at this time.
    pub(crate) turned_ready: Option<Instant>,
    /// The Service asks for each client to be kept on one pod.
    pub(crate) has_affinity: bool,
    pub(crate) protocol: AppProtocol,
    pub(crate) problem: Option<Problem>,
}

/// A problem is a reason why no pod will do, however long a caller waits.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Problem {
    #[error("Service {0} does not exist or has no port {1}")]
    NoSuchPort(ObjectKey, PortRef),
    #[error("Service {0} is an ExternalName, and KEDA_HTTP_ALLOW_EXTERNAL_NAMES is false")]
    ExternalNamesOff(ObjectKey),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Availability {
    Ready,
    /// Pods are listed as ready, but none takes connections.
    Refusing,
    Starting,
    Absent,
}

impl Availability {
    /// Returns whether no pod is listed as ready.
    pub(crate) fn is_cold(self) -> bool {
        matches!(self, Self::Absent | Self::Starting)
    }
}

/// The part of a [`Snapshot`] by which the progress of a wake is judged.
#[derive(Clone, Copy)]
pub(crate) struct Status {
    pub(crate) availability: Availability,
    /// One of the ready pods has taken a connection at some time.
    pub(crate) has_connected: bool,
    pub(crate) start_interrupted: Option<Instant>,
    pub(crate) turned_ready: Option<Instant>,
}

impl<C> Snapshot<C> {
    pub(super) fn availability(&self) -> Availability {
        match &self.ready[..] {
            [] if self.starting.is_empty() => Availability::Absent,
            [] => Availability::Starting,
            ready if ready.iter().any(|endpoint| endpoint.is_up()) => Availability::Ready,
            _ => Availability::Refusing,
        }
    }
}

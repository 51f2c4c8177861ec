use std::{
    fmt,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use crate::upstream::{Lookup, Pool};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Address {
    Pod(SocketAddr),
    /// All of a Service's pods as one, where a mesh or kube-proxy is to choose.
    Service {
        host: Arc<str>,
        port: u16,
    },
    /// A name that a tenant chose, and that may lead anywhere.
    External {
        host: Arc<str>,
        port: u16,
    },
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pod(address) => address.fmt(f),
            Self::Service { host, port } | Self::External { host, port } => write!(f, "{host}:{port}"),
        }
    }
}

/// One place to send requests.
pub(crate) struct Pod {
    pub(crate) address: Address,
    pub(crate) pool: Pool,
    pub(crate) lookup: Lookup,
    load: AtomicUsize,
    /// Cleared when a connection fails, and set again when a probe gets through.
    up: AtomicBool,
}

impl Pod {
    pub(crate) fn new(address: Address) -> Self {
        Self {
            address,
            pool: Pool::default(),
            lookup: Lookup::default(),
            load: AtomicUsize::new(0),
            up: AtomicBool::new(true),
        }
    }

    pub(crate) fn is_up(&self) -> bool {
        self.up.load(SeqCst)
    }

    /// Returns whether that is a change.
    pub(crate) fn set_up(&self, up: bool) -> bool {
        self.up.swap(up, SeqCst) != up
    }

    pub(super) fn load(&self) -> usize {
        self.load.load(SeqCst)
    }

    fn reserve(&self, cap: usize) -> bool {
        self.is_up()
            && self.load.fetch_update(SeqCst, SeqCst, |load| (load < cap).then_some(load + 1)).is_ok()
    }

    pub(super) fn release(&self) {
        self.load.fetch_sub(1, SeqCst);
    }
}

/// Reserves room on the less loaded of two pods, or failing that on any that has some.
pub(super) fn choose(pods: &[Arc<Pod>], cap: usize) -> Option<&Arc<Pod>> {
    let start = match pods.len() {
        0 | 1 => 0,
        count => {
            let first = fastrand::usize(..count);
            let second = (first + fastrand::usize(1..count)) % count;
            let burden = |index: usize| (!pods[index].is_up(), pods[index].load());
            if burden(second) < burden(first) { second } else { first }
        }
    };
    pods[start..].iter().chain(&pods[..start]).find(|pod| pod.reserve(cap))
}

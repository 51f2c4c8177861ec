//! One port of an attached Service. The listener that a connection came through picks its route, and nothing is matched.

use std::{
    hash::{Hash, Hasher},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use arc_swap::{ArcSwap, ArcSwapOption};
use rouse_api::attach::AttachedPort;
use tokio_util::sync::CancellationToken;

use super::LiveRoute;

/// This lasts for as long as its listener does, through edits of the route and changes of protocol.
pub(crate) struct LivePort {
    /// This is the port's [`listener_id`](rouse_api::attach::listener_id).
    pub(crate) id: u64,
    pub(crate) spec: ArcSwap<AttachedPort>,
    /// This is `None` once the Service has been given back.
    pub(crate) route: ArcSwapOption<LiveRoute>,
    /// The Service leads to the interceptors alone. While it does not, clients are asked to connect anew.
    pub(crate) is_diverted: AtomicBool,
    pub(crate) is_open: AtomicBool,
    pub(crate) closed: CancellationToken,
}

impl LivePort {
    pub(crate) fn new(id: u64, spec: AttachedPort) -> Self {
        Self {
            id,
            spec: ArcSwap::from_pointee(spec),
            route: ArcSwapOption::empty(),
            is_diverted: AtomicBool::new(false),
            is_open: AtomicBool::new(false),
            closed: CancellationToken::new(),
        }
    }

    pub(crate) fn is_diverted(&self) -> bool {
        self.is_diverted.load(Relaxed)
    }
}

/// A port that is given up and taken again is another port, whose listener has to be opened anew.
impl PartialEq for LivePort {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for LivePort {}

impl Hash for LivePort {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

pub(crate) type LivePorts = Vec<Arc<LivePort>>;

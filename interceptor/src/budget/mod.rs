//! The memory and descriptors that traffic may take from the process, and how namespaces share them.
//!
//! Every connection and HTTP/2 stream has an [`Account`], to which its buffers are charged as they grow. An account
//! belongs to the [`Share`] of one namespace, and the size of a share beside what is still free decides its
//! [`Pressure`]. A reserve stays outside the budget, so probes and scalers are always served.

mod account;
mod chunk;
pub(crate) mod costs;
mod hold;
mod share;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

pub(crate) use account::{Account, Charge, PayerOverride};
pub(crate) use chunk::Chunk;
pub(crate) use hold::{Hold, Reservation};
use parking_lot::Mutex;
use rouse_platform::process;
use share::Total;
pub(crate) use share::{Pressure, Share};

/// These descriptors are kept back for listeners, watches, probes and scalers.
const RESERVED_DESCRIPTORS: usize = 64;
/// Each worker's runtime has this many descriptors of its own.
const DESCRIPTORS_PER_WORKER: usize = 4;
/// This much memory is kept back for the program itself, and an eighth of the limit for the allocator's slack
/// and for small shares.
const RESERVED_BYTES: usize = 24 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, derive_more::AddAssign, derive_more::SubAssign)]
pub(crate) struct Cost {
    pub(crate) bytes: usize,
    pub(crate) descriptors: usize,
}

pub(crate) struct Budget {
    total: Arc<Total>,
    namespaces: Mutex<HashMap<Arc<str>, Weak<Share>>>,
    /// This share pays for a connection until one of its requests has matched a route.
    pub(crate) unrouted: Arc<Share>,
    /// This share pays for HTTP/2 connections that serve several namespaces, so that none of those can have one
    /// closed.
    pub(crate) multiplexed: Arc<Share>,
    /// This share pays for held requests. They give way in the order of [`Hold`], which keeps this share to half of
    /// the process.
    pub(crate) held: Arc<Share>,
    pub(crate) hold: Hold,
    /// This charge pays for routes and other watched objects, which cannot give way.
    objects: Charge,
}

impl Budget {
    pub(crate) fn from_process_limits(hold_bytes: Option<usize>) -> Self {
        let descriptors = process::raise_descriptor_limit();
        let workers = std::thread::available_parallelism().map_or(1, usize::from);
        let reserved = (RESERVED_DESCRIPTORS + workers * DESCRIPTORS_PER_WORKER).min(descriptors / 2);
        let memory = process::memory_limit();
        let usable = descriptors - reserved;
        let bytes = (memory - memory / 8).saturating_sub(RESERVED_BYTES).max(memory / 4);
        let spare = Cost { bytes: bytes / 8, descriptors: usable / 16 };
        let limit = Cost { bytes, descriptors: usable - spare.descriptors };
        // Under a small limit the reserve is a larger part, and holding must still leave room for warm traffic.
        let hold_bytes = hold_bytes.unwrap_or((memory / 2).min(limit.bytes / 5 * 3));
        Self::new(limit, spare, Cost { bytes: hold_bytes, descriptors: usable / 2 })
    }

    fn new(limit: Cost, spare: Cost, hold: Cost) -> Self {
        let total = Arc::new(Total::new(limit, spare));
        let common_share = || Arc::new(Share::new(total.clone(), Arc::default()));
        Self {
            namespaces: Mutex::default(),
            unrouted: common_share(),
            multiplexed: common_share(),
            held: common_share(),
            hold: Hold::new(hold),
            objects: Account::open(common_share(), Cost::default()).charge(0),
            total,
        }
    }

    /// A share lives for as long as its namespace has a route or an account.
    pub(crate) fn share_of(&self, namespace: &Arc<str>) -> Arc<Share> {
        let mut namespaces = self.namespaces.lock();
        if let Some(share) = namespaces.get(namespace).and_then(Weak::upgrade) {
            return share;
        }
        if namespaces.len() == namespaces.capacity() {
            namespaces.retain(|_, share| share.strong_count() > 0);
        }
        let share = Arc::new(Share::new(self.total.clone(), namespace.clone()));
        namespaces.insert(namespace.clone(), Arc::downgrade(&share));
        share
    }

    /// Takes what the watched objects need away from traffic, which keeps at least half of the budget.
    pub(crate) fn set_object_bytes(&self, bytes: usize) {
        self.objects.set(bytes.min(self.total.limit.bytes / 2));
    }

    /// Charges a listener's descriptor until the account is dropped.
    pub(crate) fn open_listener(&self) -> Arc<Account> {
        Account::open(self.objects.account().share(), Cost { bytes: 0, descriptors: 1 })
    }

    /// Idle connections to pods take a second to give way, so they must never be enough to fill a share.
    pub(crate) fn max_idle_connections(&self) -> usize {
        (self.total.limit.descriptors / 16).min(self.total.limit.bytes / 8 / costs::CONNECTION.bytes)
    }

    /// Returns the fractions of the memory and of the descriptors that are in use.
    pub(crate) fn usage(&self) -> [f64; 2] {
        let used = self.total.used();
        let limit = self.total.limit;
        [used.bytes as f64 / limit.bytes as f64, used.descriptors as f64 / limit.descriptors as f64]
    }

    /// Returns whether so much is in use that some share may be under pressure.
    pub(crate) fn is_scarce(&self) -> bool {
        self.usage().iter().any(|fraction| *fraction > 0.75)
    }

    /// Returns whether so little memory is in use that idle connections may keep large buffers for a moment.
    pub(crate) fn is_plentiful(&self) -> bool {
        self.total.used().bytes < self.total.limit.bytes / 8
    }

    /// Returns the memory and the descriptors that are left. Each is negative while more is in use than the limit.
    pub(crate) fn free(&self) -> [isize; 2] {
        self.total.free()
    }

    /// Returns when a share has come under pressure.
    pub(crate) async fn pressed(&self) {
        self.total.pressed.notified().await;
    }

    /// Returns the size of the smallest namespace that was refused since the last call.
    pub(crate) fn take_smallest_refused(&self) -> Option<Cost> {
        let shares: Vec<_> = self.namespaces.lock().values().filter_map(Weak::upgrade).collect();
        let refused = shares.iter().filter(|share| share.take_refusal()).map(|share| share.used());
        refused.reduce(|one, other| Cost {
            bytes: one.bytes.min(other.bytes),
            descriptors: one.descriptors.min(other.descriptors),
        })
    }
}

impl Cost {
    /// Returns the memory and then the descriptors, for code that treats both alike.
    pub(crate) fn amounts(self) -> [isize; 2] {
        [self.bytes, self.descriptors].map(|amount| amount.try_into().unwrap_or(isize::MAX))
    }
}

#[cfg(test)]
mod tests;

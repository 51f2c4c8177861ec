//! Interim responses on their way from a request to the server that polls it.
//!
//! One queue serves a whole connection, so that the many requests which have none pay nothing for it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use parking_lot::Mutex;
use rouse_message::Response;

use crate::budget::{Account, Charge};

/// A request's interim responses are dropped while those that wait cost this much. They are only advice.
const MAX_WAITING_BYTES: usize = 32 * 1024;
/// An interim response takes this much besides its headers.
const OVERHEAD: usize = 512;

#[derive(Default)]
pub(super) struct Interims {
    /// Each has the number of its request.
    waiting: Mutex<Vec<(usize, Interim)>>,
    has_any: AtomicBool,
}

pub(super) struct Interim {
    pub(super) response: Response<()>,
    pub(super) charge: Charge,
}

impl Interims {
    pub(super) fn push(&self, request: usize, response: Response<()>, cost: usize, account: &Arc<Account>) {
        let mut waiting = self.waiting.lock();
        let own = waiting.iter().filter(|(number, _)| *number == request);
        if own.map(|(_, interim)| interim.charge.bytes()).sum::<usize>() < MAX_WAITING_BYTES {
            waiting.push((request, Interim { response, charge: account.charge(OVERHEAD + cost) }));
            self.has_any.store(true, Relaxed);
        }
    }

    pub(super) fn take(&self, request: usize) -> Vec<Interim> {
        if !self.has_any.load(Relaxed) {
            return Vec::new();
        }
        let mut waiting = self.waiting.lock();
        let taken = waiting.extract_if(.., |(number, _)| *number == request).map(|(_, it)| it).collect();
        self.has_any.store(!waiting.is_empty(), Relaxed);
        taken
    }
}

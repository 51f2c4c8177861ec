//! An account sums what one connection or HTTP/2 stream takes, and is what gets revoked when the budget runs short.

use std::{
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicUsize,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    task::{Context, Poll},
    time::Duration,
};

use futures::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Cost, Pressure, Share};

/// A share is charged in steps of this size, so that a small request touches no counter that workers share. The
/// fixed costs leave room for the remainder.
const STEP: usize = 4 * 1024;

fn in_steps(cost: Cost) -> Cost {
    Cost { bytes: cost.bytes / STEP * STEP, ..cost }
}

pub(crate) struct Account {
    state: Mutex<State>,
    revoked: AtomicBool,
    /// The account has paid for a request's body, which a pod that does not read can keep alive.
    pub(crate) has_upload: AtomicBool,
    /// The account pays for a tunnel's connection to a pod, where only a reset shows that the client was cut off.
    pub(crate) is_tunnel: AtomicBool,
    /// This wakes the task that owns the connection or stream.
    pub(crate) waker: AtomicWaker,
}

struct State {
    share: Arc<Share>,
    /// This share pays in place of `share` while the account's request is held.
    override_share: Option<Arc<Share>>,
    exact: Cost,
    /// The payer has been charged this much, which is `exact` rounded down to a step.
    paid: Cost,
    /// The cost was first seen as it is now at this time.
    unchanged_since: Option<Instant>,
}

impl State {
    fn payer(&self) -> &Arc<Share> {
        self.override_share.as_ref().unwrap_or(&self.share)
    }

    fn change_payer(&mut self, edit: impl FnOnce(&mut Self)) {
        self.payer().change(self.paid, Cost::default());
        edit(self);
        self.payer().change(Cost::default(), self.paid);
    }
}

impl Account {
    /// Opening never fails. Ask [`Share::admits`] first for work that can be refused.
    pub(crate) fn open(share: Arc<Share>, cost: Cost) -> Arc<Self> {
        let paid = in_steps(cost);
        let state = State { share, override_share: None, exact: cost, paid, unchanged_since: None };
        state.share.change(Cost::default(), state.paid);
        Arc::new(Self {
            state: Mutex::new(state),
            revoked: AtomicBool::new(false),
            has_upload: AtomicBool::new(false),
            is_tunnel: AtomicBool::new(false),
            waker: AtomicWaker::new(),
        })
    }

    pub(crate) fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        self.change(0, bytes);
        Charge { account: self.clone(), bytes: AtomicUsize::new(bytes) }
    }

    fn change(&self, before: usize, after: usize) {
        if before == after {
            return;
        }
        let mut state = self.state.lock();
        state.exact.bytes = state.exact.bytes + after - before;
        let due = in_steps(state.exact);
        // A revoked account reads no more, so charging it for what might pile up would only crowd out others.
        let is_revoked = self.is_revoked();
        if !is_revoked {
            state.unchanged_since = None;
        }
        if due == state.paid || is_revoked && due.bytes > state.paid.bytes {
            return;
        }
        state.payer().change(state.paid, due);
        if after > before && state.payer().must_end(due.bytes) && state.override_share.is_none() {
            state.payer().change(due, state.paid);
            drop(state);
            return self.revoke();
        }
        state.paid = due;
    }

    /// Returns the share that pays at this moment.
    pub(crate) fn share(&self) -> Arc<Share> {
        self.state.lock().payer().clone()
    }

    pub(crate) fn cost(&self) -> Cost {
        self.state.lock().paid
    }

    pub(crate) fn is_strained(&self) -> bool {
        self.state.lock().payer().pressure() >= Pressure::Strained
    }

    /// Returns the share that had the account until now, if that was another.
    pub(crate) fn move_to(&self, share: &Arc<Share>) -> Option<Arc<Share>> {
        let mut state = self.state.lock();
        if Arc::ptr_eq(&state.share, share) {
            return None;
        }
        if state.override_share.is_none() {
            share.take_over(state.paid, &state.share);
        }
        Some(std::mem::replace(&mut state.share, share.clone()))
    }

    /// Has `share` pay until the guard drops.
    pub(crate) fn override_payer(self: &Arc<Self>, share: &Arc<Share>) -> PayerOverride {
        self.state.lock().change_payer(|state| state.override_share = Some(share.clone()));
        PayerOverride(self.clone())
    }

    /// Returns how long the cost has stayed the same, counted from the first call that saw it.
    pub(crate) fn unchanged_for(&self, now: Instant) -> Duration {
        now.saturating_duration_since(*self.state.lock().unchanged_since.get_or_insert(now))
    }

    /// Tells the owner to end the connection or stream at once.
    pub(crate) fn revoke(&self) {
        if !self.revoked.swap(true, Release) {
            let mut state = self.state.lock();
            state.unchanged_since = None;
            state.payer().count_revocation();
            drop(state);
            self.waker.wake();
        }
    }

    pub(crate) fn is_revoked(&self) -> bool {
        self.revoked.load(Acquire)
    }

    pub(crate) fn poll_revoked(&self, cx: &Context<'_>) -> Poll<()> {
        self.waker.register(cx.waker());
        if self.is_revoked() { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let state = self.state.get_mut();
        state.payer().change(state.paid, Cost::default());
    }
}

pub(crate) struct PayerOverride(Arc<Account>);

impl Drop for PayerOverride {
    fn drop(&mut self) {
        self.0.state.lock().change_payer(|state| state.override_share = None);
    }
}

/// A charge adds some bytes to an account, and refunds them on drop.
pub(crate) struct Charge {
    account: Arc<Account>,
    bytes: AtomicUsize,
}

impl Charge {
    pub(crate) fn account(&self) -> &Arc<Account> {
        &self.account
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub(crate) fn set(&self, bytes: usize) {
        if bytes != self.bytes() {
            self.account.change(self.bytes.swap(bytes, Relaxed), bytes);
        }
    }

    /// Raises the charge and never lowers it, for a buffer that keeps the largest size that it has had.
    pub(crate) fn raise_to(&self, bytes: usize) {
        if bytes > self.bytes() {
            self.set(bytes);
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.change(*self.bytes.get_mut(), 0);
    }
}

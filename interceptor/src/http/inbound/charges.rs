//! What one client connection is charged, apart from its bodies.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use parking_lot::Mutex;

use crate::{
    budget::{Account, Budget, Charge, Cost, Share, costs},
    limits::{MAX_HEAD_BYTES, MAX_STREAMS},
    net::Tcp,
};

/// A connection's fixed cost includes an HTTP/1 head of this cost.
const SMALL_HEAD: usize = 4 * 1024;

pub(super) struct Charges {
    /// These are the accounts of HTTP/2 streams, oldest first. Those that have ended are dropped now and then.
    streams: Mutex<Vec<Weak<Account>>>,
    /// This pays for the current head in HTTP/1, and in HTTP/2 for the tables and stream slots that h2 keeps.
    pub(super) retained: Charge,
    /// This pays for an HTTP/2 head that has arrived in part.
    partial_head: Charge,
    /// This pays for `queued_heads` while the socket is full.
    unwritten_heads: Charge,
    /// This is the cost of the HTTP/2 response heads that have been handed to h2 since it last flushed.
    queued_heads: AtomicUsize,
    is_blocked: AtomicBool,
    /// This pays for what the kernel has yet to send, which can be the whole of a response that has ended.
    unsent: Charge,
    may_have_unsent: AtomicBool,
    is_unsent_check_due: AtomicBool,
    serves_several_namespaces: AtomicBool,
}

impl Charges {
    pub(super) fn new(account: &Arc<Account>) -> Self {
        Self {
            streams: Mutex::default(),
            retained: account.charge(0),
            partial_head: account.charge(0),
            unwritten_heads: account.charge(0),
            queued_heads: AtomicUsize::new(0),
            is_blocked: AtomicBool::new(false),
            unsent: account.charge(0),
            may_have_unsent: AtomicBool::new(false),
            is_unsent_check_due: AtomicBool::new(false),
            serves_several_namespaces: AtomicBool::new(false),
        }
    }

    pub(super) fn set_http1_head(&self, cost: usize) {
        self.retained.set(cost.saturating_sub(SMALL_HEAD));
    }

    /// No namespace pays for a stream until it has matched a route, since its connection may serve many.
    pub(super) fn open_stream(&self, budget: &Budget, head_cost: usize) -> Arc<Account> {
        self.partial_head.set(0);
        let account = Account::open(budget.unrouted.clone(), Cost { bytes: head_cost, descriptors: 0 });
        let mut streams = self.streams.lock();
        if streams.len() == streams.capacity() {
            streams.retain(|stream| stream.strong_count() > 0);
            let live = streams.len();
            streams.reserve(live);
            // Streams that have ended count too while their responses are not read.
            self.retained
                .raise_to(costs::HTTP2 + streams.capacity().min(MAX_STREAMS as usize) * costs::STREAM_SLOT);
        }
        streams.push(Arc::downgrade(&account));
        account
    }

    pub(super) fn streams(&self) -> Vec<Arc<Account>> {
        self.streams.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// The namespace of its streams pays for an HTTP/2 connection, until that has served a second namespace.
    pub(super) fn note_stream_of(&self, share: &Arc<Share>, budget: &Budget) {
        let connection = self.retained.account();
        if !self.serves_several_namespaces.load(Relaxed)
            && connection.move_to(share).is_some_and(|before| !Arc::ptr_eq(&before, &budget.unrouted))
        {
            self.serves_several_namespaces.store(true, Relaxed);
            connection.move_to(&budget.multiplexed);
        }
    }

    /// h2 does not say which frames it has read, so all bytes since the last request count, up to a head's limit.
    pub(super) fn note_frames(&self, length: usize) {
        self.partial_head.set((self.partial_head.bytes() + length).min(MAX_HEAD_BYTES));
    }

    pub(super) fn queue_head(&self, cost: usize) {
        self.queued_heads.fetch_add(cost, Relaxed);
    }

    /// Notes whether the socket is full, in which case h2 keeps the heads that it is given.
    pub(super) fn set_blocked(&self, is_blocked: bool) {
        self.is_blocked.store(is_blocked, Relaxed);
        self.unwritten_heads.set(if is_blocked { self.queued_heads.load(Relaxed) } else { 0 });
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.is_blocked.load(Relaxed)
    }

    /// Has the connection's task ask the kernel what it has yet to send, so that no request has to.
    pub(super) fn request_unsent_check(&self) {
        if self.may_have_unsent.load(Relaxed) {
            self.is_unsent_check_due.store(true, Relaxed);
            self.unsent.account().waker.wake();
        }
    }

    pub(super) fn update_unsent(&self, tcp: &mut Tcp) {
        if self.is_unsent_check_due.load(Relaxed) {
            self.is_unsent_check_due.store(false, Relaxed);
            self.set_unsent(tcp.has_unsent());
        }
        self.may_have_unsent.store(tcp.may_have_unsent(), Relaxed);
    }

    pub(super) fn set_unsent(&self, has_unsent: bool) {
        // A download that is piling up pays for a full socket already.
        let is_paid = || self.unsent.account().cost().bytes >= costs::IN_TRANSIT;
        self.unsent.set(if has_unsent && !is_paid() { costs::UNSENT } else { 0 });
    }

    pub(super) fn note_flush(&self) {
        self.queued_heads.store(0, Relaxed);
    }
}

//! The right to have one caller in flight to an endpoint, and what its holder can report about that endpoint.

use std::{sync::Arc, time::Duration};

use rouse_api::service::AppProtocol;
use tokio::time::{Instant, sleep};

use super::{ConnectionPool, Endpoint, EndpointSet};
use crate::net::Dialer;

const PROBE_INTERVAL: Duration = Duration::from_millis(20);
/// An ejected endpoint is probed only this often while no caller is waiting.
const IDLE_PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// Dropping a permit frees its room on the endpoint for the next caller in the queue.
pub(crate) struct Permit<C: ConnectionPool> {
    pub(crate) set: Arc<EndpointSet<C>>,
    pub(crate) endpoint: Arc<Endpoint<C>>,
    pub(crate) protocol: AppProtocol,
    /// This is the queue's generation, from when the caller leaves the queue until the endpoint answers it.
    pub(super) generation: Option<u64>,
}

impl<C: ConnectionPool> Permit<C> {
    /// Room on the endpoint must have been reserved already.
    pub(super) fn new(set: &Arc<EndpointSet<C>>, endpoint: &Arc<Endpoint<C>>, protocol: AppProtocol) -> Self {
        Self { set: set.clone(), endpoint: endpoint.clone(), protocol, generation: None }
    }

    /// Returns a second permit for the same caller, which keeps its room taken after this one is dropped.
    pub(crate) fn duplicate(&self) -> Self {
        self.endpoint.reserve_past_cap();
        Self::new(&self.set, &self.endpoint, self.protocol)
    }

    /// Changes to another of the set's endpoints, and returns whether that is listed and has room.
    pub(crate) fn move_to(&mut self, endpoint: &Arc<Endpoint<C>>) -> bool {
        if Arc::ptr_eq(&self.endpoint, endpoint) {
            return true;
        }
        let snapshot = self.set.snapshot();
        let is_listed = snapshot.ready.iter().any(|listed| Arc::ptr_eq(listed, endpoint));
        let has_moved = is_listed && endpoint.reserve(snapshot.cap);
        if has_moved {
            std::mem::replace(&mut self.endpoint, endpoint.clone()).release();
            self.set.capped.release();
        }
        has_moved
    }

    /// Tells the queue that the endpoint has begun to answer, which lets slow start release another caller.
    pub(crate) fn answered(&mut self) {
        if let Some(generation) = self.generation.take() {
            self.set.lock_queue().settle(generation, true);
            self.set.release_queued();
        }
    }

    /// Keeps callers away from the endpoint until it takes connections. One task probes it, however many wait.
    pub(crate) fn eject(&self, dialer: &Arc<Dialer>, tls: bool) {
        if !self.endpoint.set_up(false) {
            return;
        }
        let dialer = dialer.clone();
        let endpoint = Arc::downgrade(&self.endpoint);
        let set = Arc::downgrade(&self.set);
        tokio::spawn(async move {
            let mut last_attempt = Instant::now();
            loop {
                sleep(PROBE_INTERVAL).await;
                // The probe ends once the pod has left its EndpointSlice and its callers have finished.
                let (Some(endpoint), Some(set)) = (endpoint.upgrade(), set.upgrade()) else { return };
                if !set.has_queue() && last_attempt.elapsed() < IDLE_PROBE_INTERVAL {
                    continue;
                }
                last_attempt = Instant::now();
                // An error that waiting cannot mend is left for the callers to report.
                let dialled = dialer.dial(&endpoint.address, &endpoint.dial_cache, tls).await;
                if !dialled.is_err_and(|error| error.is_transient()) {
                    endpoint.set_up(true);
                    return set.release_queued();
                }
            }
        });
    }
}

impl<C: ConnectionPool> Drop for Permit<C> {
    fn drop(&mut self) {
        self.endpoint.release();
        if let Some(generation) = self.generation {
            self.set.lock_queue().settle(generation, false);
        }
        if self.set.has_queue() {
            self.set.release_queued();
        }
        self.set.capped.release();
    }
}

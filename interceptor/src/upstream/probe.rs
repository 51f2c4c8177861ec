//! Keeps requests away from a pod that takes no connections, until it does.
//!
//! One task per pod does the retrying, however many requests are waiting.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::{Connector, Transport};
use crate::backend::Lease;

const INTERVAL: Duration = Duration::from_millis(20);
/// While no request is waiting.
const RELAXED_INTERVAL: Duration = Duration::from_secs(1);

pub(super) fn avoid_until_it_answers(connector: &Arc<Connector>, lease: &Lease, transport: Transport) {
    if !lease.pod.set_up(false) {
        return;
    }
    let (connector, pod, backend) =
        (connector.clone(), Arc::downgrade(&lease.pod), Arc::downgrade(&lease.backend));
    tokio::spawn(async move {
        let mut last_attempt = Instant::now();
        loop {
            sleep(INTERVAL).await;
            // Both go once the pod has left the EndpointSlice and its requests have ended.
            let (Some(pod), Some(backend)) = (pod.upgrade(), backend.upgrade()) else { return };
            if !backend.has_queue() && last_attempt.elapsed() < RELAXED_INTERVAL {
                continue;
            }
            last_attempt = Instant::now();
            // An error that waiting cannot mend is for the requests to report.
            if !connector.dial(&pod, transport).await.is_err_and(|error| error.is_transient()) {
                pod.set_up(true);
                return backend.release_queued();
            }
        }
    });
}

//! Cached name resolution. The system's resolver runs on the blocking pool, never on a request thread.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

const TIME_TO_LIVE: Duration = Duration::from_secs(5);
/// A failure is cached only briefly, so that a new Service is found soon.
const TIME_TO_LIVE_AFTER_FAILURE: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(10);

type Answer = Result<Arc<[SocketAddr]>, Arc<io::Error>>;

/// A lookup caches the addresses of one name. Callers that arrive during a lookup share its answer.
#[derive(Default)]
pub(super) struct Lookup(Mutex<Option<(Answer, Instant)>>);

impl Lookup {
    pub(super) async fn resolve(&self, host: &str, port: u16) -> Answer {
        let mut cached = self.0.lock().await;
        if let Some((answer, _)) = cached.as_ref().filter(|(_, expiry)| Instant::now() < *expiry) {
            return answer.clone();
        }
        let lookup = async { timeout(TIMEOUT, tokio::net::lookup_host((host, port))).await? };
        let (answer, time_to_live) = match lookup.await {
            Ok(addresses) => (Ok(addresses.collect()), TIME_TO_LIVE),
            // During a DNS outage the last addresses are better than none.
            Err(error) => {
                let stale = cached.take().and_then(|(answer, _)| answer.ok());
                (stale.ok_or_else(|| Arc::new(error)), TIME_TO_LIVE_AFTER_FAILURE)
            }
        };
        *cached = Some((answer.clone(), Instant::now() + time_to_live));
        answer
    }
}

//! Leader election on a Lease.
//!
//! Every write names the version that it read, so two replicas cannot both win. Expiry is measured
//! on the observer's own clock, so clocks need not agree.

use std::{convert::Infallible, time::Duration};

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout, timeout_at},
};

use crate::{config::Election, metrics::LEADER};

const STEP_DOWN_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Elector {
    leases: Api<Lease>,
    identity: String,
    election: Election,
    leading: watch::Sender<bool>,
    gauge: metrics::Gauge,
}

impl Elector {
    pub(crate) fn new(client: &Client, namespace: &str, election: &Election) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "rouse".to_owned());
        Self {
            leases: Api::namespaced(client.clone(), namespace),
            identity: format!("{host}_{:016x}", fastrand::u64(..)),
            election: election.clone(),
            leading: watch::Sender::new(false),
            gauge: LEADER.gauge(&[&election.lease]),
        }
    }

    pub(crate) fn leading(&self) -> watch::Receiver<bool> {
        self.leading.subscribe()
    }

    pub(crate) async fn run(&self) -> Infallible {
        let mut observed = None;
        // Counted from before the write, so that it ends before anyone else sees the Lease expire.
        let mut term_end: Option<Instant> = None;
        loop {
            let started = Instant::now();
            let new_term_end = started + self.election.renew_deadline;
            match timeout_at(term_end.unwrap_or(new_term_end), self.claim(&mut observed)).await {
                Ok(Ok(held)) => term_end = held.then_some(new_term_end),
                Ok(Err(error)) => {
                    tracing::warn!(cause = rouse_platform::describe(&error), "cannot claim the Lease")
                }
                Err(_) => tracing::warn!("no answer about the Lease in time"),
            }
            term_end.take_if(|end| *end <= Instant::now());
            self.set_leading(term_end.is_some());
            let next = started + self.election.retry_period;
            sleep_until(term_end.map_or(next, |end| end.min(next))).await;
        }
    }

    /// Takes or renews the Lease. `observed` is its last version, and when that was first seen.
    async fn claim(&self, observed: &mut Option<(Option<String>, Instant)>) -> kube::Result<bool> {
        let stored = self.leases.get_opt(&self.election.lease).await?;
        let mut lease = stored.clone().unwrap_or_default();
        let before = lease.spec.take().unwrap_or_default();
        observed.take_if(|(version, _)| *version != lease.metadata.resource_version);
        let (_, unchanged_since) =
            observed.get_or_insert((lease.metadata.resource_version.clone(), Instant::now()));

        let holder = before.holder_identity.unwrap_or_default();
        let ours = holder == self.identity;
        let duration = Duration::from_secs(before.lease_duration_seconds.unwrap_or(0).unsigned_abs().into());
        if !ours && !holder.is_empty() && unchanged_since.elapsed() < duration {
            return Ok(false);
        }
        let now = MicroTime(Timestamp::now());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(self.election.lease_duration.as_secs_f64().ceil() as i32),
            acquire_time: before.acquire_time.filter(|_| ours).or(Some(now.clone())),
            renew_time: Some(now),
            lease_transitions: Some(
                before.lease_transitions.map_or(0, |count| count.saturating_add((!ours).into())),
            ),
            ..LeaseSpec::default()
        });
        let written = if stored.is_some() {
            self.leases.replace(&self.election.lease, &PostParams::default(), &lease).await
        } else {
            lease.metadata = ObjectMeta { name: Some(self.election.lease.clone()), ..ObjectMeta::default() };
            self.leases.create(&PostParams::default(), &lease).await
        };
        match written {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
            written => written.map(|_| true),
        }
    }

    /// Gives up the Lease, so that the next leader need not wait for it to expire.
    pub(crate) async fn step_down(&self) {
        self.set_leading(false);
        let release = async {
            let Some(mut lease) = self.leases.get_opt(&self.election.lease).await? else { return Ok(()) };
            let spec = lease.spec.get_or_insert_default();
            if spec.holder_identity.take_if(|holder| *holder == self.identity).is_some() {
                self.leases.replace(&self.election.lease, &PostParams::default(), &lease).await?;
            }
            kube::Result::<()>::Ok(())
        };
        if !matches!(timeout(STEP_DOWN_TIMEOUT, release).await, Ok(Ok(()))) {
            tracing::warn!("cannot release the Lease; it will expire");
        }
    }

    fn set_leading(&self, leading: bool) {
        if self.leading.send_if_modified(|current| std::mem::replace(current, leading) != leading) {
            tracing::info!(identity = self.identity, leading, "leadership changed");
            self.gauge.set(u8::from(leading));
        }
    }
}

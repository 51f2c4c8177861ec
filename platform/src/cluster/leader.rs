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
use tokio_util::sync::CancellationToken;

use crate::telemetry::metrics::{Kind, Metric};

pub const LEADER: Metric = Metric {
    name: "leader_election_master_status",
    otel_name: Some("rouse.leader"),
    kind: Kind::Gauge,
    labels: &["name"],
    help: "1 while this replica holds the Lease.",
};

const STEP_DOWN_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Election {
    pub lease: String,
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

impl Election {
    /// Returns an election with the timing that Kubernetes' own controllers use.
    pub fn standard(lease: String) -> Self {
        let seconds = Duration::from_secs;
        Self { lease, lease_duration: seconds(15), renew_deadline: seconds(10), retry_period: seconds(2) }
    }
}

pub struct Elector {
    leases: Api<Lease>,
    identity: String,
    election: Election,
    leading: watch::Sender<bool>,
    gauge: metrics::Gauge,
}

impl Elector {
    pub fn new(client: &Client, namespace: &str, election: &Election) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "rouse".to_owned());
        Self {
            leases: Api::namespaced(client.clone(), namespace),
            identity: format!("{host}_{:016x}", fastrand::u64(..)),
            election: election.clone(),
            leading: watch::Sender::new(false),
            gauge: LEADER.gauge(&[&election.lease]),
        }
    }

    pub fn leading(&self) -> watch::Receiver<bool> {
        self.leading.subscribe()
    }

    /// Runs `work` while this replica leads, and drops it when the term ends. On `shutdown`, steps down and returns.
    pub async fn while_leading<F: Future<Output = Infallible>>(
        &self,
        shutdown: &CancellationToken,
        work: impl Fn() -> F,
    ) {
        let mut leading = self.leading();
        let terms = async {
            while leading.wait_for(|leading| *leading).await.is_ok() {
                tokio::select! {
                    _ = leading.wait_for(|leading| !leading) => {}
                    never = work() => match never {},
                }
            }
        };
        tokio::select! {
            never = self.run() => match never {},
            () = terms => {}
            () = shutdown.cancelled() => {}
        }
        self.step_down().await;
    }

    pub async fn run(&self) -> Infallible {
        let mut observed = None;
        let mut reported = None;
        // The term is counted from before the write, so that it ends before any other replica sees the Lease expire.
        let mut term_end: Option<Instant> = None;
        loop {
            let started = Instant::now();
            let new_term_end = started + self.election.renew_deadline;
            let deadline = term_end.unwrap_or(new_term_end);
            let failure = match timeout_at(deadline, self.claim(&mut observed)).await {
                Ok(Ok(held)) => {
                    term_end = held.then_some(new_term_end);
                    None
                }
                Ok(Err(error)) => Some(crate::describe(&error)),
                Err(_) => Some("no answer in time".to_owned()),
            };
            if let Some(cause) = failure.as_ref().filter(|_| failure != reported) {
                tracing::warn!(lease = self.election.lease, cause, "cannot claim the Lease");
            }
            reported = failure;
            term_end.take_if(|end| *end <= Instant::now());
            self.set_leading(term_end.is_some());
            let next = started + self.election.retry_period;
            sleep_until(term_end.map_or(next, |end| end.min(next))).await;
        }
    }

    /// Tries to take or renew the Lease. `observed` is the Lease's last version, and when that was first seen.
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
        let transitions = before.lease_transitions.map_or(0, |count| count.saturating_add((!ours).into()));
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(self.election.lease_duration.as_secs_f64().ceil() as i32),
            acquire_time: before.acquire_time.filter(|_| ours).or(Some(now.clone())),
            renew_time: Some(now),
            lease_transitions: Some(transitions),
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
    pub async fn step_down(&self) {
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

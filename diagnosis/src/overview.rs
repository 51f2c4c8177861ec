//! Summarizes a route's state, for both `rouse status` and the live page.

use std::{fmt, sync::Arc, time::Duration};

use ahash::AHashMap;
use jiff::Timestamp;
use rouse_api::{
    ObjectKey,
    crd::{Sleep, Wake},
    service::{Endpoint, Endpoints, PodState, Service, ServiceKind},
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum Phase {
    Awake,
    Waking,
    Asleep,
}

/// One route as `rouse status` shows it.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RouteState {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    pub kind: String,
    /// The name of the Service that the route attaches, if it has `attach`.
    pub attaches: Option<Arc<str>>,
    /// This is `None` for a route that is invalid or has been deleted.
    pub state: Option<Phase>,
    pub replicas: Pods,
    pub traffic: Option<Traffic>,
    pub last_wake: Option<Wake>,
    pub last_sleep: Option<Sleep>,
    pub awake_until: Option<Timestamp>,
    pub problem: Option<String>,
}

impl RouteState {
    pub fn key(&self) -> ObjectKey {
        ObjectKey { namespace: self.namespace.clone(), name: self.name.clone() }
    }
}

/// The facts about a route's traffic, which only a scaler knows.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Traffic {
    pub held: u64,
    pub in_flight: u64,
    pub requests_per_second: f64,
    /// A sample from the latest batch of requests.
    pub last_request: Option<Wake>,
    /// The wake that is under way.
    pub waking: Option<Wake>,
    /// A pod has gone during that wake, without having been ready.
    pub lost_a_pod: bool,
    /// Pods are listed as ready, but none takes connections.
    pub refusing: bool,
}

/// The number of pods behind one Service.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Pods {
    pub ready: usize,
    pub starting: usize,
    /// The Service is an ExternalName, which has no pods and is always awake.
    #[serde(skip)]
    is_external: bool,
}

impl Pods {
    pub fn phase(self, traffic: Option<&Traffic>) -> Phase {
        let is_wanted = traffic.is_some_and(|traffic| traffic.held > 0 || traffic.waking.is_some());
        if self.ready > 0 || self.is_external {
            Phase::Awake
        } else if self.starting > 0 || is_wanted {
            Phase::Waking
        } else {
            Phase::Asleep
        }
    }
}

impl fmt::Display for Pods {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ready + self.starting {
            0 if self.is_external => f.write_str("external"),
            all => write!(f, "{}/{all}", self.ready),
        }
    }
}

/// Counts the pods behind every Service.
#[derive(Default)]
pub struct Census {
    services: AHashMap<ObjectKey, Tally>,
    /// For each EndpointSlice, its Service and the counts that it has added to that Service's tally.
    slices: AHashMap<ObjectKey, (ObjectKey, Counts)>,
}

/// The counts are laid out as `[IPv4, IPv6]` for a Service and then for its private Service, and each of those as
/// `[ready, starting]`.
type Counts = [[isize; 2]; 4];

#[derive(Default, PartialEq)]
struct Tally {
    counts: Counts,
    is_external: bool,
}

impl Census {
    pub fn set_service(&mut self, key: ObjectKey, service: Option<Service>) {
        let is_external = service.is_some_and(|service| matches!(service.kind, ServiceKind::ExternalName(_)));
        self.edit(key, |tally| tally.is_external = is_external);
    }

    pub fn set_endpoints(&mut self, slice: ObjectKey, endpoints: Option<Endpoints>) {
        if let Some((service, counts)) = self.slices.remove(&slice) {
            self.add(service, counts, -1);
        }
        let Some(Endpoints { service, pods, is_private, .. }) = endpoints else { return };
        let mut counts = Counts::default();
        for Endpoint { ip, state, .. } in pods.into_iter().filter(|pod| pod.state != PodState::Terminating) {
            counts[2 * usize::from(is_private) + usize::from(ip.is_ipv6())]
                [usize::from(state == PodState::Starting)] += 1;
        }
        self.add(service.clone(), counts, 1);
        self.slices.insert(slice, (service, counts));
    }

    pub fn behind(&self, service: &ObjectKey) -> Pods {
        self.services.get(service).map_or_else(Pods::default, |&Tally { counts, is_external }| {
            // A pod may be listed in both families and by both Services, so the largest count stands for all.
            let [ready, starting] = counts.into_iter().max().unwrap_or_default().map(isize::unsigned_abs);
            Pods { ready, starting, is_external }
        })
    }

    fn add(&mut self, service: ObjectKey, counts: Counts, sign: isize) {
        self.edit(service, |tally| {
            for (sum, count) in tally.counts.as_flattened_mut().iter_mut().zip(counts.as_flattened()) {
                *sum += sign * count;
            }
        });
    }

    /// Changes a tally, and drops it once it is empty, so that a deleted Service leaves nothing behind.
    fn edit(&mut self, service: ObjectKey, edit: impl FnOnce(&mut Tally)) {
        let mut tally = self.services.remove(&service).unwrap_or_default();
        edit(&mut tally);
        if tally != Tally::default() {
            self.services.insert(service, tally);
        }
    }
}

/// Formats a wake for people to read.
pub trait DescribeWake {
    fn age(&self) -> String;
    fn took(&self) -> String;
    fn cause(&self) -> String;
}

impl DescribeWake for Wake {
    fn age(&self) -> String {
        let seconds = Timestamp::now().duration_since(self.time.0).as_secs();
        roughly(Duration::from_secs(seconds.try_into().unwrap_or(0)))
    }

    fn took(&self) -> String {
        match self.start_milliseconds {
            Some(millis @ ..1_000) => format!("{millis}ms"),
            Some(millis) => format!("{:.1}s", millis as f64 / 1e3),
            None => "failed".into(),
        }
    }

    /// Describes the request that caused the wake. A client wrote much of it, so callers must escape it.
    fn cause(&self) -> String {
        let Self { method, path, user_agent, source, via, .. } = self;
        let agent = if user_agent.is_empty() { String::new() } else { format!(" ({user_agent})") };
        let via = via.as_ref().map_or(String::new(), |route| format!(" to route {route}"));
        format!("{method} {path}{via} from {source}{agent}")
    }
}

/// Formats a duration in one unit, as kubectl writes an age.
pub fn roughly(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dual_stack_pod_counts_once_and_nothing_is_left_of_a_service_without_pods() {
        let service = ObjectKey::new("shop", "web");
        let mut census = Census::default();
        let slices = [
            ("a", "10.0.0.1", PodState::Ready),
            ("b", "10.0.0.2", PodState::Starting),
            ("c", "fd00::1", PodState::Ready),
        ];
        for (name, ip, state) in slices {
            let slice = Endpoints {
                service: service.clone(),
                ports: Box::default(),
                serves: None,
                is_private: false,
                pods: Box::new([Endpoint { ip: ip.parse().unwrap(), state, uid: None, name: None }]),
            };
            census.set_endpoints(service.sibling(name), Some(slice));
        }
        assert_eq!(census.behind(&service).to_string(), "1/2");
        census.set_endpoints(service.sibling("a"), None);
        census.set_endpoints(service.sibling("c"), None);
        assert_eq!(census.behind(&service).phase(None), Phase::Waking);
        census.set_endpoints(service.sibling("b"), None);
        assert!(census.services.is_empty() && census.slices.is_empty());
    }
}

//! The wakes, sleeps and bursts that scalers record in a route's status.

use std::net::IpAddr;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A route's status keeps this many wakes.
pub const RECENT_WAKES: usize = 5;

/// A request that found no pod.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Wake {
    /// When it came.
    pub time: Time,
    /// Its method, or `TCP` for a relayed connection.
    pub method: String,
    /// Its path, without the query, or a relayed connection's port.
    pub path: String,
    /// Its `User-Agent`.
    pub user_agent: String,
    /// The client's address: the first in `X-Forwarded-For` if the peer is trusted, or else the peer's.
    pub source: String,
    /// The route that the request was for, if this one woke with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub via: Option<String>,
    /// Time until a pod was ready. Unset if none came.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_milliseconds: Option<i64>,
    /// Why no pod came: `NoPod` got an address, it stayed `NotReady`, or it was ready and `Refused` connections.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<WakeFailure>,
    /// The time is not that of one whole start, as when a pod was replaced during it. Estimates leave it out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub irregular: bool,
    /// Where the time went. Unset if no pod came, or the scaler could not read it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parts: Option<Box<WakeParts>>,
}

/// The parts of a wake, which add up to its time. They are accurate to a second, as a pod's timestamps are.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WakeParts {
    /// Until KEDA had scaled the workload, and its pod existed.
    pub keda_milliseconds: i64,
    /// Until the pod had a node.
    pub scheduling_milliseconds: i64,
    /// Pulling its images.
    pub pulling_milliseconds: i64,
    /// The rest of the time until its containers ran: its network, its volumes and its init containers.
    pub starting_milliseconds: i64,
    /// Until it took requests.
    pub readiness_milliseconds: i64,
    /// The one change that would save most. Unset if no part took long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
}

impl Wake {
    /// Describes a request that has just come.
    pub fn now(method: String, path: String, user_agent: String, source: IpAddr) -> Self {
        let time = Time(Timestamp::now());
        let source = source.to_string();
        Self {
            time,
            method,
            path,
            user_agent,
            source,
            via: None,
            start_milliseconds: None,
            failure: None,
            irregular: false,
            parts: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum WakeFailure {
    NoPod,
    NotReady,
    Refused,
}

impl WakeFailure {
    pub fn describe(self) -> &'static str {
        match self {
            Self::NoPod => "no pod got an address",
            Self::NotReady => "no pod turned ready",
            Self::Refused => "pods were ready, but took no connection",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Sleep {
    /// The last time in the annotation `http.keda.sh/sleep-at` that has been carried out or refused.
    pub requested: Option<Time>,
    /// When the sleep began. Earlier requests, and office hours that had begun, no longer keep the workload awake.
    pub time: Time,
    /// Why the workload was not sent to sleep. Unset if it was.
    pub refusal: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Burst {
    /// When the workload was raised.
    pub time: Time,
    /// To how many replicas. For a minute, the route's metrics ask for no fewer.
    pub replicas: i32,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LearnedWake {
    /// Name of the other route.
    pub route: String,
    /// When it was last called after a wake. It is forgotten after three wakes without a call.
    pub last_called: Time,
}

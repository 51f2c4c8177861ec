use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How many wakes a route remembers.
pub const RECENT_WAKES: usize = 5;

/// A request that found no pod.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Wake {
    /// When it came.
    pub time: Time,
    /// Its method.
    pub method: String,
    /// Its path, without the query.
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
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Burst {
    /// When the workload was raised.
    pub time: Time,
    /// To how many replicas. For a minute, the route's metrics ask for no fewer.
    pub replicas: i32,
}

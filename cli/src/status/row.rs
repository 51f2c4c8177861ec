//! One route as `rouse status` shows it.

use std::sync::Arc;

use rouse_api::crd::Wake;
use rouse_diagnosis::overview::{Phase, Pods, Traffic};
use serde::Serialize;

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Row {
    pub(super) namespace: Arc<str>,
    pub(super) name: Arc<str>,
    pub(super) kind: String,
    /// The name of the Service that the route attaches, if it has `attach`.
    pub(super) attaches: Option<Arc<str>>,
    /// This is `None` for a route that is invalid or has been deleted.
    pub(super) state: Option<Phase>,
    pub(super) replicas: Pods,
    pub(super) traffic: Option<Traffic>,
    pub(super) last_wake: Option<Wake>,
    pub(super) problem: Option<String>,
}

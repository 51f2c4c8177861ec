//! A route's metrics, under the names that the add-on gave them.

use super::{Route, RouteKind};
use crate::ObjectKey;

/// Returns the metric's name for an object that has only one metric.
pub fn sole_metric_name(key: &ObjectKey) -> String {
    format!("http-{}_002F{}", key.namespace, key.name)
}

impl Route {
    /// Returns the names of the route's concurrency and rate metrics, whether or not it scales on them.
    pub fn metric_names(&self) -> [String; 2] {
        ["concurrency", "rate"].map(|metric| match self.kind {
            RouteKind::HttpScaledObject => sole_metric_name(&self.key),
            RouteKind::InterceptorRoute => format!("http_{}_{metric}", self.key.name),
        })
    }

    /// Returns the name and the target of each metric that the route scales on.
    pub fn metric_targets(&self) -> impl Iterator<Item = (String, i64)> {
        let targets = [self.metrics.concurrency, self.metrics.rate.map(|rate| rate.target)];
        self.metric_names().into_iter().zip(targets).filter_map(|(name, target)| Some((name, target?)))
    }
}

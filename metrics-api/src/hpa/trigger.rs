//! Parses a collector from the metadata of a ScaledObject's trigger.

use std::collections::BTreeMap;

use rouse_api::{registration::CONNECTION_KEYS, scaled_object::COLLECTOR_KEY};

use super::{
    collector::{Collector, Pods, unknown_collector},
    keys::Keys,
};

#[derive(Debug)]
pub struct Trigger {
    pub(crate) collector: Collector,
    pub(crate) metric_name: String,
    /// The HPA aims for this value for each replica.
    pub(crate) threshold: f64,
    /// The trigger is active while its value is above this.
    pub(crate) activation_threshold: f64,
}

impl Trigger {
    pub fn parse(metadata: BTreeMap<String, String>) -> Result<Self, String> {
        let given: Vec<_> =
            metadata.keys().filter(|key| !CONNECTION_KEYS.contains(&key.as_str())).cloned().collect();
        let keys = Keys::new("metadata.".into(), metadata);
        let name = keys.require(COLLECTOR_KEY)?;
        let pods = keys.get("podSelector").map(|selector| Pods::Selected(selector.into()));
        let collector = Collector::parse(name, &keys, pods.clone());
        let trigger = Self {
            collector: collector
                .ok_or_else(|| keys.fault(COLLECTOR_KEY, unknown_collector(name, pods.is_some())))??,
            metric_name: keys.get("metricName").unwrap_or(name).into(),
            threshold: keys
                .number("threshold")?
                .filter(|threshold| *threshold > 0.0)
                .ok_or_else(|| keys.fault("threshold", "must be a number above 0"))?,
            activation_threshold: keys.number("activationThreshold")?.unwrap_or(0.0),
        };
        let read = keys.read();
        match given.iter().find(|key| !read.contains(*key)) {
            Some(key) => Err(keys.fault(key, format!("is not one of {}", Vec::from_iter(read).join(", ")))),
            None => Ok(trigger),
        }
    }
}

//! Groups an HPA's annotations of the form `metric-config.TYPE.METRIC.COLLECTOR/KEY`.

use std::collections::{BTreeMap, BTreeSet};

const PREFIX: &str = "metric-config.";
const TYPES: [&str; 3] = ["external", "object", "pods"];

/// The annotations that differ only in their key.
pub(super) struct Group {
    pub(super) kind: String,
    pub(super) metric: String,
    pub(super) collector: String,
    pub(super) values: BTreeMap<String, String>,
    /// The keys that the collector has asked for, or `None` until a collector has been parsed from this group.
    pub(super) read: Option<BTreeSet<String>>,
    /// The HPA has a metric of this type and name.
    pub(super) is_claimed: bool,
    /// The collector that the metric's label or name chose in place of this group's.
    pub(super) overruled_by: Option<String>,
}

pub(super) fn prefix(kind: &str, metric: &str, collector: &str) -> String {
    format!("annotation {PREFIX}{kind}.{}.{collector}/", metric.to_lowercase())
}

/// Returns the groups, and a fault for each annotation whose name is malformed.
pub(super) fn group(annotations: &BTreeMap<String, String>) -> (Vec<Group>, Vec<String>) {
    let mut groups = BTreeMap::<_, BTreeMap<_, _>>::new();
    let mut faults = Vec::new();
    for (name, value) in annotations.iter().filter(|(name, _)| name.starts_with(PREFIX.trim_end_matches('.')))
    {
        let Some((parts, key)) = split(name) else {
            faults.push(format!(
                "annotation {name}: write it as {PREFIX}TYPE.METRIC.COLLECTOR/KEY, where TYPE is external, object or pods"
            ));
            continue;
        };
        groups.entry(parts).or_default().insert(key.to_owned(), value.clone());
    }
    let groups = groups.into_iter().map(|(parts, values)| {
        let [kind, metric, collector] = parts.map(String::from);
        Group { kind, metric, collector, values, read: None, is_claimed: false, overruled_by: None }
    });
    (groups.collect(), faults)
}

/// Splits an annotation's name into its type, metric and collector, and its key. The metric's name may have dots.
fn split(name: &str) -> Option<([&str; 3], &str)> {
    let (parts, key) = name.strip_prefix(PREFIX)?.split_once('/')?;
    let (kind, rest) = parts.split_once('.').filter(|(kind, _)| TYPES.contains(kind))?;
    let (metric, collector) = rest.rsplit_once('.')?;
    Some(([kind, metric, collector], key))
}

impl Group {
    pub(super) fn prefix(&self) -> String {
        prefix(&self.kind, &self.metric, &self.collector)
    }

    /// Returns a fault for each annotation of the group that has had no effect.
    pub(super) fn faults(&self) -> Vec<String> {
        let prefix = self.prefix();
        let mut keys = self.values.keys();
        if !self.is_claimed {
            let key = keys.next().map_or("", String::as_str);
            let Self { kind, metric, .. } = self;
            return vec![format!(
                "{prefix}{key}: spec.metrics has no {kind} metric named {metric}. Correct the type or the name"
            )];
        }
        let Some(read) = &self.read else { return Vec::new() };
        let known = Vec::from_iter(read.iter().map(String::as_str)).join(", ");
        let mut faults = Vec::new();
        for key in keys.filter(|key| !read.contains(*key)) {
            faults.push(format!("{prefix}{key}: has no effect here. Remove it, or use one of {known}"));
        }
        if let Some(used) = &self.overruled_by {
            faults.push(format!(
                "{prefix}*: the metric's label or name chooses {used}, which is used. Write that here too"
            ));
        }
        faults
    }
}

//! `metric-config.TYPE.METRIC.COLLECTOR/KEY`.

use std::collections::{BTreeMap, BTreeSet};

const PREFIX: &str = "metric-config.";
const TYPES: [&str; 3] = ["external", "object", "pods"];

/// The annotations that differ only in their key.
pub(super) struct Group {
    pub(super) kind: String,
    pub(super) metric: String,
    pub(super) collector: String,
    pub(super) values: BTreeMap<String, String>,
    /// `None` until a metric's collector has been read from it.
    pub(super) read: Option<BTreeSet<String>>,
    pub(super) is_claimed: bool,
    /// The collector that its metric's label or name chose instead.
    pub(super) overruled_by: Option<String>,
}

pub(super) fn prefix(kind: &str, metric: &str, collector: &str) -> String {
    format!("annotation {PREFIX}{kind}.{}.{collector}/", metric.to_lowercase())
}

/// Returns the groups, and the faults of those that fit none.
pub(super) fn group(annotations: &BTreeMap<String, String>) -> (Vec<Group>, Vec<String>) {
    let (mut groups, mut faults) = (BTreeMap::<_, BTreeMap<_, _>>::new(), Vec::new());
    for (name, value) in annotations.iter().filter(|(name, _)| name.starts_with(PREFIX.trim_end_matches('.')))
    {
        match split(name) {
            Some((parts, key)) => drop(groups.entry(parts).or_default().insert(key.to_owned(), value.clone())),
            None => faults.push(format!(
                "annotation {name}: write it as {PREFIX}TYPE.METRIC.COLLECTOR/KEY, where TYPE is external, object or pods"
            )),
        }
    }
    let groups = groups.into_iter().map(|(parts, values)| {
        let [kind, metric, collector] = parts.map(String::from);
        Group { kind, metric, collector, values, read: None, is_claimed: false, overruled_by: None }
    });
    (groups.collect(), faults)
}

/// A metric's name may have dots.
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

    /// For those that have had no effect.
    pub(super) fn faults(&self) -> Vec<String> {
        let mut keys = self.values.keys();
        if !self.is_claimed {
            let (prefix, key) = (self.prefix(), keys.next().map_or("", String::as_str));
            let Self { kind, metric, .. } = self;
            return vec![format!(
                "{prefix}{key}: spec.metrics has no {kind} metric named {metric}. Correct the type or the name"
            )];
        }
        let Some(read) = &self.read else { return Vec::new() };
        let known = Vec::from_iter(read.iter().map(String::as_str)).join(", ");
        let unread = keys.filter(|key| !read.contains(*key));
        unread
            .map(|key| {
                format!("{}{key}: has no effect here. Remove it, or use one of {known}", self.prefix())
            })
            .chain(self.overruled_by.iter().map(|used| {
                format!(
                    "{}*: the metric's label or name chooses {used}, which is used. Write that here too",
                    self.prefix()
                )
            }))
            .collect()
    }
}

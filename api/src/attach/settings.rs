//! Reads the label and the annotations that users put on Services and Namespaces.

use std::time::Duration;

use kube::api::ObjectMeta;

use super::{
    AWAKE, EARLY_RELEASE, IGNORE_OTHER_POLICIES, LEARN_CHAINS, MAX_REPLICAS, PROTOCOL, Protocol, SLEEP_AFTER,
    SLEEP_LABEL,
};
use crate::{duration, office_hours::OfficeHours, polling::DEFAULT_LINGER, route::FieldFinding};

const DEFAULT_SLEEP_AFTER: Duration = Duration::from_secs(300);

/// What one object's label says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    Unlabelled,
    Sleep,
    Exempt,
    /// The label has a value such as `yes`, which is reported and not guessed at.
    Unclear,
}

impl Choice {
    pub fn of(metadata: &ObjectMeta) -> Self {
        match metadata.labels.as_ref().and_then(|labels| labels.get(SLEEP_LABEL)).map(String::as_str) {
            None => Self::Unlabelled,
            Some("true") => Self::Sleep,
            Some("false") => Self::Exempt,
            Some(_) => Self::Unclear,
        }
    }
}

/// The annotations of one Service or Namespace. A Service's own win over its Namespace's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    sleep_after: Option<Duration>,
    /// This is `Some(None)` for the value `none`, with which a Service declines its Namespace's hours.
    office_hours: Option<Option<OfficeHours>>,
    pub max_replicas: Option<i32>,
    pub protocol: Option<Protocol>,
    learns_chains: Option<bool>,
    releases_early: Option<bool>,
    ignores_other_policies: Option<bool>,
}

impl Settings {
    pub fn of(metadata: &ObjectMeta) -> Result<Self, FieldFinding> {
        if Choice::of(metadata) == Choice::Unclear {
            return Err(FieldFinding::new(
                format!("metadata.labels.{SLEEP_LABEL}"),
                r#"must be "true" or "false""#,
            ));
        }
        Ok(Self {
            sleep_after: read(metadata, SLEEP_AFTER, |text| match duration::parse(text) {
                Ok(time) if time.is_zero() => Err(format!("{text:?} is not above zero")),
                parsed => parsed.map_err(|error| error.to_string()),
            })?,
            office_hours: read(metadata, AWAKE, |text| {
                let hours = (!text.eq_ignore_ascii_case("none")).then(|| text.parse::<OfficeHours>());
                hours.transpose().map_err(|error| error.to_string())
            })?,
            max_replicas: read(metadata, MAX_REPLICAS, |text| {
                let count = text.parse().ok().filter(|count| *count > 0);
                count.ok_or_else(|| format!("{text:?} is not a whole number above zero"))
            })?,
            protocol: read(metadata, PROTOCOL, |text| match &*text.to_lowercase() {
                "http" => Ok(Protocol::Http),
                "tcp" => Ok(Protocol::Tcp),
                _ => Err(format!("{text:?} is neither http nor tcp")),
            })?,
            learns_chains: read(metadata, LEARN_CHAINS, switch)?,
            releases_early: read(metadata, EARLY_RELEASE, switch)?,
            ignores_other_policies: read(metadata, IGNORE_OTHER_POLICIES, switch)?,
        })
    }

    /// Fills in what a Service leaves open. The protocol is never a whole namespace's.
    pub fn or(self, namespace: Self) -> Self {
        Self {
            sleep_after: self.sleep_after.or(namespace.sleep_after),
            office_hours: self.office_hours.or(namespace.office_hours),
            max_replicas: self.max_replicas.or(namespace.max_replicas),
            protocol: self.protocol,
            learns_chains: self.learns_chains.or(namespace.learns_chains),
            releases_early: self.releases_early.or(namespace.releases_early),
            ignores_other_policies: self.ignores_other_policies.or(namespace.ignores_other_policies),
        }
    }

    /// This is never under the linger time. A first sleep that came sooner could come before kube-proxy sends a
    /// newly attached Service's traffic to the interceptors, and so stop an app that is in use.
    pub fn sleep_after(&self) -> Duration {
        self.sleep_after.unwrap_or(DEFAULT_SLEEP_AFTER).max(DEFAULT_LINGER)
    }

    pub fn office_hours(&self) -> Option<&OfficeHours> {
        self.office_hours.as_ref()?.as_ref()
    }

    /// Returns the names of the annotations that the Service's route has to have with the value `false`.
    pub fn switched_off(&self) -> impl Iterator<Item = &'static str> {
        let switches = [(LEARN_CHAINS, self.learns_chains), (EARLY_RELEASE, self.releases_early)];
        switches.into_iter().filter(|(_, choice)| *choice == Some(false)).map(|(name, _)| name)
    }

    pub fn ignores_other_policies(&self) -> bool {
        self.ignores_other_policies == Some(true)
    }
}

fn switch(text: &str) -> Result<bool, String> {
    text.to_lowercase().parse().map_err(|_| format!("{text:?} is neither true nor false"))
}

fn read<T>(
    metadata: &ObjectMeta,
    name: &str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, FieldFinding> {
    let text = metadata.annotations.as_ref().and_then(|annotations| annotations.get(name));
    let parsed = text.map(|text| parse(text.trim())).transpose();
    parsed.map_err(|message| FieldFinding::new(format!("metadata.annotations.{name}"), message))
}

//! What keeps a route awake, or sends it to sleep, besides its requests.

use std::sync::Arc;

use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};

use super::{FieldFinding, Findings};
use crate::office_hours::OfficeHours;

/// This annotation keeps a route awake until the time in its value.
pub const AWAKE_UNTIL: &str = "http.keda.sh/awake-until";
/// This annotation sends a route to sleep once, at the time in its value.
pub const SLEEP_AT: &str = "http.keda.sh/sleep-at";

const HOURS_FIELD: &str = "spec.awake";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Awake {
    pub hours: Option<Arc<OfficeHours>>,
    pub until: Option<Timestamp>,
    pub sleep_at: Option<Timestamp>,
}

impl Awake {
    /// A mistake here is only a warning, since the route must go on serving requests.
    pub(super) fn read(object: &DynamicObject, findings: &mut Findings) -> Self {
        let hours = object.data["spec"]["awake"].as_str().map(str::parse);
        let hours = hours.and_then(|parsed| parsed.map_err(|error| findings.warn(HOURS_FIELD, error)).ok());
        let mut time = |name: &str| {
            let text = object.annotations().get(name)?;
            let parsed = text.trim().parse().ok();
            if parsed.is_none() {
                let message = format!(
                    "{:?} is not a time; write one like 2026-03-02T17:00:00+01:00",
                    &text[..text.floor_char_boundary(64)]
                );
                findings.warn(format!("metadata.annotations.{name}"), message);
            }
            parsed
        };
        Self { hours: hours.map(Arc::new), until: time(AWAKE_UNTIL), sleep_at: time(SLEEP_AT) }
    }

    /// Returns whether a route's warning says that one of these settings cannot be read.
    pub fn is_unreadable(warning: &FieldFinding) -> bool {
        warning.field == HOURS_FIELD
            || [AWAKE_UNTIL, SLEEP_AT].iter().any(|name| warning.field.ends_with(name))
    }

    /// Returns the next time at which the route may turn active with no request.
    pub fn next_change(&self, now: Timestamp) -> Option<Timestamp> {
        let hours = self.hours.as_ref().and_then(|hours| hours.next_change(now));
        hours.into_iter().chain(self.until.filter(|until| *until > now)).min()
    }
}

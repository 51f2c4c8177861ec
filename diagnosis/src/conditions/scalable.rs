//! The `Scalable` condition, which says whether a ScaledObject follows the route's demand and pods can start.

use kube::api::DynamicObject;
use rouse_api::{
    burst,
    route::{Awake, Route},
};

use crate::{
    Finding,
    rules::{
        failed_wake::{FailedWake, PodFacts},
        route::no_http_port_in_status,
        scaled_object,
        workload::Diagnosis,
    },
};

pub struct ScalableFacts<'a> {
    pub route: &'a Route,
    /// The stored route. Its status has the recent wakes and the last conditions.
    pub object: &'a DynamicObject,
    /// The ScaledObjects that scale on the route, or on the route of the other kind that has its name.
    pub scaled_objects: Vec<ScaledObjectFacts<'a>>,
    /// Why the operator cannot write the ScaledObject that the route asks for.
    pub cannot_generate: Option<Finding>,
    pub pods: PodFacts<'a>,
}

#[derive(Default)]
pub struct ScaledObjectFacts<'a> {
    pub name: &'a str,
    /// The result of [`scaled_object::paused`].
    pub paused: Option<Finding>,
    /// Why the ScaleAdapter that is its workload does not work.
    pub adapter_fault: Option<Finding>,
    /// This is `None` until the workload has been examined.
    pub workload: Option<&'a Diagnosis>,
    /// The result of [`scaled_object::conflict`], if something else scales the workload too.
    pub conflict: Option<Finding>,
    /// The result of [`scaled_object::reported_by_keda`].
    pub reported_by_keda: Option<Finding>,
    pub burst_obstacle: Option<burst::Obstacle>,
}

impl ScaledObjectFacts<'_> {
    /// Returns why the ScaledObject would not scale. KEDA's report seldom names the cause, so it is last.
    pub fn fault(&self) -> Option<Finding> {
        let workload = if let Some(Diagnosis::Fault(finding)) = self.workload { Some(finding) } else { None };
        let own =
            self.paused.as_ref().or(self.adapter_fault.as_ref()).or(workload).or(self.conflict.as_ref());
        own.or(self.reported_by_keda.as_ref()).cloned()
    }

    fn condition(&self, route: &Route) -> Result<String, Finding> {
        if let Some(fault) = self.fault() {
            return Err(fault);
        }
        let mut message = format!("ScaledObject {} scales on this route.", self.name);
        if let Some(obstacle) = self.burst_obstacle.filter(|_| route.burst) {
            message += &format!(" Warning: there are no bursts, because {obstacle}.");
        }
        if let Some(Diagnosis::Unknown(cause)) = self.workload {
            message += &format!(" Warning: the operator cannot examine its workload: {cause}.");
        }
        Ok(message)
    }
}

pub fn scalable(facts: &ScalableFacts<'_>) -> Result<String, Finding> {
    let condition = present_condition(facts);
    let Some(wake) = FailedWake::of(facts.object) else { return condition };
    if !wake.has_recovered(facts.pods) {
        // A fault that can be seen now says more than the failed wake does.
        return condition.and_then(|_| Err(wake.finding(facts.pods)));
    }
    let note = wake.recovery_note();
    match condition {
        Ok(message) => Ok(format!("{message} {note}")),
        Err(fault) => Err(Finding::verbatim(fault.reason, format!("{fault} {note}"))),
    }
}

/// Returns the condition without regard to past wakes.
fn present_condition(facts: &ScalableFacts<'_>) -> Result<String, Finding> {
    // One ScaledObject that works is enough to wake the workload.
    let best = facts.scaled_objects.iter().map(|it| it.condition(facts.route)).max_by_key(Result::is_ok);
    let condition = match (facts.pods.fault, best) {
        (Some(fault), _) => Err(fault.clone()),
        (None, Some(condition)) => condition,
        (None, None) => Err(scaled_object::missing(facts.route)),
    };
    let unreadable = facts.route.warnings.iter().find(|warning| Awake::is_unreadable(warning));
    let ineffective = unreadable.map(|warning| Finding::verbatim("InvalidSetting", warning));
    let ineffective = ineffective.or_else(|| no_http_port_in_status(facts.route, facts.object));
    let condition = condition.and_then(|message| ineffective.map_or(Ok(message), Err));
    match (condition, &facts.cannot_generate) {
        (condition, None) => condition,
        (Ok(message), Some(finding)) => Ok(format!("{message} Warning: {finding}")),
        (Err(_), Some(finding)) => Err(finding.clone()),
    }
}

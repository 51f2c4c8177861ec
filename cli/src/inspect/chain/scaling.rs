//! The links that start a pod.

use kube::api::DynamicObject;
use rouse_api::{
    ObjectKey,
    failed_wake::WAKE_FAILED,
    route::RouteKind,
    scaled_object::{DEFAULT_MAX_REPLICAS, is_annotated, paused_by},
};

use super::{Chain, Outcome, Scaling, State, broken, fine, reported};
use crate::{
    inspect::{
        false_condition,
        objects::{HPA, SCALED_OBJECT, kind_of},
    },
    output::count,
};

impl<'a> Chain<'a> {
    pub(super) fn scaled_object(&self) -> Outcome {
        let Some(Scaling { object, generated_from, spec }) = &self.scaling else {
            let (key, name) = (self.route.kind.trigger_key(), &self.route.key.name);
            let step = if self.route.kind == RouteKind::InterceptorRoute {
                "Set spec.workload, or write"
            } else {
                "Write"
            };
            let fix = format!("{step} a ScaledObject with an external-push trigger that has {key}: {name}.");
            let fix = self.condition("Scalable").map_or(&*fix, |(_, message)| message);
            return self.absent(
                SCALED_OBJECT,
                "no ScaledObject scales on this route, so nothing will wake its workload".into(),
                fix,
            );
        };
        let (key, workload) = (ObjectKey::of(&object.metadata), &spec.scale_target_ref);
        let own_triggers = || spec.triggers.iter().filter(|trigger| trigger.route().is_some());
        if let Some((_, finding)) = generated_from.and_then(|kind| spec.obstacle(kind, object)) {
            broken(format!("the operator cannot write it, because of {}", finding.field), finding.to_string())
        } else if generated_from.is_some() && self.objects.get(SCALED_OBJECT, &key).is_some() {
            broken(
                format!("ScaledObject {key} takes the name of the one that this route would get"),
                "Rename it, or give it a trigger for this route.",
            )
        } else if let Some(annotation) = paused_by(&object.metadata) {
            Outcome(
                State::Paused,
                format!("ScaledObject {} is paused", key.name),
                Some(format!("Remove the annotation {annotation}.")),
            )
        } else if let Some(rival) = self.objects.rival(&key, workload, SCALED_OBJECT) {
            broken(
                format!("ScaledObjects {} and {rival} both scale {}", key.name, workload.name),
                "Write one ScaledObject with a trigger for each route.",
            )
        } else if own_triggers().any(|trigger| trigger.lacks_address()) {
            broken(
                format!("a trigger of ScaledObject {} has no scalerAddress", key.name),
                "Add it, or use the type keda-http.",
            )
        } else if let Some((_, message)) = false_condition(object, "Ready").filter(|_| !self.lacks_workload())
        {
            broken(
                format!("KEDA says of ScaledObject {}: {message}", key.name),
                "The log of KEDA's operator has the detail. If it gets no metrics, see that scalers run and that it can reach scalerAddress.",
            )
        } else if self.objects.is_live && object.data["status"]["conditions"].is_null() {
            broken(
                format!("KEDA has not looked at ScaledObject {}", key.name),
                "See that KEDA's operator runs, and watches this namespace.",
            )
        } else {
            let (min, max) =
                (spec.min_replica_count.unwrap_or(0), spec.max_replica_count.unwrap_or(DEFAULT_MAX_REPLICAS));
            let origin = if generated_from.is_some() { ", which the operator writes" } else { "" };
            let slow = if own_triggers().all(|it| it.kind == "external") {
                ". It wakes only at KEDA's next poll; external-push would not wait"
            } else {
                ""
            };
            fine(format!("{}{origin}, from {min} to {max} replicas{slow}", key.name))
        }
    }

    pub(super) fn hpa(&self, Scaling { object, spec, .. }: &Scaling<'_>) -> Outcome {
        let key = ObjectKey::of(&object.metadata);
        let adopted = object.data["spec"]["advanced"]["horizontalPodAutoscalerConfig"]["name"].as_str();
        let adopted = adopted.filter(|_| is_annotated(object, "scaledobject.keda.sh/transfer-hpa-ownership"));
        if let Some(rival) =
            self.objects.rival(&key, &spec.scale_target_ref, HPA).filter(|rival| Some(*rival) != adopted)
        {
            return broken(
                format!("HPA {rival} scales {} too", spec.scale_target_ref.name),
                "Delete it, since KEDA writes one of its own.",
            );
        } else if !self.objects.is_live {
            return fine("KEDA writes it");
        } else if self.lacks_workload() {
            return Outcome(State::Unknown, "KEDA writes it once the workload exists".into(), None);
        }
        let key = key
            .sibling(object.data["status"]["hpaName"].as_str().unwrap_or(&format!("keda-hpa-{}", key.name)));
        let Some(hpa) = self.objects.get(HPA, &key) else {
            return self.absent(
                HPA,
                format!("HPA {key} does not exist"),
                "Read the log of KEDA's operator, which writes it.",
            );
        };
        // It rests while there are no replicas.
        let mut faults =
            ["AbleToScale", "ScalingActive"].into_iter().filter_map(|name| false_condition(hpa, name));
        match faults.find(|(reason, _)| *reason != "ScalingDisabled") {
            Some((_, message)) => broken(
                format!("HPA {} says: {message}", key.name),
                "The app wakes but cannot grow. Check KEDA's metrics adapter, and the workload's selector.",
            ),
            None => fine(&*key.name),
        }
    }

    pub(super) fn workload_object(&self) -> Option<&'a DynamicObject> {
        let workload = &self.scaling.as_ref()?.spec.scale_target_ref;
        self.objects.get(kind_of(workload), &self.route.key.sibling(&workload.name))
    }

    /// KEDA's and the HPA's complaints then only follow from that.
    fn lacks_workload(&self) -> bool {
        let is_readable = |scaling: &Scaling<'_>| {
            self.objects.unreadable(kind_of(&scaling.spec.scale_target_ref)).is_none()
        };
        self.workload_object().is_none() && self.scaling.as_ref().is_some_and(is_readable)
    }

    pub(super) fn workload(&self, Scaling { spec, .. }: &Scaling<'_>) -> Outcome {
        let (kind, key) =
            (kind_of(&spec.scale_target_ref), self.route.key.sibling(&spec.scale_target_ref.name));
        let is_about_it = |(reason, _): &(&str, &str)| {
            !["Paused", "ScaledObjectNotReady", "NoScaledObject", WAKE_FAILED].contains(reason)
        };
        let workload = match (self.workload_object(), self.condition("Scalable").filter(is_about_it)) {
            (Some(workload), None) => workload,
            (_, Some(condition)) if !self.lacks_workload() => return reported(condition),
            _ => return self.absent(kind, self.objects.absence(kind, &key), "Create it, or name another."),
        };
        let (status, name) = (&workload.data["status"], format!("{} {}", kind.1, key.name));
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        if let Some(failure) = conditions.find(|it| it["type"] == "ReplicaFailure" && it["status"] == "True")
        {
            return broken(
                format!("{name} cannot create pods"),
                failure["message"].as_str().unwrap_or_default(),
            );
        }
        match (
            workload.data["spec"]["replicas"].as_u64().filter(|_| self.objects.is_live),
            status["readyReplicas"].as_u64(),
        ) {
            (Some(0), _) if self.held() > 0 => broken(
                format!("{name} has no replicas although requests are held"),
                "KEDA has not acted. See that its operator runs, and can reach scalerAddress through the NetworkPolicies.",
            ),
            (Some(wanted), ready) => {
                fine(format!("{name}: {}, {} ready", count(wanted as usize, "replica"), ready.unwrap_or(0)))
            }
            (None, _) => fine(name),
        }
    }
}

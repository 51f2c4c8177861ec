use rouse_api::ObjectKey;
use serde_json::{Value, from_value, json};

use super::{
    pod::Health,
    scaled_object::{self, Autoscaler},
    service::{self, ServiceFacts},
    workload::{Diagnosis, Lookup, OtherReplicas, ScaleSchema, Workload},
};
use crate::{
    Finding,
    fixtures::{self, at, health, route},
};

fn shown(finding: Option<Finding>) -> String {
    finding.map_or("none".into(), |finding| format!("{}: {finding}", finding.reason))
}

#[test]
fn a_service_is_unreachable_for_one_reason_with_one_message() {
    let target = route("shop", "web", json!({})).target;
    let right = fixtures::service(json!({"ports": [{"port": 80}]}));
    let wrong = fixtures::service(json!({"ports": [{"port": 81, "name": "http"}]}));
    let external = fixtures::service(json!({"type": "ExternalName", "externalName": "a.test"}));
    let no_port = "Service shop/web has no TCP port 80. Name one of: 81 (http).";
    for (facts, expected) in [
        (ServiceFacts::Found(&right), "none"),
        (ServiceFacts::Found(&wrong), &format!("PortNotFound: {no_port}")),
        (
            ServiceFacts::Absent,
            "ServiceNotFound: Service shop/web does not exist. Create it, or name another.",
        ),
        (ServiceFacts::OverQuota, "OverQuota: Service shop/web is ignored"),
        (ServiceFacts::Ingress, "ServiceLoop: Service shop/web leads back"),
    ] {
        let found = shown(service::unreachable(&target, facts));
        assert!(found.starts_with(expected), "{found}");
    }
    for (service, has_pods, expected) in [
        (Some(&right), true, None),
        (Some(&external), false, None),
        (Some(&wrong), true, Some(no_port)),
        (Some(&right), false, Some("Service shop/web selects no Deployment in the manifests")),
        (None, false, Some("Service shop/web is not in the manifests")),
    ] {
        assert_eq!(service::unreachable_locally(&target, service, has_pods).as_deref(), expected);
    }
}

#[test]
fn a_scaled_objects_pause_and_kedas_complaints_are_findings() {
    let object = |annotations: Value, condition: Value| {
        let metadata = json!({"name": "web", "annotations": annotations});
        from_value(json!({"metadata": metadata, "status": {"conditions": [condition]}})).unwrap()
    };
    assert_eq!(
        shown(scaled_object::paused(&object(json!({"autoscaling.keda.sh/paused": "true"}), json!({})))),
        "Paused: ScaledObject web is paused. Remove the annotation autoscaling.keda.sh/paused."
    );
    for (kind, status, reason, expected) in [
        ("Ready", "True", "", "none"),
        ("Ready", "False", "", "ScaledObjectNotReady: KEDA says of ScaledObject web: No."),
        (
            "HPAActive",
            "False",
            "InvalidSelector",
            "SelectorMissing: The workload wakes but cannot grow. Give its /scale a selector. \
             KEDA says of ScaledObject web: No.",
        ),
        ("HPAActive", "False", "ScalingDisabled", "none"),
    ] {
        let condition = json!({"type": kind, "status": status, "reason": reason, "message": "No."});
        let found = shown(scaled_object::reported_by_keda(&object(json!({}), condition)));
        assert_eq!(found, expected);
    }
}

#[test]
fn a_conflict_names_the_other_autoscaler_by_its_kind() {
    for (kind, expected) in [
        (Autoscaler::ScaledObject, "ScaledObject old"),
        (Autoscaler::Hpa, "HorizontalPodAutoscaler old"),
        (Autoscaler::ScaleAdapter, "ScaleAdapter old"),
    ] {
        let found = shown(Some(scaled_object::conflict("web", kind, "old", "Deployment web")));
        assert!(
            ["AutoscalerConflict: ", expected, "Keep only one"].iter().all(|it| found.contains(it)),
            "{found}"
        );
    }
}

#[test]
fn a_workload_is_diagnosed_by_its_lookup_and_its_schema() {
    let found = |selector: &str, created: i64| {
        let scale = json!({"metadata": {"creationTimestamp": at(created)}, "status": {"replicas": 0, "selector": selector}});
        Lookup::Found(from_value(scale).unwrap())
    };
    let schema = |minimum, selector_path: Option<&str>, other_replicas| {
        let selector_path = selector_path.map(String::from);
        Some(ScaleSchema { replicas_path: ".spec.size".into(), minimum, selector_path, other_replicas })
    };
    let account = ObjectKey::new("keda", "keda");
    let forbidden =
        Lookup::Forbidden { account, verb: "get", group: "a.test".into(), resource: "widgets".into() };
    let path = Some(".status.pods");
    for (lookup, schema, can_grow, expected) in [
        (Lookup::KindNotFound, None, true, "KindNotFound: a.test/v1 has no namespaced kind Widget."),
        (Lookup::NoScaleSubresource, None, true, "NoScaleSubresource: Widget has no /scale"),
        (forbidden, None, true, "Forbidden: KEDA's ServiceAccount keda/keda may not get widgets in"),
        (Lookup::ObjectNotFound, None, true, "TargetNotFound: Widget web does not exist. Create it"),
        (
            Lookup::ReplicasUnset,
            schema(0.0, path, None),
            true,
            "ReplicasUnset: Widget web does not set .spec.size",
        ),
        (found("a=b", 0), None, true, "Sound"),
        (found("", 0), None, false, "Sound"),
        (found("", 0), None, true, "SelectorMissing: "),
        (found("", 0), schema(0.0, path, None), true, "labelSelectorPath is .status.pods"),
        (found("", 58), schema(0.0, path, None), true, "TooEarly"),
        (found("", 58), schema(0.0, None, None), true, "has no labelSelectorPath"),
        (found("a=b", 0), schema(1.0, path, None), true, "cannot go to 0. Raise the minimum"),
        (found("", 0), schema(1.0, None, None), true, "cannot go to 0. It has no selector either"),
        (found("", 0), schema(0.0, path, Some(OtherReplicas::AlwaysSet)), true, "ReplicasMisread: "),
        (found("a=b", 0), schema(0.0, path, Some(OtherReplicas::Optional)), true, "Unknown(\"KEDA reads"),
        (found("", 0), schema(0.0, path, Some(OtherReplicas::Optional)), true, "SelectorMissing: "),
    ] {
        let schema = schema.as_ref();
        let workload = Workload {
            api_version: "a.test/v1",
            kind: "Widget",
            name: "web",
            fewest_replicas: 0,
            can_grow,
            schema,
        };
        let found = match workload.diagnose(&lookup, at(60)) {
            Diagnosis::Fault(finding) => shown(Some(finding)),
            other => format!("{other:?}"),
        };
        assert!(found.contains(expected), "{expected}: {found}");
    }
}

fn pod_fault(ready: bool, restarts: i32, state: Value) -> Option<String> {
    Some(health(ready, restarts, state)?.fault()?.to_string())
}

#[test]
fn a_pods_message_stays_the_same_while_a_kubelet_tries_again() {
    let waiting = |reason| json!({"waiting": {"reason": reason, "message": reason}});
    let looping = pod_fault(false, 1, waiting("CrashLoopBackOff"));
    assert!(looping.as_ref().unwrap().contains("exit code 2"));
    assert_eq!(pod_fault(false, 4, json!({"running": {}})), looping);
    assert_eq!(pod_fault(false, 4, json!({"terminated": {"exitCode": 2}})), looping);
    let pulling = pod_fault(false, 0, waiting("ErrImagePull"));
    assert!(pulling.as_ref().unwrap().contains("shop:7"));
    assert_eq!(pod_fault(false, 0, waiting("ImagePullBackOff")), pulling);
}

#[test]
fn a_pod_that_is_starting_or_has_recovered_has_no_fault() {
    assert_eq!(pod_fault(false, 0, json!({"waiting": {"reason": "ContainerCreating"}})), None);
    assert_eq!(pod_fault(true, 9, json!({"running": {}})), None);
    assert!(matches!(health(false, 0, json!({"running": {}})), Some(Health::Unready(_))));
}

use kube::api::DynamicObject;
use rouse_api::scaled_object::ScalerRef;
use serde_json::{Value, json};

use super::*;
use crate::model::Kind;

fn listing(more: Value) -> Result<Listing, String> {
    let mut spec = json!({"apiVersion": "example.com/v1", "kind": "Widget"});
    spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    Listing::parse(
        &serde_json::from_value(json!({"metadata": {"name": "widgets.example.com"}, "spec": spec})).unwrap(),
    )
}

fn mapping(zero: Value) -> Mapping {
    let adapter = json!({"replicasPath": ".spec.tasks", "statusPath": ".status.tasks", "zero": zero});
    listing(json!({ "adapter": adapter })).unwrap().mapping_for(None).unwrap()
}

fn annotated(name: &str, text: &str) -> Result<Block, String> {
    let listing =
        listing(json!({"block": {"annotation": "block"}, "service": {"name": "{name}-web", "port": 80}}))?;
    let metadata =
        json!({"name": name, "namespace": "shop", "uid": "0123abcd-ef", "annotations": {"block": text}});
    let parent: DynamicObject = serde_json::from_value(json!({ "metadata": metadata })).unwrap();
    Block::of(&listing.readable_part(parent), &listing, &ScalerRef::default())
}

#[test]
fn zero_is_written_to_its_own_field_and_undone_but_a_third_state_is_left_alone() {
    let mapping = mapping(json!({"path": ".spec.state", "value": "stopped", "otherwise": "running"}));
    let object = |state| json!({"spec": {"tasks": 2, "state": state}, "status": {"tasks": 5}});
    assert_eq!(mapping.patch(&object("running"), 0), Some(json!({"spec": {"state": "stopped"}})));
    assert_eq!(mapping.patch(&object("stopped"), 3), Some(json!({"spec": {"state": "running", "tasks": 3}})));
    assert_eq!(mapping.patch(&object("paused"), 3), Some(json!({"spec": {"tasks": 3}})));
    for (state, replicas) in [("running", 2), ("stopped", 0), ("paused", 0)] {
        assert_eq!(mapping.patch(&object(state), replicas), None, "{state}");
    }
    assert_eq!([mapping.desired(&object("running")), mapping.observed(&object("running"))], [2, 5]);
    assert_eq!([mapping.desired(&object("stopped")), mapping.observed(&object("stopped"))], [0, 0]);
}

#[test]
fn zero_can_be_a_value_of_the_count_or_a_field_that_is_otherwise_absent() {
    let same = mapping(json!({"value": "off"}));
    assert_eq!(same.patch(&json!({}), 0), Some(json!({"spec": {"tasks": "off"}})));
    assert_eq!(same.patch(&json!({"spec": {"tasks": "off"}}), 2), Some(json!({"spec": {"tasks": 2}})));
    let flag = mapping(json!({"path": ".spec.suspend", "value": true}));
    let suspended = json!({"spec": {"tasks": 2, "suspend": true}});
    assert_eq!(flag.patch(&suspended, 2), Some(json!({"spec": {"suspend": null}})));
}

#[test]
fn a_listing_cannot_allow_writes_outside_the_spec_or_name_another_group() {
    for (spec, fault) in [
        (json!({"writableFields": [".status.size"]}), "only a field under .spec"),
        (json!({"writableFields": [".spec"]}), "only a field under .spec"),
        (json!({"adapter": {"replicasPath": ".metadata.name"}}), "only a field under .spec"),
        (json!({"readableFields": [".spec.pools[0].size"]}), "is not a path"),
        (
            json!({"adapter": {"replicasPath": "spec.a", "zero": {"value": {"b": 1}}}}),
            "strings, numbers or booleans",
        ),
        (json!({"apiVersion": "other.com/v1"}), "metadata.name"),
        (json!({"apiVersion": "example.com/v1?x"}), "spec.apiVersion"),
    ] {
        let found = listing(spec).unwrap_err();
        assert!(found.contains(fault), "{found}");
    }
}

#[test]
fn a_block_gets_defaults_text_and_a_name_that_keda_takes() {
    let text = "triggers: [{type: cron, metadata: {desiredReplicas: 2}}]\nhttp: {rules: [{hosts: [a.test]}]}";
    let block = annotated("api", text).unwrap();
    assert_eq!(block.specs[&Kind::InterceptorRoute]["target"], json!({"service": "api-web", "port": 80}));
    let spec = &block.specs[&Kind::ScaledObject];
    assert_eq!(
        spec["scaleTargetRef"],
        json!({"apiVersion": "example.com/v1", "kind": "Widget", "name": "api"})
    );
    assert_eq!(spec["triggers"][0]["metadata"]["desiredReplicas"], "2");
    assert_eq!(spec["triggers"][1]["metadata"]["interceptorRoute"], "api-widget");
    assert_eq!(annotated(&"n".repeat(48), text).unwrap().name, format!("{}-0123abcd", "n".repeat(45)));
}

#[test]
fn a_malformed_block_is_refused_with_its_cause() {
    let doubling: String = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    for (text, fault) in [
        ("{", "neither YAML nor JSON"),
        (&format!("a0: &a0 x\n{doubling}"), "neither YAML nor JSON"),
        (&"[".repeat(30_000), "neither YAML nor JSON"),
        (&" ".repeat(70_000), "larger than 64 KiB"),
        ("[]", "must be a map"),
        ("{}", "nothing to scale on"),
        ("maxReplicas: 3", "maxReplicas: is not one of minReplicaCount, maxReplicaCount"),
        ("scaleTargetRef: {name: other}", "scaleTargetRef: is not one of"),
        ("jobTargetRef: {}", "allowJobs"),
        ("advanced: {horizontalPodAutoscalerConfig: {name: other}}", "name: cannot be set"),
        ("{minReplicaCount: 3, maxReplicaCount: 2}", "above maxReplicaCount"),
        ("cooldownPeriod: 5m", "cooldownPeriod: must be a whole number"),
        ("triggers: [cron]", "triggers[0].type"),
        ("triggers: [{type: cron, metadata: {a: []}}]", "triggers[0].metadata.a"),
        ("http: {workload: {name: other}}", "http.workload"),
        ("http: {ruls: []}", "http.ruls: is not a known field"),
        ("http: {timeouts: {request: soon}}", "http.timeouts.request"),
    ] {
        let found = annotated("api", text).unwrap_err();
        assert!(found.starts_with("annotation block: ") && found.contains(fault), "{found}");
    }
}

#[test]
fn fuzz_field_paths() {
    rouse_testkit::fuzz::run(&[".spec.replicas", ".status.a-b.c"], |text| {
        drop(FieldPath::parse("path", text))
    });
}

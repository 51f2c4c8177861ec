use serde_json::{Value, json};

use super::*;
use crate::fixtures::*;

fn widget(path: &str, fields: Value) -> Value {
    let defaults = json!({
        "metadata": {"labels": {"duck.keda.sh/scalable": "true"}},
        "status": {"kedaSpec": {"triggers": [{"type": "cron"}]}},
    });
    object("Widget", path, merged(defaults, fields))
}

fn owned_by_widget(name: &str) -> Value {
    let owner = json!({"apiVersion": "example.com/v1", "kind": "Widget", "name": name, "uid": "1"});
    json!({"metadata": {"ownerReferences": [owner]}})
}

fn step_of(objects: &[Value]) -> Option<Step> {
    Some(plan(&store_with(objects), &WIDGETS.into(), &key("shop/app"))?.step)
}

fn child() -> Value {
    let Some(Step::Update(update)) = step_of(&[scalable_kind(json!({})), widget("shop/app", json!({}))])
    else {
        panic!("no update")
    };
    stored(&update.writes.unwrap()).remove(0)
}

#[test]
fn a_change_concerns_the_labelled_objects_that_depend_on_it() {
    let kind = scalable_kind(json!({}));
    let objects =
        [kind.clone(), widget("shop/app", json!({})), widget("shop/part", owned_by_widget("app")), child()];
    let target = json!({"spec": {"scaleTargetRef": {"apiVersion": "example.com/v1", "kind": "Widget", "name": "app"}}});
    let cases: [(_, &[&str]); 7] = [
        (None, &["projection shop/app", "projection shop/part"]),
        (Some(deleted(&kind)), &["projection shop/app"]),
        (Some(written(&objects[1])), &["projection shop/app"]),
        (Some(deleted(&objects[1])), &["projection shop/app", "projection shop/part"]),
        (Some(deleted(&objects[3])), &["projection shop/app"]),
        (Some(written(&merged(hpa("shop/own"), target))), &["projection shop/app"]),
        (Some(written(&scaled_object("shop/web", json!({})))), &[]),
    ];
    for (event, expected) in cases {
        assert_eq!(concerned(store_with(&objects), event, concerns), expected);
    }
}

#[test]
fn the_children_follow_the_block_the_label_and_the_listing() {
    let kind = scalable_kind(json!({}));
    let adapted = scalable_kind(json!({"adapter": {"replicasPath": ".spec.tasks"}}));
    let app = |fields| widget("shop/app", fields);
    let block = |fields| app(json!({"status": {"kedaSpec": fields}}));
    let unlabelled = app(json!({"metadata": {"labels": {"duck.keda.sh/scalable": "false"}}}));
    let http = json!({"http": {"target": {"service": "web", "port": 80}}});
    let cases: [(Vec<Value>, &[&str]); 10] = [
        (vec![kind.clone(), app(json!({}))], &["create ScaledObject shop/app-widget"]),
        (vec![kind.clone(), app(json!({})), child()], &[]),
        (
            vec![kind.clone(), block(http), child()],
            &["create InterceptorRoute shop/app-widget", "update ScaledObject shop/app-widget"],
        ),
        (vec![adapted, app(json!({}))], &["create ScaleAdapter shop/app-widget"]),
        (vec![kind.clone(), block(json!({"maxReplicas": 3})), child()], &["InvalidBlock"]),
        (vec![kind.clone(), unlabelled, child()], &["delete ScaledObject shop/app-widget"]),
        (
            vec![kind.clone(), widget("shop/top", json!({})), app(owned_by_widget("top")), child()],
            &["delete ScaledObject shop/app-widget"],
        ),
        (
            vec![scalable_kind(json!({"namespaces": ["blog"]})), child()],
            &["delete ScaledObject shop/app-widget"],
        ),
        (vec![kind, child()], &[]),
        (vec![child()], &["if unlisted", "delete ScaledObject shop/app-widget"]),
    ];
    for (index, (objects, expected)) in cases.into_iter().enumerate() {
        let found = match step_of(&objects).unwrap() {
            Step::RemoveIfUnlisted { writes, .. } => [vec!["if unlisted".into()], summary(&writes)].concat(),
            Step::Remove(writes) => summary(&writes),
            Step::Update(update) => {
                update.writes.map_or_else(|fault| vec![fault.reason.into()], |it| summary(&it))
            }
        };
        assert_eq!(found, expected, "case {index}");
    }
}

#[test]
fn the_health_is_that_of_the_children() {
    let installation = || crate::config::Installation { diagnose_workloads: false, ..installation() };
    for (status, expected) in
        [(None, None), (Some("True"), Some("Projected")), (Some("False"), Some("ScaledObjectNotReady"))]
    {
        let conditions = Vec::from_iter(status.map(|status| json!({"type": "Ready", "status": status})));
        let child = merged(child(), json!({"status": {"conditions": conditions}}));
        let store = store_of(
            installation(),
            [scalable_kind(json!({})), widget("shop/app", json!({})), child].iter().map(written),
        );
        let Step::Update(update) = plan(&store, &WIDGETS.into(), &key("shop/app")).unwrap().step else {
            panic!("no update")
        };
        assert_eq!(update.health.map(|verdict| verdict.reason), expected);
    }
}

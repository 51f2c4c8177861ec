use super::*;
use crate::fixtures::*;

fn kind() -> Value {
    scalable_kind(json!({"adapter": {"replicasPath": ".spec.tasks"}}))
}

fn widget(path: &str) -> Value {
    object("Widget", path, json!({"spec": {"tasks": 2}}))
}

fn adapter(path: &str, spec: Value) -> Value {
    let target = json!({"targetRef": {"apiVersion": "example.com/v1", "kind": "Widget", "name": "app"}});
    object("ScaleAdapter", path, json!({"spec": merged(target, spec)}))
}

#[test]
fn a_change_concerns_the_adapters_of_its_target() {
    let objects = [kind(), widget("shop/app"), adapter("shop/b", json!({})), adapter("blog/b", json!({}))];
    let cases: [(_, &[&str]); 5] = [
        (None, &["scaleadapter blog/b", "scaleadapter shop/b"]),
        (Some(deleted(&kind())), &["scaleadapter blog/b", "scaleadapter shop/b"]),
        (Some(written(&widget("shop/app"))), &["scaleadapter shop/b"]),
        (Some(written(&adapter("shop/a", json!({})))), &["scaleadapter shop/a", "scaleadapter shop/b"]),
        (Some(written(&widget("shop/other"))), &[]),
    ];
    for (event, expected) in cases {
        assert_eq!(concerned(store_with(&objects), event, concerns), expected);
    }
}

#[test]
fn an_adapter_writes_its_target_only_as_the_admin_allows() {
    let own = |spec| adapter("shop/b", spec);
    let app = widget("shop/app");
    let patch = |spec| json!({"metadata": {"resourceVersion": "7"}, "spec": spec});
    let cases = [
        (vec![kind(), app.clone(), own(json!({}))], json!({"initialize": patch(json!({"replicas": 2}))})),
        (
            vec![kind(), app.clone(), own(json!({"replicas": 5}))],
            json!({"write": patch(json!({"tasks": 5}))}),
        ),
        (vec![kind(), app.clone(), own(json!({"replicas": 2}))], json!("Mirrored")),
        (
            vec![kind(), app.clone(), own(json!({"fields": {"replicasPath": ".spec.image"}}))],
            json!("FieldNotAllowed"),
        ),
        (vec![kind(), app, own(json!({})), adapter("shop/a", json!({}))], json!("AdapterConflict")),
        (vec![kind(), widget("shop/other"), own(json!({}))], json!("TargetNotFound")),
        (vec![kind(), own(json!({}))], json!("Pending")),
        (vec![own(json!({}))], json!("KindNotListed")),
    ];
    for (objects, expected) in cases {
        let found = match plan(&store_with(&objects), &key("shop/b")).unwrap().step {
            Step::InitializeCount(patch) => json!({ "initialize": patch }),
            Step::WriteTarget { patch, .. } => json!({ "write": patch }),
            Step::Report(verdict) => json!(verdict.reason),
        };
        assert_eq!(found, expected);
    }
}

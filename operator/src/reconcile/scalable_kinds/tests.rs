use rouse_platform::cluster::Scope;
use serde_json::Value;

use super::*;
use crate::{config::Installation, fixtures::*};

fn widget(path: &str, label: &str) -> Value {
    object("Widget", path, json!({"metadata": {"labels": {"duck.keda.sh/scalable": label}}}))
}

#[test]
fn the_kind_and_its_count_of_labels_concern_it() {
    let objects = [scalable_kind(json!({})), widget("shop/a", "true")];
    let cases = [
        (None, 1),
        (Some(written(&objects[0])), 1),
        (Some(written(&widget("shop/a", "false"))), 1),
        (Some(written(&widget("shop/a", "true"))), 0),
        (Some(written(&widget("shop/b", "false"))), 0),
    ];
    for (event, count) in cases {
        assert_eq!(concerned(store_with(&objects), event, concerns), vec!["scalablekind"; count]);
    }
}

#[test]
fn only_a_cluster_wide_operator_counts_the_labelled_objects() {
    let objects = [
        scalable_kind(json!({})),
        widget("shop/a", "true"),
        widget("blog/b", "true"),
        widget("shop/c", "no"),
    ];
    for (scope, expected) in [(Scope::default(), Some(2)), (Scope::namespace("shop"), None)] {
        let store = store_of(Installation { scope, ..installation() }, objects.iter().map(written));
        assert_eq!(plan(&store, WIDGETS).map(|plan| plan.labelled), expected);
    }
}

#[tokio::test]
async fn the_status_says_why_a_kind_cannot_be_watched() {
    let cases = [
        (json!({}), "KindNotFound", Some(RECHECK)),
        (json!({"apiVersion": "other.com/v1"}), "InvalidSpec", None),
    ];
    for (spec, reason, recheck) in cases {
        let (client, calls) = fake_api(|_| Some(not_found()));
        let plan = plan(&store_with(&[scalable_kind(spec)]), WIDGETS).unwrap();
        assert_eq!(plan.apply(&client, &Discovery::default()).await.unwrap().requeue_after, recheck);
        assert_eq!(calls.lock().unwrap().last().unwrap().body["status"]["conditions"][0]["reason"], reason);
    }
}

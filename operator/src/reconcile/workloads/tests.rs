use rouse_diagnosis::rules::workload::not_found;
use serde_json::{Value, json};

use super::*;
use crate::fixtures::{
    concerned, deleted, hpa, key, merged, owned_by_route, scaled_object, store_with, written,
};

fn examined(object: &Value, diagnosis: Option<Diagnosis>) -> Store {
    let mut store = store_with(std::slice::from_ref(object));
    if let Some(diagnosis) = diagnosis {
        let requirements = store.autoscalers.scaled_objects[&key("shop/web")].requirements.clone();
        let examination = Examination { requirements, diagnosis, backoff: Duration::from_secs(4) };
        store.apply(Event::Examined(key("shop/web"), Box::new(examination)));
    }
    store
}

#[test]
fn a_workload_is_examined_again_only_for_a_change_that_can_alter_the_diagnosis() {
    let web = |fields| scaled_object("shop/web", fields);
    let cases = [
        (None, None, 1),
        (Some(Diagnosis::Sound), None, 0),
        (Some(Diagnosis::Sound), Some(written(&web(json!({"spec": {"minReplicaCount": 1}})))), 1),
        (Some(Diagnosis::Sound), Some(written(&web(json!({"spec": {"cooldownPeriod": 1}})))), 0),
        (Some(Diagnosis::Sound), Some(written(&hpa("shop/keda-hpa-web"))), 1),
        (Some(Diagnosis::Sound), Some(deleted(&hpa("blog/keda-hpa-web"))), 0),
    ];
    for (index, (diagnosis, event, count)) in cases.into_iter().enumerate() {
        let store = examined(&web(json!({})), diagnosis);
        assert_eq!(concerned(store, event, concerns), vec!["workload shop/web"; count], "case {index}");
    }
}

#[test]
fn only_a_generated_scaled_object_that_keda_never_accepted_is_created_again() {
    let by_hand = scaled_object("shop/web", json!({}));
    let generated = merged(by_hand.clone(), json!({"metadata": {"ownerReferences": owned_by_route()}}));
    let accepted = merged(generated.clone(), json!({"status": {"hpaName": "keda-hpa-web"}}));
    let unrelated = scaled_object("shop/web", json!({"spec": {"triggers": [{"type": "cron"}]}}));
    let fault = || Some(Diagnosis::Fault(not_found("Deployment", "web")));
    let cases = [
        (&unrelated, None, None),
        (&generated, None, Some((1, false))),
        (&generated, fault(), Some((4, true))),
        (&generated, Some(Diagnosis::Sound), Some((4, false))),
        (&accepted, fault(), Some((4, false))),
        (&by_hand, fault(), Some((4, false))),
    ];
    for (object, diagnosis, expected) in cases {
        let plan = plan(&examined(object, diagnosis), &key("shop/web"));
        assert_eq!(plan.map(|plan| (plan.backoff.as_secs(), plan.recreate.is_some())), expected);
    }
}

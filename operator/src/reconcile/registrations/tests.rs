use serde_json::{Value, json};

use super::*;
use crate::{
    fixtures::*,
    model::{Event, Kind, trigger_names},
};

fn registration(path: &str) -> Value {
    object(
        "ExternalScalerRegistration",
        path,
        json!({"spec": {"metadata": {"scalerAddress": "queue.example.com:9090"}}}),
    )
}

fn user(trigger_type: &str) -> Value {
    scaled_object(
        "shop/web",
        json!({"spec": {"triggers": [{"type": trigger_type}]}, "status": {"hpaName": "keda-hpa-web"}}),
    )
}

fn user_id() -> ObjectId {
    (Kind::ScaledObject, key("shop/web"))
}

fn configure(store: &mut Store) {
    let expression = trigger_names::match_expression(&store.registrations.directory);
    let webhook = json!({"name": "hook", "matchConditions": [{"name": "names", "expression": expression}]});
    store.apply(Event::WebhookConfiguration(decode(&json!({"webhooks": [webhook]}))));
}

#[test]
fn a_change_concerns_the_registrations_and_users_of_its_name() {
    let objects = [registration("rouse/a.test"), registration("rouse/b.test"), user("a.test")];
    let a = "externalscalerregistration rouse/a.test";
    let b = "externalscalerregistration rouse/b.test";
    let cases: [(_, &[&str]); 7] = [
        (None, &[a, b, "trigger shop/web"]),
        (Some(webhook_secret(json!({}))), &[a, b, "trigger shop/web"]),
        (Some(written(&objects[0])), &[a, "trigger shop/web"]),
        (Some(written(&objects[1])), &[b]),
        (Some(written(&user("b.test"))), &[a, b, "trigger shop/web"]),
        (Some(written(&user("cron"))), &[a]),
        (Some(written(&objects[2])), &[]),
    ];
    for (event, expected) in cases {
        assert_eq!(concerned(store_with(&objects), event, concerns), expected);
    }
}

#[test]
fn a_resync_does_not_repeat_the_event_of_a_refused_user() {
    let mut store = store_with(&[user("a.test")]);
    store.apply(Event::TriggersRefused(user_id()));
    assert_eq!(concerned(store, None, concerns), [""; 0]);
}

#[test]
fn a_nearer_registration_has_the_hpa_refreshed() {
    let mut store = store_with(&[registration("rouse/a.test"), user("a.test")]);
    let changes = store.apply(written(&registration("shop/a.test")));
    assert!(changes.iter().any(|change| concerns(change, &store) == [Key::RefreshHpa(key("shop/web"))]));
    assert_eq!(plan_refresh(&store, &key("shop/web")).unwrap().0, key("shop/keda-hpa-web"));
}

#[test]
fn a_name_is_ready_and_its_users_are_repaired_once_the_webhook_is_configured_for_it() {
    let mut store =
        store_with_webhook(&[registration("rouse/a.test"), registration("rouse/cron"), user("a.test")]);
    let state = |store: &Store| {
        let reasons =
            ["rouse/a.test", "rouse/cron"].map(|path| status::plan(store, &key(path)).unwrap().ready.reason);
        (reasons, plan_rewrite(store, &user_id()).map(|rewrite| rewrite.trigger_type))
    };
    assert_eq!(state(&store), (["Pending", "ReservedName"], None));
    configure(&mut store);
    assert_eq!(state(&store), (["Registered", "ReservedName"], Some("a.test".into())));
    store.apply(Event::WebhookSecret(None));
    assert_eq!(state(&store).0, ["NoCertificate", "ReservedName"]);
}

#[test]
fn users_hpas_are_refreshed_once_the_relay_has_seen_a_new_spec() {
    let reachable = |generation: i64| json!([{"type": "Reachable", "observedGeneration": generation}]);
    let cases = [
        (json!({"conditions": reachable(0)}), json!({"users": 1}), 0),
        (json!({"conditions": reachable(1)}), json!({"users": 1, "observedGeneration": 1}), 1),
        (json!({"conditions": reachable(1), "observedGeneration": 1}), json!({"users": 1}), 0),
    ];
    for (stored, fields, refreshes) in cases {
        let store =
            store_with(&[merged(registration("rouse/a.test"), json!({ "status": stored })), user("a.test")]);
        let plan = status::plan(&store, &key("rouse/a.test")).unwrap();
        assert_eq!(plan.fields, fields);
        assert_eq!(plan.stale_hpas.len(), refreshes);
    }
}

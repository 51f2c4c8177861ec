use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::{webhook::Step, *};
use crate::{
    config::{Installation, Webhook},
    fixtures::*,
    model::{
        Event, Kind,
        webhook_certificates::{self, Period},
    },
};

const ROTATION: Duration = Duration::from_secs(3_600);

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

fn secret(data: Value) -> Event {
    Event::WebhookSecret(decode(&object("Secret", "rouse/hook", json!({ "data": data }))))
}

/// The webhook's Secret is current at [`now`], and its configuration is still empty.
fn store_with_webhook(objects: &[Value]) -> Store {
    let webhook = Webhook { name: "hook".into(), rotation: ROTATION, ..Webhook::default() };
    let data =
        webhook_certificates::renew(&Default::default(), Period::at(now(), ROTATION), "hook.test").unwrap();
    let configuration = Event::WebhookConfiguration(Some(Box::default()));
    let events = objects.iter().map(written).chain([secret(json!(data)), configuration]);
    store_of(Installation { webhook: Some(webhook), ..installation() }, events)
}

fn now() -> SystemTime {
    SystemTime::UNIX_EPOCH + ROTATION * 500_000
}

fn configure(store: &mut Store) {
    let Some(Step::Configure(wanted)) = webhook::plan(store, now()).unwrap().step else {
        panic!("nothing to configure")
    };
    store.apply(Event::WebhookConfiguration(Some(wanted)));
}

#[test]
fn a_change_concerns_the_registrations_and_users_of_its_name() {
    let objects = [registration("rouse/a.test"), registration("rouse/b.test"), user("a.test")];
    let a = "externalscalerregistration rouse/a.test";
    let b = "externalscalerregistration rouse/b.test";
    let cases: [(_, &[&str]); 7] = [
        (None, &[a, b, "trigger shop/web", "webhook"]),
        (Some(secret(json!({}))), &[a, b, "trigger shop/web", "webhook"]),
        (Some(written(&objects[0])), &[a, "trigger shop/web", "webhook"]),
        (Some(written(&objects[1])), &[b, "webhook"]),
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
    assert_eq!(concerned(store, None, concerns), ["webhook"]);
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

#[test]
fn a_configured_webhook_needs_no_write_until_its_period_ends() {
    let mut store = store_with_webhook(&[]);
    configure(&mut store);
    let plan = webhook::plan(&store, now() + ROTATION / 4).unwrap();
    assert!(plan.step.is_none());
    assert_eq!(plan.requeue_after, ROTATION * 3 / 4);
    assert!(matches!(webhook::plan(&store, now() + ROTATION).unwrap().step, Some(Step::Renew { .. })));
}

/// The test cluster's API server is too new to have that feature gate, so this one echoes what it is sent.
#[tokio::test]
async fn an_api_server_that_drops_match_conditions_gets_no_webhook() {
    for (drops, expected) in [(false, 1), (true, 0)] {
        let (client, calls) = fake_api(move |call| {
            let mut object = call.body.clone();
            for webhook in object["webhooks"].as_array_mut().unwrap().iter_mut().filter(|_| drops) {
                webhook["matchConditions"].take();
            }
            Some((200, object))
        });
        let failure = webhook::plan(&store_with_webhook(&[]), now()).unwrap().apply(&client).await.err();
        assert_eq!(failure.is_some(), drops, "{failure:?}");
        let calls = calls.lock().unwrap();
        let stored = calls.iter().filter(|call| !call.uri.contains("dryRun"));
        assert_eq!(
            Vec::from_iter(stored.map(|call| call.body["webhooks"].as_array().unwrap().len())),
            [expected]
        );
    }
}

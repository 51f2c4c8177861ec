use super::*;
use crate::fixtures::*;

fn configure(store: &mut Store) {
    let Some(Step::Configure(wanted)) = plan(store, now()).unwrap().step else {
        panic!("nothing to configure")
    };
    store.apply(crate::model::Event::WebhookConfiguration(Some(wanted)));
}

#[test]
fn the_webhook_follows_its_secret_and_a_resync() {
    for event in [None, Some(webhook_secret(json!({})))] {
        assert_eq!(concerned(store_with(&[]), event, concerns), ["webhook"]);
    }
    let registration = object("ExternalScalerRegistration", "rouse/a.test", json!({"spec": {}}));
    assert_eq!(concerned(store_with(&[]), Some(written(&registration)), concerns), ["webhook"]);
    assert_eq!(concerned(store_with(&[]), Some(written(&service("shop/web"))), concerns), [""; 0]);
}

#[test]
fn a_configured_webhook_needs_no_write_until_its_period_ends() {
    let mut store = store_with_webhook(&[]);
    configure(&mut store);
    let planned = plan(&store, now() + ROTATION / 4).unwrap();
    assert!(planned.step.is_none());
    assert_eq!(planned.requeue_after, ROTATION * 3 / 4);
    assert!(matches!(plan(&store, now() + ROTATION).unwrap().step, Some(Step::Renew { .. })));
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
        let failure = plan(&store_with_webhook(&[]), now()).unwrap().apply(&client).await.err();
        assert_eq!(failure.is_some(), drops, "{failure:?}");
        let calls = calls.lock().unwrap();
        let stored = calls.iter().filter(|call| !call.uri.contains("dryRun"));
        assert_eq!(
            Vec::from_iter(stored.map(|call| call.body["webhooks"].as_array().unwrap().len())),
            [expected]
        );
    }
}

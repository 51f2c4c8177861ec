//! Routes that wake together through `wakeWith`.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use crate::{operator::tenant, support::*};

#[tokio::test]
async fn a_chain_starts_while_its_first_link_is_still_waiting_and_sleeps_only_once_that_does() -> Result<()> {
    let rouse = Installation::get().await?;
    let tenant = tenant("chained").await?;
    tenant.sleeping_app("bystander", json!({})).await?;
    // The two routes name each other, and that cycle must not keep them awake.
    for (name, next) in [("api", "store"), ("store", "api")] {
        tenant.deployment(name).await?;
        tenant.route(name, json!({"wakeWith": [next]})).await?;
        let metadata =
            json!({"scalerAddress": Installation::SCALER_ADDRESS, "interceptorRoute": name, "linger": "1s"});
        let triggers = [json!({"type": "external-push", "metadata": metadata})];
        let spec = json!({"scaleTargetRef": {"name": name}, "pollingInterval": 1, "cooldownPeriod": 1, "triggers": triggers});
        tenant.apply("ScaledObject", name, json!({ "spec": spec })).await?;
    }
    tenant.routed("front", json!({"wakeWith": ["api", "apj"]}), &[]).await?;
    assert!(condition(&tenant, IR, "front", READY).await?.contains("wakeWith names apj, which"));

    let proxy = rouse.interceptors[0];
    let host = tenant.host("front");
    let held = tokio::spawn(async move { rouse_testkit::peers::http::get(proxy, &host, "/start").await });
    for name in ["api", "store"] {
        tenant.until(IR, name, "/status/recentWakes/0/via", json!("front")).await?;
        tenant.until("Deployment", name, "/status/readyReplicas", json!(1)).await?;
    }
    assert!(!held.is_finished());
    let _front = tenant.wake("front").await?;
    assert_eq!(held.await??.status, 200);
    // The front may call the others by their Services' names, unseen. KEDA finding them active many polls after their
    // linger time and their cooldown shows that the front keeps them awake.
    let later = Timestamp::now() + Duration::from_secs(6);
    for name in ["api", "store"] {
        eventually("KEDA to find it active", async || {
            let active = &tenant.get("ScaledObject", name).await?["status"]["lastActiveTime"];
            ensure!(string(active).parse::<Timestamp>()? > later, "it was last active at {active}");
            Ok(())
        })
        .await?;
    }
    tenant.endpoints("front", &[]).await?;
    for name in ["api", "store"] {
        tenant.until("Deployment", name, "/spec/replicas", json!(0)).await?;
        assert_eq!(tenant.get("Deployment", name).await?["metadata"]["generation"], 3);
    }
    assert_eq!(tenant.get("Deployment", "bystander").await?["metadata"]["generation"], 1);
    Ok(())
}

//! A route's status says why its pods cannot start.

use rouse_testkit::peers::http::get;

use super::tenant;
use crate::support::*;

#[tokio::test]
async fn a_pod_that_cannot_start_is_explained_to_the_routes_owner_and_not_to_clients() -> Result<()> {
    let rouse = Installation::get().await?;
    let container =
        |fields| json!({"containers": [merged(json!({"name": "app", "image": "rouse-testkit"}), fields)]});
    let faults = [
        ("ImagePullFailed", container(json!({"image": "private.test/absent:1"})), "private.test/absent:1"),
        (
            "CrashLoop",
            container(
                json!({"command": ["sh", "-c", "exit 3"], "readinessProbe": {"tcpSocket": {"port": 1}}}),
            ),
            "exit code 3",
        ),
        ("Unschedulable", json!({"nodeSelector": {"gpu": "large"}}), "The node lacks a label."),
    ];
    let checks = faults.map(async |(reason, pod, detail)| {
        let tenant = tenant(&reason.to_lowercase()).await?;
        tenant
            .sleeping_app("web", json!({"timeouts": {"readiness": "1s"}, "workload": {"cooldownPeriod": 1}}))
            .await?;
        tenant.patch("Deployment", "web", json!({"spec": {"template": {"spec": pod}}})).await?;
        let ask = async || get(rouse.interceptors[0], &tenant.host("web"), "/").await;
        ask().await?;
        let message = condition(&tenant, IR, "web", ["Scalable", "False", reason]).await?;
        ensure!(message.starts_with("Pod web-") && message.contains(detail), "{message}");
        until_equal("an Event", [format!("Warning: {message}")], async || tenant.events(reason).await)
            .await?;

        let reply = ask().await?;
        assert_eq!((reply.status, reply.text()), (504, "Gateway Timeout\n"));
        let mut headers: Vec<_> = reply.headers.keys().map(|name| name.as_str()).collect();
        headers.sort_unstable();
        assert_eq!(headers, ["content-length", "content-type", "date", "x-content-type-options"]);

        // The cause outlasts the pod, and a repair, until a wake has shown that the repair works.
        tenant.until("Deployment", "web", "/spec/replicas", json!(0)).await?;
        tenant.delete("Deployment", "web").await?;
        tenant.deployment("web").await?;
        let message = condition(&tenant, IR, "web", ["Scalable", "False", "WakeFailed"]).await?;
        ensure!(message.contains(detail), "{message}");
        until_equal("an answer", 200, async || Ok(ask().await?.status)).await?;
        condition(&tenant, IR, "web", SCALABLE).await
    });
    futures::future::try_join_all(checks).await.map(drop)
}

#[tokio::test]
async fn a_full_quota_is_named_until_it_has_room() -> Result<()> {
    let rouse = Installation::get().await?;
    let tenant = tenant("full-quota").await?;
    tenant.apply("ResourceQuota", "small", json!({"spec": {"hard": {"pods": "0"}}})).await?;
    tenant.until("ResourceQuota", "small", "/status/used/pods", json!("0")).await?;
    tenant.sleeping_app("web", json!({})).await?;
    tenant.until_routed(rouse.interceptors[0], "web").await?;
    let repair = async {
        let message = condition(&tenant, IR, "web", ["Scalable", "False", "PodRefused"]).await?;
        ensure!(message.contains("exceeded quota: small"), "{message}");
        tenant.delete("ResourceQuota", "small").await
    };
    tokio::try_join!(tenant.wakes_through(rouse.interceptors[0], "web"), repair)?;
    condition(&tenant, IR, "web", SCALABLE).await.map(drop)
}

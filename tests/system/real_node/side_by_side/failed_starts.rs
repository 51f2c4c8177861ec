//! Each real reason for which a pod cannot start has to be named in its route's status.

use crate::{
    real_node::{
        app::{Entrance, Shop},
        chart::Chart,
    },
    support::*,
};

async fn is_named(shop: Shop, reason: &str, detail: &str) -> Result<()> {
    shop.edit_route(json!({"timeouts": {"readiness": "2s"}})).await?;
    until_equal("the status for a client", 504, async || {
        Ok(shop.client.get(&shop.host, "/", 1).await?[0]["status"].take())
    })
    .await?;
    let message = condition(&shop.tenant, IR, "web", ["Scalable", "False", reason]).await?;
    ensure!(message.contains(detail), "{message}");
    shop.close().await
}

#[tokio::test]
#[ignore = "needs a real node; run scripts/test-node"]
async fn a_crash_loop_is_named() -> Result<()> {
    Chart::shared().await?;
    let shop =
        Shop::open_with("crashing", Entrance::Ingress, json!({"args": ["app", "--no-such-flag"]})).await?;
    is_named(shop, "CrashLoop", "exit code 2").await
}

#[tokio::test]
#[ignore = "needs a real node; run scripts/test-node"]
async fn a_missing_image_is_named() -> Result<()> {
    Chart::shared().await?;
    // No registry can have this name, so the pull goes nowhere.
    let missing = "registry.invalid/absent:1";
    let shop = Shop::open_with("imageless", Entrance::Ingress, json!({ "image": missing })).await?;
    is_named(shop, "ImagePullFailed", missing).await
}

#[tokio::test]
#[ignore = "needs a real node; run scripts/test-node"]
async fn a_kill_for_lack_of_memory_is_named() -> Result<()> {
    Chart::shared().await?;
    let container = json!({"args": ["allocate"], "resources": {"limits": {"memory": "48Mi"}}});
    is_named(
        Shop::open_with("greedy", Entrance::Ingress, container).await?,
        "CrashLoop",
        "for lack of memory",
    )
    .await
}

#[tokio::test]
#[ignore = "needs a real node; run scripts/test-node"]
async fn a_full_quota_is_named() -> Result<()> {
    Chart::shared().await?;
    let shop = Shop::open("over-quota", Entrance::Ingress).await?;
    // The client's pod uses up the quota of one pod.
    shop.tenant.apply("ResourceQuota", "small", json!({"spec": {"hard": {"pods": "1"}}})).await?;
    shop.tenant.until("ResourceQuota", "small", "/status/used/pods", json!("1")).await?;
    is_named(shop, "PodRefused", "exceeded quota: small").await
}

//! The chart's NetworkPolicies. `scripts/test-node` skips this where the network plugin enforces none.

use crate::{
    real_node::{
        ADMIN_NAMESPACE,
        app::{Entrance, Shop},
        chart::Chart,
    },
    support::*,
};

#[tokio::test]
#[ignore = "needs a real node; run scripts/test-node"]
async fn a_tenants_pod_reaches_the_traffic_port_and_no_other() -> Result<()> {
    Chart::shared().await?;
    let shop = Shop::open("fenced", Entrance::Ingress).await?;
    for (service, port, is_open) in [
        ("interceptor-proxy", 8080, true),
        ("interceptor-admin", 9090, false),
        ("interceptor-metrics", 2223, false),
        ("external-scaler", 9090, false),
        ("relay", 9090, false),
    ] {
        let address = format!("{PREFIX}-{service}.{ADMIN_NAMESPACE}:{port}");
        let answer = output_of(&mut shop.client.run(&["connect", &address])).await?;
        assert_eq!(answer.trim().parse::<bool>()?, is_open, "{address}");
    }
    shop.wakes(1).await?;
    shop.close().await
}

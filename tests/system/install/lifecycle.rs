//! One cluster-wide release from install to uninstall.

use std::net::SocketAddr;

use k8s_openapi::api::core::v1::Secret;
use rouse_proto::demand::{WatchRequest, demand_client::DemandClient};
use rouse_testkit::{
    peers::{grpc, http::get},
    pki::Authority,
};
use tonic::transport::Channel;

use crate::support::*;

const FLEET: &str = "HTTPScalingComponents";

#[tokio::test]
async fn upgrades_under_load_turn_mutual_tls_on_and_fail_no_request_and_an_uninstall_keeps_the_routes()
-> Result<()> {
    in_own_cluster(async || {
        let release = Release::install("rouse", "rouse", json!({})).await?;
        let admin = &release.admin;
        let proxy = release.proxy().await?;
        let shop = Tenant::new("shop").await?;
        let mall = Tenant::new("mall").await?;
        let one = json!({"replicas": 1});
        admin.apply(FLEET, "mall", json!({"spec": {"watchNamespace": "mall", "exclusive": true, "interceptor": one, "scaler": one}})).await?;
        for tenant in [&shop, &mall] {
            tenant.sleeping_app("web", json!({"ingressService": {"name": "front"}})).await?;
            }
        shop.sleeping_app("later", json!({})).await?;
        shop.wakes_through(proxy, "web").await?;
        condition(admin, FLEET, "mall", ["Ready", "True", "Exclusive"]).await?;
        let shop_front = shop.address_of("front").await?;
        let mall_front = mall.address_of("front").await?;
        let mut loads = Vec::new();
        for (address, tenant) in [(proxy, &shop), (shop_front, &shop), (mall_front, &mall)] {
            loads.push(Load::start(address, &tenant.host("web")).await?);
        }

        let mut certificates = Vec::new();
        for permissive in [true, false] {
            let before = [admin.addresses_behind(&release.named("interceptor-proxy")).await?, admin.addresses_behind("mall-interceptor-proxy").await?].concat();
            release.upgrade(json!({"mtls": {"enabled": true, "permissive": permissive}})).await?;
            for name in ["mall-interceptor", "mall-external-scaler"] {
                admin.until_rolled_out(name, 1).await?;
            }
            until_equal("only new pods", 0, async || {
                let now = [shop.addresses_behind("front").await?, mall.addresses_behind("front").await?].concat();
                Ok(now.iter().filter(|pod| before.contains(pod)).count())
            })
            .await?;
            certificates.push(credentials(admin, "scaler").await?);
        }
        assert!(certificates[0] == certificates[1], "an upgrade replaced the certificates");
        // The registered type works under mutual TLS and in a fleet, and does not hold that fleet back later.
        mall.deployment("later").await?;
        mall.route("later", json!({})).await?;
        let triggers = [json!({"type": "keda-http", "metadata": {"interceptorRoute": "later"}})];
        mall.apply("ScaledObject", "later", json!({"spec": {"scaleTargetRef": {"name": "later"}, "triggers": triggers}})).await?;
        condition(&mall, IR, "later", SCALABLE).await?;
        tokio::try_join!(shop.wakes_through(proxy, "later"), mall.wakes_through(mall_front, "later"))?;
        for load in loads {
            println!("{} requests, all answered", load.finish().await?);
        }
        only_the_right_certificate_gets_in(&release).await?;

        let refused = release.upgrade(json!({"fleets": {"enabled": false}})).await;
        assert!(format!("{refused:?}").contains("delete HTTPScalingComponents mall"), "{refused:?}");
        admin.delete(FLEET, "mall").await?;
        admin.until_gone(FLEET, "mall").await?;
        admin.apply(FLEET, "left", json!({"spec": {"watchNamespace": "mall", "interceptor": one, "scaler": one}})).await?;
        condition(admin, FLEET, "left", ["Ready", "True", "Serving"]).await?;
        release.helm(&["uninstall", "rouse"]).await?;
        admin.until_gone("Deployment", "left-interceptor").await?;
        mall.until_gone("Role", "rouse-fleet-left-interceptor").await?;
        admin.until_gone("Deployment", &release.named("interceptor")).await?;
        until_equal("no endpoints", 0, async || Ok(shop.pods_behind("front").await?.len())).await?;
        for definition in admin.list("customresourcedefinitions", &[]).await? {
            assert_eq!(definition["metadata"]["deletionTimestamp"], Value::Null, "{}", definition["metadata"]["name"]);
        }
        assert_eq!(shop.list("interceptorroutes", &[]).await?.len(), 2);
        assert_eq!(shop.list("scaledobjects", &[]).await?.len(), 0);
        Ok(())
    })
    .await
}

async fn credentials(namespace: &Tenant, holder: &str) -> Result<[Vec<u8>; 3]> {
    let secret: Secret =
        serde_json::from_value(namespace.get("Secret", &format!("{PREFIX}-mtls-{holder}")).await?)?;
    let mut data = secret.data.unwrap_or_default();
    Ok(["ca.crt", "tls.crt", "tls.key"].map(|key| data.remove(key).unwrap_or_default().0))
}

async fn only_the_right_certificate_gets_in(release: &Release) -> Result<()> {
    let admin_port = release.admin.pods_behind(&release.named("interceptor-admin")).await?[0];
    let scaler_port =
        SocketAddr::new(release.admin.pods_behind(&release.named("external-scaler")).await?[0].ip(), 9090);
    assert_eq!(
        [get(admin_port, "a", "/readyz").await?.status, get(admin_port, "a", "/queue").await?.status],
        [200, 403]
    );

    let scaler = credentials(&release.admin, "scaler").await?;
    let keda = credentials(&Tenant::new("keda").await?, "keda").await?;
    let forged = Authority::new("stranger")?.issue(&["scaler.rouse.internal", "keda.rouse.internal"])?;
    let forged = [scaler[0].clone(), forged.certificate.into(), forged.key.into()];
    let hears = async |channel: Channel| match DemandClient::new(channel).watch(WatchRequest::default()).await
    {
        Ok(reports) => matches!(reports.into_inner().message().await, Ok(Some(_))),
        Err(_) => false,
    };
    let asks = async |channel: Channel| {
        grpc::ScalerClient::new(channel)
            .is_active(grpc::trigger("shop", &[("interceptorRoute", "web")]))
            .await
            .is_ok()
    };
    let mut admitted =
        vec![[hears(grpc::channel(admin_port)?).await, asks(grpc::channel(scaler_port)?).await]];
    for client in [&forged, &scaler, &keda] {
        admitted.push([
            hears(grpc::secure_channel(admin_port, client, Some("interceptor.rouse.internal"))?).await,
            asks(grpc::secure_channel(scaler_port, client, Some("scaler.rouse.internal"))?).await,
        ]);
    }
    assert_eq!(admitted, [[false, false], [false, false], [true, false], [false, true]]);

    let relay = release.admin.pods_behind(&release.named("relay")).await?[0];
    let mut looked_up = Vec::new();
    for client in [&forged, &scaler, &keda] {
        let channel =
            grpc::secure_channel(SocketAddr::new(relay.ip(), 9090), client, Some("relay.rouse.internal"))?;
        let reply = grpc::ScalerClient::new(channel)
            .is_active(grpc::trigger("shop", &[("registration", "none")]))
            .await;
        looked_up.push(reply.is_err_and(|status| status.code() == tonic::Code::NotFound));
    }
    assert_eq!(looked_up, [false, false, true]);
    Ok(())
}

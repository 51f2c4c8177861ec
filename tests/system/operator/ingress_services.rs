//! An ingress Service leads from a route's namespace to the interceptors. The `install` tests upgrade one.

use rouse_testkit::peers::http::get;

use super::tenant;
use crate::support::*;

const WIRED: [&str; 3] = ["Wired", "True", "Reconciled"];

#[tokio::test]
async fn an_ingress_service_leads_to_the_interceptors_is_repaired_and_goes_when_unwanted() -> Result<()> {
    let rouse = Installation::get().await?;
    let tenant = tenant("wired").await?;
    let front = json!({"name": "front", "type": "NodePort", "annotations": {"cloud.test/neg": "on"}});
    tenant.sleeping_app("web", json!({ "ingressService": front })).await?;
    condition(&tenant, IR, "web", WIRED).await?;
    let service = tenant.get("Service", "front").await?;
    assert_eq!(
        [&service["spec"]["type"], &service["metadata"]["annotations"]["cloud.test/neg"]],
        ["NodePort", "on"]
    );
    // kube-proxy needs an endpoint's node to tell whether the endpoint is local.
    assert_eq!(service["spec"]["externalTrafficPolicy"], "Local");
    let slices = tenant.list("endpointslices", &["--selector=kubernetes.io/service-name=front"]).await?;
    assert!(slices[0]["endpoints"][0]["nodeName"].is_string(), "{slices:?}");
    tenant.wakes_through(tenant.address_of("front").await?, "web").await?;

    tenant.kubectl(&["delete", "endpointslices", "--selector=kubernetes.io/service-name=front"]).await?;
    let interceptors = Vec::from_iter(rouse.interceptors.iter().map(|pod| pod.ip()));
    until_equal("the endpoints", interceptors, async || tenant.addresses_behind("front").await).await?;
    tenant.patch(IR, "web", json!({"spec": {"ingressService": {"annotations": null}}})).await?;
    tenant.until("Service", "front", "/metadata/annotations/cloud.test~1neg", Value::Null).await?;

    tenant.patch(IR, "web", json!({"spec": {"ingressService": {"port": 80}}})).await?;
    tenant.until("Service", "front", "/spec/ports/0/port", json!(80)).await?;
    let address = tenant.address_of("front").await?;
    assert_eq!(address.port(), 80);
    until_equal("an answer", 200, async || Ok(get(address, &tenant.host("web"), "/").await?.status)).await?;

    tenant.patch(IR, "web", json!({"spec": {"ingressService": null}})).await?;
    tenant.until_gone("Service", "front").await?;
    until_equal("no endpoints", 0, async || Ok(tenant.pods_behind("front").await?.len())).await?;
    tenant.until(IR, "web", "/status/conditions/2", Value::Null).await
}

#[tokio::test]
async fn a_name_that_is_taken_is_left_alone_until_it_is_free_and_then_goes_with_the_route() -> Result<()> {
    let tenant = tenant("wire-taken").await?;
    let theirs = tenant.service("front", None).await?;
    tenant.scaled_route("web", json!({"ingressService": {"name": "front"}})).await?;
    assert!(
        condition(&tenant, HSO, "web", ["Wired", "False", "NameConflict"])
            .await?
            .contains("wire-taken/front")
    );
    assert_eq!(tenant.get("Service", "front").await?, theirs);
    tenant.delete("Service", "front").await?;
    condition(&tenant, HSO, "web", WIRED).await?;
    until_equal("endpoints", 2, async || Ok(tenant.pods_behind("front").await?.len())).await?;
    tenant.delete(HSO, "web").await?;
    tenant.until_gone("Service", "front").await?;
    until_equal("no endpoints", 0, async || Ok(tenant.pods_behind("front").await?.len())).await
}

#[tokio::test]
async fn a_route_to_its_own_ingress_service_does_not_loop() -> Result<()> {
    let rouse = Installation::get().await?;
    let tenant = tenant("wire-loop").await?;
    let spec = json!({"target": {"service": "front", "port": 8080}, "ingressService": {"name": "front"}, "timeouts": {"readiness": "200ms"}});
    tenant.route("web", spec).await?;
    condition(&tenant, IR, "web", ["Ready", "False", "ServiceLoop"]).await?;
    let front = tenant.address_of("front").await?;
    assert_eq!(get(front, &tenant.host("web"), "/").await?.status, 504);
    let mut counted = 0;
    for pod in &rouse.interceptors {
        let queue = get((pod.ip(), 9090).into(), "admin", "/queue").await?.json()?;
        counted += queue["wire-loop/web"]["RequestCount"].as_u64().unwrap_or(0);
    }
    assert_eq!(counted, 1);
    Ok(())
}

#[tokio::test]
async fn a_route_is_not_wired_while_its_endpoints_are_refused() -> Result<()> {
    let tenant = tenant("wire-refused").await?;
    let quota = json!({"spec": {"hard": {"count/endpointslices.discovery.k8s.io": "0"}}});
    tenant.apply("ResourceQuota", "slices", quota).await?;
    eventually("the quota to hold", async || {
        let refused = tenant.endpoints("probe", &[]).await.err();
        if refused.is_none() {
            tenant.delete("EndpointSlice", "probe-ipv4").await?;
        }
        ensure!(format!("{refused:?}").contains("exceeded quota"), "{refused:?}");
        Ok(())
    })
    .await?;
    tenant.route("web", json!({"ingressService": {"name": "front"}})).await?;
    let message = condition(&tenant, IR, "web", ["Wired", "False", "CreateError"]).await?;
    assert!(
        message.starts_with("EndpointSlice wire-refused/front-") && message.contains("exceeded quota"),
        "{message}"
    );
    assert_eq!(tenant.until_event("web", "CreateError").await?, message);
    tenant.delete("ResourceQuota", "slices").await?;
    condition(&tenant, IR, "web", WIRED).await.map(drop)
}

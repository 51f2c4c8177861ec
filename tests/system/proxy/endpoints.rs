//! Which endpoints count as one pod, which are ready, and which may be dialled at all.

use std::net::SocketAddr;

use rouse_testkit::cluster::{EXTERNAL_HOST, unused_ipv6};

use super::routing::external_name;
use crate::support::*;

fn capped(cap: usize) -> Value {
    json!({"target": {"maxRequestsPerPod": cap}})
}

/// Returns once the interceptor has seen every earlier change to an EndpointSlice or a route.
async fn catch_up(tenant: &Tenant, proxy: &Interceptor) -> Result<()> {
    let name = format!("marker-{}", unused_port());
    let marker = App::start(&name).await?;
    tenant.routed(&name, json!({}), &[marker.address]).await?;
    proxy.until_status(&name, "/", 200).await
}

/// Lists one pod under each of these addresses, in a slice of that address's family.
async fn list_pod(tenant: &Tenant, addresses: &[SocketAddr]) -> Result<()> {
    for address in addresses {
        tenant.endpoints("web", &[*address]).await?;
        let pod =
            json!({"addresses": [address.ip()], "targetRef": {"kind": "Pod", "name": "web-0", "uid": "0"}});
        let slice = if address.is_ipv6() { "web-ipv6" } else { "web-ipv4" };
        tenant.patch("EndpointSlice", slice, json!({"endpoints": [pod]})).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_dual_stack_pod_has_one_cap_and_is_reached_on_whichever_family_it_listens() -> Result<()> {
    let tenant = Tenant::new("two-families").await?;
    let first = App::start("first").await?;
    let second = App::start_at("second", (unused_ipv6().await?, 8080).into(), None).await?;
    tenant.routed("web", capped(2), &[]).await?;
    list_pod(&tenant, &[first.address, second.address]).await?;
    let proxy = Interceptor::start(&tenant, &[]).await?;
    let requests = Vec::from_iter((0..6).map(|_| proxy.begin("GET", "web", "/gate", "")));
    proxy.until_concurrency("web", 6).await?;
    first.has_had(2).await?;
    catch_up(&tenant, &proxy).await?;
    assert_eq!([first.requests(), second.requests()], [2, 0]);
    first.open_gate();
    futures::future::try_join_all(requests).await?;
    first.stop().await;
    assert_eq!(proxy.get("web", "/").await?.json()?["app"], "second");
    Ok(())
}

#[tokio::test]
async fn a_pods_count_outlasts_its_readiness_and_an_edit_of_its_cap() -> Result<()> {
    let (tenant, app, proxy) = warm("flapping", capped(2), &[]).await?;
    let requests = Vec::from_iter((0..8).map(|_| proxy.begin("GET", "web", "/gate", "")));
    proxy.until_concurrency("web", 8).await?;
    for ready in [false, true, false, true] {
        tenant.endpoints_in_state("web", &[app.address], json!({ "ready": ready })).await?;
        catch_up(&tenant, &proxy).await?;
    }
    assert_eq!(app.requests(), 2);
    tenant.route("web", capped(3)).await?;
    catch_up(&tenant, &proxy).await?;
    app.has_had(3).await?;
    // The last place that comes free is then one that was taken under the earlier cap.
    tenant.route("web", capped(1)).await?;
    catch_up(&tenant, &proxy).await?;
    assert_eq!(app.requests(), 3);
    app.open_gate();
    for request in requests {
        assert_eq!(request.await??.status, 200);
    }
    Ok(())
}

#[tokio::test]
async fn a_pod_that_is_published_before_it_serves_or_while_it_terminates_gets_no_request() -> Result<()> {
    let (tenant, proxy) = cold("published-early", json!({}), &[]).await?;
    let app = App::start("web").await?;
    let request = proxy.begin("GET", "web", "/", "");
    for conditions in [
        json!({"ready": true, "serving": false}),
        json!({"ready": true, "serving": true, "terminating": true}),
    ] {
        tenant.endpoints_in_state("web", &[app.address], conditions).await?;
        catch_up(&tenant, &proxy).await?;
        assert_eq!(app.requests(), 0);
    }
    tenant.endpoints_in_state("web", &[app.address], json!({"ready": true, "serving": true})).await?;
    assert_eq!(request.await??.status, 200);
    Ok(())
}

#[tokio::test]
async fn an_endpoint_slice_cannot_lead_to_loopback_or_to_any_interceptors_admin_port() -> Result<()> {
    let (tenant, proxy) = cold("misled", json!({"timeouts": {"readiness": "200ms"}}), &[]).await?;
    let inside = App::start_at("inside", ([127, 0, 0, 1], unused_port()).into(), None).await?;
    let slice = json!({
        "metadata": {"labels": {"kubernetes.io/service-name": "web"}},
        "addressType": "FQDN",
        "ports": [{"name": "http", "port": inside.address.port()}],
        "endpoints": [{"addresses": ["127.0.0.1"]}],
    });
    tenant.apply("EndpointSlice", "web-names", slice).await?;
    for (name, port) in [("own-admin", proxy.admin.port()), ("own-metrics", proxy.metrics.port())] {
        tenant.routed(name, json!({}), &[(unused_ip(), port).into()]).await?;
        proxy.until_status(name, "/wakes", 502).await?;
    }
    assert_eq!((proxy.get("web", "/").await?.status, inside.requests()), (504, 0));

    // An installed interceptor is another pod with the same admin port.
    let other = Installation::get().await?.interceptors[0].ip();
    tenant.routed("their-admin", json!({}), &[(other, 9090).into()]).await?;
    let installed = Installation::get().await?.interceptors[1];
    let status = async || {
        Ok(rouse_testkit::peers::http::get(installed, &tenant.host("their-admin"), "/wakes").await?.status)
    };
    until_equal("the status", 403, status).await
}

#[tokio::test]
async fn an_external_name_reaches_its_own_namespace_and_other_private_addresses_only_if_allowed() -> Result<()>
{
    let (neighbour, theirs, _) = warm("fenced-neighbour", json!({}), &[]).await?;
    let (tenant, _own, proxy) =
        warm("fenced", json!({}), &[("WATCH_NAMESPACE", "fenced,fenced-neighbour")]).await?;
    let private = App::start_at("private", (EXTERNAL_HOST.1, unused_port()).into(), None).await?;
    tokio::try_join!(tenant.address_of("web"), neighbour.address_of("web"))?;
    let asked = theirs.requests();
    let routes = [
        ("own", "web.fenced.svc.cluster.local".to_owned(), 80, 200),
        ("their-service", "web.fenced-neighbour.svc.cluster.local".into(), 80, 502),
        ("their-pod", theirs.address.ip().to_string(), theirs.address.port(), 502),
        ("private", EXTERNAL_HOST.0.into(), private.address.port(), 502),
    ];
    for (name, host, port, status) in &routes {
        external_name(&tenant, name, host, *port).await?;
        until_equal(name, true, async || Ok(proxy.get(name, "/").await?.status != 404)).await?;
        assert_eq!(proxy.get(name, "/").await?.status, *status, "{name}");
    }
    assert_eq!([theirs.requests(), private.requests()], [asked, 0]);
    proxy.process.line_with("KEDA_HTTP_ALLOWED_DESTINATIONS").await?;

    let allowed =
        format!("*.fenced-neighbour.svc.cluster.local, {}, {}/32", theirs.address.ip(), EXTERNAL_HOST.1);
    let lenient = Interceptor::start(&tenant, &[("KEDA_HTTP_ALLOWED_DESTINATIONS", &allowed)]).await?;
    for (name, ..) in &routes {
        assert_eq!(lenient.get(name, "/").await?.status, 200, "{name}");
    }
    Ok(())
}

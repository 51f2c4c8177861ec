//! A Service's own wishes for how its pods are chosen.

use std::{collections::HashSet, net::SocketAddr};

use futures::future::try_join_all;

use crate::support::*;

const CLIENTS: u8 = 40;

async fn sticky(namespace: &str, spec: Value, pods: &[SocketAddr]) -> Result<Tenant> {
    let tenant = Tenant::new(namespace).await?;
    tenant.routed("web", spec, pods).await?;
    tenant.patch("Service", "web", json!({"spec": {"sessionAffinity": "ClientIP"}})).await?;
    Ok(tenant)
}

/// Returns the name of the pod that answers a client behind a trusted proxy.
async fn pod_of(proxy: &Interceptor, client: u8, path: &str) -> Result<String> {
    let request = proxy.request("GET", "web", path).header("x-forwarded-for", format!("192.0.2.{client}"));
    Ok(string(&proxy.send(request).await?.json()?["app"]).to_owned())
}

async fn pods_of_all(proxy: &Interceptor) -> Result<Vec<String>> {
    try_join_all((0..CLIENTS).map(|client| pod_of(proxy, client, "/"))).await
}

#[tokio::test]
async fn each_client_keeps_one_pod_on_every_interceptor_whether_it_was_held_or_not() -> Result<()> {
    let [first, second, third] = [App::start("a").await?, App::start("b").await?, App::start("c").await?];
    let tenant = sticky("sticky", json!({}), &[]).await?;
    let one = Interceptor::start(&tenant, &[]).await?;
    let wake = async {
        one.until_concurrency("web", CLIENTS.into()).await?;
        tenant.endpoints("web", &[first.address, second.address, third.address]).await
    };
    let (held, ()) = tokio::try_join!(pods_of_all(&one), wake)?;
    assert_eq!(HashSet::<_>::from_iter(&held).len(), 3, "{held:?}");
    let other = Interceptor::start(&tenant, &[]).await?;
    for proxy in [&one, &other] {
        assert_eq!(pods_of_all(proxy).await?, held);
    }

    third.stop().await;
    for (before, after) in held.iter().zip(pods_of_all(&one).await?) {
        assert_eq!(*before == after, before != "c", "only the clients of a lost pod may move");
    }
    Ok(())
}

#[tokio::test]
async fn a_client_waits_for_its_own_full_pod_and_holds_up_no_other_pods_clients() -> Result<()> {
    let apps = [App::start("a").await?, App::start("b").await?];
    let capped = json!({"target": {"maxRequestsPerPod": 1}, "coldStart": {"maxPendingRequests": 199}});
    let tenant = sticky("sticky-capped", capped, &[apps[0].address, apps[1].address]).await?;
    let proxy = Interceptor::start(&tenant, &[]).await?;
    let pods = pods_of_all(&proxy).await?;
    let client_of =
        |name| pods.iter().position(|pod| pod == name).map(|it| it as u8).context("it has no client");
    let blocked = client_of("a")?;
    let passing = client_of("b")?;
    let pass = async {
        proxy.until_concurrency("web", 200).await?;
        assert_eq!(pod_of(&proxy, passing, "/").await?, "b");
        apps[0].open_gate();
        Ok(())
    };
    let waiting = try_join_all((0..200).map(|_| pod_of(&proxy, blocked, "/gate")));
    let (answers, ()) = tokio::try_join!(waiting, pass)?;
    assert_eq!(answers, ["a"; 200]);
    Ok(())
}

#[tokio::test]
async fn a_service_that_keeps_traffic_near_is_dialled_at_its_cluster_ip_unless_its_pods_have_a_cap()
-> Result<()> {
    let (tenant, app, proxy) = warm("near", json!({}), &[]).await?;
    let wishes = [
        ("plain", json!({"metadata": {"annotations": {"service.kubernetes.io/topology-mode": "Disabled"}}})),
        ("capped", json!({"spec": {"internalTrafficPolicy": "Local"}})),
        ("node", json!({"spec": {"internalTrafficPolicy": "Local"}})),
        ("zone", json!({"spec": {"trafficDistribution": "PreferClose"}})),
        ("hints", json!({"metadata": {"annotations": {"service.kubernetes.io/topology-mode": "Auto"}}})),
    ];
    for (name, wish) in wishes {
        tenant
            .routed(
                name,
                json!({"target": {"maxRequestsPerPod": (name == "capped").then_some(1)}}),
                &[app.address],
            )
            .await?;
        tenant.patch("Service", name, wish).await?;
        let service = tenant.address_of(name).await?;
        proxy.until_status(name, "/", 200).await?;
        // The proxy keeps its connection, so the kernel's table shows where that leads.
        until_equal(
            &format!("a connection to Service {name}"),
            !["plain", "capped"].contains(&name),
            async || {
                proxy.get(name, "/").await?;
                let to_service = ["-Htn", "state", "established", "dst", &service.to_string()];
                Ok(!output_of(Command::new("ss").args(to_service)).await?.is_empty())
            },
        )
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_service_that_lists_a_forbidden_address_in_any_state_is_not_left_to_kube_proxy() -> Result<()> {
    for (namespace, is_direct) in [("unready-metadata", "true"), ("meshed-metadata", "false")] {
        let tenant = Tenant::new(namespace).await?;
        let app = App::start("web").await?;
        tenant.routed("web", json!({}), &[app.address]).await?;
        tenant.patch("Service", "web", json!({"spec": {"trafficDistribution": "PreferClose"}})).await?;
        // kube-proxy falls back to an endpoint in this state.
        let conditions = json!({"ready": false, "serving": true, "terminating": true});
        let slice = json!({
            "metadata": {"labels": {"kubernetes.io/service-name": "web"}},
            "addressType": "IPv4",
            "ports": [{"name": "http", "port": 80}],
            "endpoints": [{"addresses": ["100.100.100.200"], "conditions": conditions}],
        });
        tenant.apply("EndpointSlice", "forbidden", slice).await?;
        let service = tenant.address_of("web").await?;

        let proxy = Interceptor::start(&tenant, &[("KEDA_HTTP_DIRECT_POD_ROUTING", is_direct)]).await?;
        assert_eq!(pod_of(&proxy, 0, "/").await?, "web");
        let to_service = ["-Htn", "state", "established", "dst", &service.to_string()];
        assert_eq!(output_of(Command::new("ss").args(to_service)).await?, "");
    }
    Ok(())
}

#[tokio::test]
async fn connections_through_a_services_address_leave_a_pod_that_is_no_longer_listed() -> Result<()> {
    for (namespace, protocol) in [("moved-http1", "http"), ("moved-http2", "kubernetes.io/h2c")] {
        let tenant = Tenant::new(namespace).await?;
        let [old, new] = [App::start("old").await?, App::start("new").await?];
        tenant.routed("web", json!({}), &[old.address]).await?;
        tenant.service("web", Some(protocol)).await?;
        tenant.address_of("web").await?;
        let proxy = Interceptor::start(&tenant, &[("KEDA_HTTP_DIRECT_POD_ROUTING", "false")]).await?;
        assert_eq!(pod_of(&proxy, 0, "/").await?, "old");
        tenant.endpoints("web", &[new.address]).await?;
        until_equal("the pod that answers", "new", async || pod_of(&proxy, 0, "/").await).await?;
    }
    Ok(())
}

//! Services whose pods kube-proxy or a mesh is to choose.

use crate::support::*;

/// Returns the name of the pod that answers a request.
async fn pod_of(proxy: &Interceptor) -> Result<String> {
    Ok(string(&proxy.get("web", "/").await?.json()?["app"]).to_owned())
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
        assert_eq!(pod_of(&proxy).await?, "web");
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
        assert_eq!(pod_of(&proxy).await?, "old");
        tenant.endpoints("web", &[new.address]).await?;
        until_equal("the pod that answers", "new", async || pod_of(&proxy).await).await?;
    }
    Ok(())
}

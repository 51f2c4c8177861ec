//! Two single-tenant releases in one cluster.

use rouse_testkit::peers::http::get;

use crate::support::*;

#[tokio::test]
async fn two_single_tenant_installs_share_an_admin_namespace_and_nothing_else() -> Result<()> {
    in_own_cluster(async || {
        let mut installs = Vec::new();
        for (name, owns_crds) in [("red", true), ("blue", false)] {
            let tenant = Tenant::new(name).await?;
            let values = json!({
                "fullnameOverride": name,
                "watchNamespace": name,
                "crds": {"install": owns_crds},
                "hostOwnership": {"enabled": true, "namespaces": {name: [format!("*.{name}.test")]}},
            });
            installs.push((Release::install("admin", name, values).await?, tenant));
        }
        let [(red_release, red), (blue_release, blue)] = &installs[..] else { unreachable!() };
        let admin = &red_release.admin;
        let ours = ["--selector=app.kubernetes.io/name=http-add-on"];
        assert_eq!(admin.list("clusterroles,clusterrolebindings", &ours).await?, [Value::Null; 0]);

        for (release, own, other) in [(red_release, red, blue), (blue_release, blue, red)] {
            own.sleeping_app("web", json!({"ingressService": {"name": "front"}})).await?;
            condition(own, IR, "web", SCALABLE).await?;
            let trigger = &own.get("ScaledObject", "web").await?["spec"]["triggers"][0];
            assert_eq!(trigger["metadata"]["scalerAddress"], release.named("external-scaler.admin:9090"));
            own.wakes_through(own.address_of("front").await?, "web").await?;
            assert!(admin.get("Lease", &own.namespace).await?["spec"]["holderIdentity"].is_string());
            for account in
                [release.named("interceptor"), release.named("external-scaler"), own.namespace.clone()]
            {
                assert!(own.may_list(admin, &account, "http.keda.sh", "interceptorroutes").await?);
                assert!(!other.may_list(admin, &account, "http.keda.sh", "interceptorroutes").await?);
            }
        }
        assert_eq!(get(red_release.proxy().await?, &blue.host("web"), "/").await?.status, 404);
        for pod in red_release.interceptors().await? {
            let counts = get((pod.ip(), 9090).into(), "admin", "/queue").await?.json()?;
            assert_eq!(Vec::from_iter(counts.as_object().context("no counts")?.keys()), ["red/web"]);
        }
        red.answering_route("stolen", json!([{"hosts": [blue.host("web")]}]), json!({"target": {"service": "web"}})).await?;
        assert!(condition(red, IR, "stolen", READY).await?.contains("is not listed for this namespace"));
        for pod in red_release.interceptors().await? {
            red.until_routed(pod, "stolen").await?;
            assert_eq!(get(pod, &blue.host("web"), "/").await?.status, 404);
        }

        red.route("attached", json!({"attach": {}, "target": {"service": "web"}})).await?;
        condition(red, IR, "attached", ["Attached", "False", "NoWebhook"]).await?;

        // Even the release that owns the CRDs can be uninstalled without the other noticing.
        red_release.helm(&["uninstall", "red"]).await?;
        until_equal("no endpoints", 0, async || Ok(red.pods_behind("front").await?.len())).await?;
        blue.sleeping_app("later", json!({})).await?;
        blue.wakes_through(blue_release.proxy().await?, "later").await?;

        // With ingress Services turned off, nothing would keep their endpoints current, so those are removed at once.
        let values = json!({"fullnameOverride": "blue", "watchNamespace": "blue", "crds": {"install": false}, "ingressServices": {"enabled": false}});
        blue_release.upgrade(values).await?;
        condition(blue, IR, "web", ["Wired", "False", "Disabled"]).await?;
        until_equal("no endpoints", 0, async || Ok(blue.pods_behind("front").await?.len())).await
    })
    .await
}

//! Starts this version on the objects that release 0.1.0 stored.
//!
//! `stored-by-0.1.0.jsonl` is the output of `kubectl get --show-managed-fields` from a cluster in which that
//! release's chart had woken each app. Do not edit it: it shows what is really out there.

use std::collections::HashMap;

use rouse_testkit::peers::http::get;

use crate::{support::*, watches::our_crds};

const STORED: &str = include_str!("stored-by-0.1.0.jsonl");
const FLEET: &str = "HTTPScalingComponents";
const REGISTRATION: &str = "ExternalScalerRegistration";

/// Each row is a host and a path, and the namespace and name of the app that answered them under 0.1.0.
const TRAFFIC: [[&str; 4]; 7] = [
    ["shop.example.test", "/", "shop", "web"],
    // These three are a path on another namespace's host, a name under another's wildcard, and that name's other paths.
    ["shop.example.test", "/blog", "blog", "web"],
    ["news.example.test", "/today", "blog", "news"],
    ["news.example.test", "/", "site", "web"],
    ["cart.shop.test", "/", "shop", "cart"],
    ["typed.shop.test", "/", "shop", "typed"],
    ["mall.test", "/", "mall", "web"],
];

#[tokio::test]
async fn what_the_last_release_stored_is_read_whole_and_its_traffic_still_arrives() -> Result<()> {
    in_own_cluster(async || {
        let cluster = Cluster::shared().await?;
        cluster.install_crds(our_crds().await?).await?;
        Tenant::new("rouse").await?;
        for [_, _, namespace, app] in TRAFFIC {
            Tenant::new(namespace).await?.deployment(app).await?;
        }
        let stored = restore(&cluster).await?;
        let release = Release::install("rouse", "rouse", json!({"crds": {"install": false}})).await?;
        let admin = &release.admin;

        for object in &stored {
            let tenant = Tenant {
                cluster: cluster.clone(),
                namespace: string(&object["metadata"]["namespace"]).into(),
            };
            let name = string(&object["metadata"]["name"]);
            match string(&object["kind"]) {
                kind @ (IR | HSO) => {
                    // Clearing the conditions makes sure that the ones read below were written by this version.
                    cluster.patch_status(object, json!({"conditions": null})).await?;
                    assert!(!condition(&tenant, kind, name, READY).await?.contains("is ignored"));
                    condition(&tenant, kind, name, SCALABLE).await?;
                    let row =
                        output_of(&mut command(&["status", "-n", &tenant.namespace, "-o", "json"])?).await?;
                    let woken = string(&object["status"]["recentWakes"][0]["time"]);
                    assert!(!woken.is_empty() && row.contains(woken), "{row}");
                }
                FLEET => drop(condition(&tenant, FLEET, name, ["Ready", "True", "Serving"]).await?),
                REGISTRATION => {
                    drop(condition(&tenant, REGISTRATION, name, ["Ready", "True", "Registered"]).await?)
                }
                _ => {}
            }
        }

        let proxy = release.proxy().await?;
        let requests = TRAFFIC.map(async |[host, path, namespace, app]| {
            let reply = get(proxy, host, path).await?;
            ensure!(
                reply.status == 200 && reply.json()?["app"] == format!("{namespace}/{app}"),
                "{host}{path}: {reply:?}"
            );
            Ok(())
        });
        futures::future::try_join_all(requests).await?;
        for (namespace, own, other) in
            [("shop", "shop.example.test", "mall.test"), ("mall", "mall.test", "shop.example.test")]
        {
            let front = Tenant::new(namespace).await?.address_of("front").await?;
            until_equal("its own routes alone", [200, 404], async || {
                Ok([get(front, own, "/").await?.status, get(front, other, "/").await?.status])
            })
            .await?;
        }

        // Every node goes on taking a NodePort's traffic, until the route says otherwise.
        let shop = Tenant::new("shop").await?;
        assert_eq!(shop.get("Service", "front").await?["spec"]["externalTrafficPolicy"], "Cluster");

        // Nothing was replaced or disowned, except that a fleet's children have passed to the operator's role.
        admin
            .until("Deployment", "mall-interceptor", "/metadata/ownerReferences/0/kind", json!("ClusterRole"))
            .await?;
        for object in stored.iter().filter(|object| object["kind"] != "EndpointSlice") {
            let now = cluster.get(object).await?;
            let owners = &now["metadata"]["ownerReferences"];
            assert_eq!(now["metadata"]["uid"], object["metadata"]["uid"]);
            if object["metadata"]["labels"]["http.keda.sh/fleet"].is_string() {
                assert!(!owners.to_string().contains(FLEET), "{owners}");
                assert_eq!(now["metadata"]["labels"]["app.kubernetes.io/instance"], Value::Null);
            } else {
                assert_eq!(*owners, object["metadata"]["ownerReferences"]);
            }
            if [IR, HSO, FLEET, REGISTRATION].contains(&string(&object["kind"])) {
                assert_eq!(now["spec"], object["spec"]);
            }
        }

        // The hosts that were shared stay so, but no further namespace joins in.
        let site = Tenant::new("site").await?;
        let login = json!([{"hosts": ["shop.example.test"], "paths": [{"value": "/login"}]}]);
        site.answering_route("login", login, json!({})).await?;
        for pod in release.interceptors().await? {
            site.until_routed(pod, "login").await?;
            assert_eq!(get(pod, "shop.example.test", "/login").await?.json()?["app"], "shop/web");
        }
        let thief = Tenant::new("thief").await?;
        thief
            .route(
                "web",
                json!({"rules": [{"hosts": ["shop.example.test"], "paths": [{"value": "/login"}]}]}),
            )
            .await?;
        condition(&thief, IR, "web", ["Ready", "False", "HostClaimed"]).await.map(drop)
    })
    .await
}

/// Creates the stored objects, and returns them with their new UIDs. In the file, owners come before what they own.
async fn restore(cluster: &Cluster) -> Result<Vec<Value>> {
    let mut uids = HashMap::<String, String>::new();
    let mut restored = Vec::new();
    for line in STORED.lines() {
        let line = uids.iter().fold(line.to_owned(), |line, (old, new)| line.replace(old, new));
        let mut object: Value = serde_json::from_str(&line)?;
        let old_uid = string(&object["metadata"]["uid"]).to_owned();
        // This cluster assigns its own UIDs, versions and cluster IPs.
        object = merged(object, json!({"metadata": {"uid": null, "resourceVersion": null}}));
        if object["kind"] == "Service" {
            object = merged(object, json!({"spec": {"clusterIP": null, "clusterIPs": null}}));
        }
        // The owner of the copied endpoints is a role of the chart, which is not installed yet.
        if object["kind"] == "EndpointSlice" {
            object = merged(object, json!({"metadata": {"ownerReferences": null}}));
        }
        let created = cluster.create(&object).await.with_context(|| line.clone())?;
        if [IR, HSO, FLEET, REGISTRATION].contains(&string(&object["kind"])) {
            let whole = cluster.patch_status(&object, object["status"].clone()).await?;
            ensure!(
                [&whole["spec"], &whole["status"]] == [&object["spec"], &object["status"]],
                "pruned: {whole}"
            );
        }
        // Creating the object has made this test the manager of its fields.
        cluster
            .patch(&object, json!({"metadata": {"managedFields": object["metadata"]["managedFields"]}}))
            .await?;
        object["metadata"]["uid"] = created["metadata"]["uid"].clone();
        uids.insert(old_uid, string(&created["metadata"]["uid"]).into());
        restored.push(object);
    }
    Ok(restored)
}

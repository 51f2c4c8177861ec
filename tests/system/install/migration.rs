//! Runs the commands of docs/migrating.md on a release of the add-on.
//!
//! The release is the real add-on if `ADD_ON_CHART` names its chart and its programs are on the PATH. Otherwise it is
//! the stand-in in `add-on/`.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use rouse_testkit::cluster::{in_checkout, logs, third_party};

use crate::{support::*, watches::our_crds};

const RELEASE: &str = "http-add-on";
const SCALER_ADDRESS: &str = "keda-add-ons-http-external-scaler.keda:9090";

#[tokio::test]
async fn the_guide_leads_from_the_add_on_to_rouse_and_back_and_nothing_is_lost() -> Result<()> {
    in_own_cluster(async || {
        let real = env::var_os("ADD_ON_CHART").map(PathBuf::from);
        let directory = logs()?;
        let release = Release::new(Tenant::new("keda").await?, RELEASE, PREFIX);
        let chart = if let Some(chart) = &real { chart.clone() } else { stand_in(&directory).await? };
        let values = json!({
            "images": {"interceptor": "mirror.test/http-add-on-interceptor", "tag": "0.15.0"},
            "interceptor": {"responseHeaderTimeout": "42s"},
        });
        release.deploy(&["install"], &chart, values).await?;

        let shop = Tenant::new("shop").await?;
        let proxy = release.proxy().await?;
        for name in ["web", "moved"] {
            shop.deployment(name).await?;
            shop.scaled_route(name, json!({"replicas": {"min": 0, "max": 1}})).await?;
            let route = shop.patch(HSO, name, json!({"metadata": {"labels": {"team": "a"}}})).await?;
            if real.is_none() {
                act_as_its_operator(&shop, &route).await?;
            }
            shop.until("ScaledObject", name, "/metadata/labels/team", json!("a")).await?;
        }
        shop.deployment("by-hand").await?;
        shop.route("by-hand", json!({})).await?;
        shop.scale_by_hand("by-hand", SCALER_ADDRESS).await?;
        shop.wakes_through(proxy, "web").await?;
        let before = inventory(&shop).await?;
        let load = Load::start(proxy, &shop.host("web")).await?;

        follow_guide("Moving over", &directory).await?;
        release.settled().await?;
        condition(&shop, HSO, "web", SCALABLE).await?;
        assert_eq!(inventory(&shop).await?, before);
        let interceptor = release.admin.get("Deployment", &release.named("interceptor")).await?;
        let container = interceptor["spec"]["template"]["spec"]["containers"].to_string();
        assert!(container.contains("\"own.test/rouse:") && container.contains("\"42s\""), "{container}");
        tokio::try_join!(shop.wakes_through(proxy, "moved"), shop.wakes_through(proxy, "by-hand"))?;

        // Rouse's operator can now remove fields that the add-on's operator wrote.
        shop.patch(HSO, "web", json!({"metadata": {"labels": null}, "spec": {"replicas": {"min": null}}}))
            .await?;
        shop.until("ScaledObject", "web", "/metadata/labels/team", Value::Null).await?;
        shop.until("ScaledObject", "web", "/spec/minReplicaCount", Value::Null).await?;
        // The CRDs have been upgraded, too.
        shop.sleeping_app("new", json!({})).await?;
        let before = inventory(&shop).await?;

        follow_guide("Going back", &directory).await?;
        release.settled().await?;
        assert_eq!(shop.get(IR, "new").await?["spec"]["workload"], Value::Null);
        assert_eq!(inventory(&shop).await?, before);
        shop.wakes_through(proxy, "new").await?;
        if real.is_some() {
            shop.patch(HSO, "web", json!({"spec": {"replicas": {"max": 2}}})).await?;
            shop.until("ScaledObject", "web", "/spec/maxReplicaCount", json!(2)).await?;
        }
        println!("{} requests, all answered", load.finish().await?);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_release_of_chart_0_10_whose_selectors_have_no_name_moves_over_without_a_failed_request()
-> Result<()> {
    in_own_cluster(async || {
        let directory = logs()?;
        let chart = stand_in(&directory).await?;
        let description = chart.join("Chart.yaml");
        fs::write(&description, fs::read_to_string(&description)?.replace("0.15.0", "0.10.0"))?;
        let release = Release::new(Tenant::new("keda").await?, RELEASE, PREFIX);
        release.deploy(&["install"], &chart, json!({})).await?;
        let shop = Tenant::new("shop").await?;
        for name in ["web", "later"] {
            shop.deployment(name).await?;
            shop.route(name, json!({})).await?;
            shop.scale_by_hand(name, SCALER_ADDRESS).await?;
        }
        let proxy = release.proxy().await?;
        shop.wakes_through(proxy, "web").await?;
        let load = Load::start(proxy, &shop.host("web")).await?;

        follow_guide("Moving over", &directory).await?;
        release.settled().await?;
        // The next upgrade has to find the same selectors.
        release.upgrade(json!({"images": {"repository": "own.test/rouse"}})).await?;
        shop.wakes_through(proxy, "later").await?;
        load.finish().await.map(drop)
    })
    .await
}

async fn follow_guide(heading: &str, directory: &Path) -> Result<()> {
    let guide = fs::read_to_string(in_checkout("docs/migrating.md"))?;
    let section =
        guide.split("\n## ").find(|section| section.starts_with(heading)).context("no such section")?;
    let commands: String =
        section.split("```sh\n").skip(1).filter_map(|block| block.split("```").next()).collect();
    ensure!(commands.contains("helm "), "the section has no commands");
    let mut shell = Command::new("bash");
    shell
        .args(["-euo", "pipefail", "-c", &commands])
        .current_dir(directory)
        .env("CHART", in_checkout("helm/rouse"));
    output_of(shell.envs([
        ("RELEASE", RELEASE),
        ("NAMESPACE", "keda"),
        ("REVISION", "1"),
        ("IMAGE", "own.test/rouse"),
    ]))
    .await
    .map(drop)
}

/// Returns each object's name and UID. An object that was deleted and created again has another UID.
async fn inventory(tenant: &Tenant) -> Result<Vec<String>> {
    let objects = tenant.list("httpscaledobjects,interceptorroutes,scaledobjects", &[]).await?;
    let line = |metadata: &Value| ["name", "uid"].map(|field| string(&metadata[field])).join(" ");
    Ok(objects.iter().map(|object| line(&object["metadata"])).collect())
}

async fn stand_in(directory: &Path) -> Result<PathBuf> {
    output_of(Command::new("cp").arg("-r").arg(in_checkout("tests/system/install/add-on")).arg(directory))
        .await?;
    let chart = directory.join("add-on");
    for mut definition in our_crds().await?.into_iter().take(2) {
        let plural = string(&definition["spec"]["names"]["plural"]).to_owned();
        let spec = &mut definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
        spec["properties"].as_object_mut().context("no fields")?.remove("workload");
        let text = match third_party(&format!("add-on/http.keda.sh_{plural}.yaml")) {
            Some(theirs) => fs::read_to_string(theirs)?,
            None => serde_json::to_string_pretty(&definition)?,
        };
        fs::write(chart.join(format!("templates/{plural}.yaml")), text)?;
    }
    Ok(chart)
}

/// Writes a route's ScaledObject as the add-on's operator does: by a create, so that it owns the fields by `Update`.
async fn act_as_its_operator(tenant: &Tenant, route: &Value) -> Result<()> {
    let name = &route["metadata"]["name"];
    let metadata = &route["metadata"];
    let owner = json!({"apiVersion": route["apiVersion"], "kind": HSO, "name": name, "uid": metadata["uid"], "controller": true});
    let spec = json!({
        "scaleTargetRef": {"name": name},
        "pollingInterval": 15,
        "minReplicaCount": 0,
        "maxReplicaCount": 1,
        "advanced": {"restoreToOriginalReplicaCount": true},
        "triggers": [{"type": "external-push", "metadata": {"scalerAddress": SCALER_ADDRESS, "httpScaledObject": name}}],
    });
    // The add-on copies every annotation of the route, including the one that `kubectl apply` leaves.
    let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": route.to_string()});
    let fields = json!({"metadata": {"annotations": annotations, "labels": metadata["labels"], "ownerReferences": [owner]}, "spec": spec});
    tenant.cluster.create(&tenant.object("ScaledObject", string(name), fields)).await?;
    tenant
        .cluster
        .patch(route, json!({"metadata": {"finalizers": ["httpscaledobject.http.keda.sh"]}}))
        .await
        .map(drop)
}

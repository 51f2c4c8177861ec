//! Labelled objects, and the children that their blocks stand for.

use super::*;
use crate::registration::{plain_scaler, register};

const LABEL: &str = "duck.keda.sh/scalable";
const ERROR: &str = "/metadata/annotations/duck.keda.sh~1error";

/// Creates a labelled object with the scaling block in its status, where the kind's own operator would put it.
async fn labelled(tenant: &Tenant, kind: &str, name: &str, block: Value) -> Result<Value> {
    let object =
        tenant.apply(kind, name, json!({"metadata": {"labels": {LABEL: "true"}}, "spec": {}})).await?;
    let replace = json!([{"op": "add", "path": "/status", "value": {"kedaSpec": block}}]).to_string();
    tenant
        .kubectl(&[
            "patch",
            &kind.to_lowercase(),
            name,
            "--subresource=status",
            "--type=json",
            "--patch",
            &replace,
        ])
        .await?;
    Ok(object)
}

async fn until_children(tenant: &Tenant, expected: usize) -> Result<()> {
    let kinds = "scaledobjects,scaledjobs,scaleadapters,interceptorroutes";
    until_equal("the children", expected, async || Ok(tenant.list(kinds, &[]).await?.len())).await
}

fn http(tenant: &Tenant) -> Value {
    json!({"rules": [{"hosts": [tenant.host("web")]}], "target": {"service": "web", "port": 80}})
}

#[tokio::test]
async fn a_block_gets_an_adapter_and_a_malformed_one_leaves_the_children_as_they_were() -> Result<()> {
    const KIND: &str = "BlockWidget";
    const CHILD: &str = "web-blockwidget";
    let tenant = tenant("blocks").await?;
    let scaler = plain_scaler("queue")?;
    register(&Installation::admin().await?, "blocks.example.com", scaler.address, json!({})).await?;
    define(&tenant, KIND, Value::Null).await?;
    tenant.cluster.apply(&listing(KIND, json!({"adapter": {"replicasPath": ".spec.size"}}))).await?;
    let triggers = [json!({"type": "blocks.example.com", "metadata": {"value": 3, "threshold": 1}})];
    let good =
        json!({"pollingInterval": 1, "maxReplicaCount": 4, "triggers": triggers, "http": http(&tenant)});
    labelled(&tenant, KIND, "web", good.clone()).await?;
    tenant.until(KIND, "web", "/spec/size", json!(3)).await?;
    tenant.until_event("web", "Projected").await?;
    assert_eq!(tenant.get(KIND, "web").await?["status"], json!({ "kedaSpec": good }));

    let specs = async || {
        anyhow::Ok([
            tenant.get("ScaledObject", CHILD).await?["spec"].take(),
            tenant.get(IR, CHILD).await?["spec"].take(),
        ])
    };
    let before = specs().await?;
    let moved = json!({"rules": [{"hosts": [tenant.host("moved")]}]});
    for (change, cause) in [
        (json!({"maxReplicas": 9}), ".status.kedaSpec: maxReplicas: is not one of"),
        (json!({"scaleTargetRef": {"name": "other"}}), "scaleTargetRef: is not one of"),
        (json!({"jobTargetRef": {}}), "does not have allowJobs"),
        // The API server would take the route, which comes first, and not the ScaledObject.
        (
            json!({"http": moved, "triggers": [{"type": "blocks.example.com", "authenticationRef": {"name": "a"}}]}),
            "was refused",
        ),
    ] {
        labelled(&tenant, KIND, "web", merged(good.clone(), change)).await?;
        eventually(cause, async || {
            let child = tenant.get("ScaledObject", CHILD).await?;
            ensure!(
                child.pointer(ERROR).is_some_and(|error| string(error).contains(cause)),
                "{}",
                child["metadata"]
            );
            let events = [tenant.events("InvalidBlock").await?, tenant.events("CreateError").await?].concat();
            ensure!(events.iter().any(|event| event.contains(cause)), "{events:?}");
            Ok(())
        })
        .await?;
        assert_eq!(specs().await?, before);
    }

    labelled(&tenant, KIND, "web", merged(good, json!({"maxReplicaCount": 2, "http": null}))).await?;
    tenant.until(KIND, "web", "/spec/size", json!(2)).await?;
    tenant.until("ScaledObject", CHILD, ERROR, Value::Null).await?;
    tenant.until_gone(IR, CHILD).await
}

#[tokio::test]
async fn children_go_with_the_label_the_object_and_the_listing_which_also_ends_the_watch() -> Result<()> {
    const KIND: &str = "PassingWidget";
    let tenant = Tenant::new("passing").await?;
    define(&tenant, KIND, usual_scale()).await?;
    // The test runs its own operator, whose metrics show its watches. The shared operator has no rights to this kind,
    // and so does not interfere.
    let port = unused_port();
    let _operator =
        crate::operator::own_operator(&tenant, &[("--metrics-bind-address", &format!("127.0.0.1:{port}"))])?;
    let until_watching = async |expected| {
        until_equal("a watch", expected, async || {
            let metrics =
                rouse_testkit::peers::http::get(([127, 0, 0, 1], port).into(), "a", "/metrics").await?;
            Ok(metrics.text().contains("resource=\"passingwidgets\""))
        })
        .await
    };
    let listing = tenant.cluster.apply(&listing(KIND, json!({}))).await?;
    let block = json!({"http": http(&tenant)});
    labelled(&tenant, KIND, "web", block.clone()).await?;
    until_children(&tenant, 2).await?;
    until_watching(true).await?;
    assert!(tenant.until_event("web", "ChildNotReady").await?.contains("Service passing/web does not exist"));

    tenant.patch(KIND, "web", json!({"metadata": {"labels": {LABEL: null}}})).await?;
    until_children(&tenant, 0).await?;
    labelled(&tenant, KIND, "web", block.clone()).await?;
    until_children(&tenant, 2).await?;
    tenant.delete(KIND, "web").await?;
    until_children(&tenant, 0).await?;
    labelled(&tenant, KIND, "web", block).await?;
    until_children(&tenant, 2).await?;
    tenant.cluster.delete(&listing).await?;
    until_children(&tenant, 0).await?;
    until_watching(false).await
}

#[tokio::test]
async fn a_block_can_run_jobs_but_takes_over_no_object_and_counts_for_no_heir() -> Result<()> {
    const KIND: &str = "BatchWidget";
    let inside = tenant("batches").await?;
    let outside = tenant("batches-outside").await?;
    let scaler = plain_scaler("queue")?;
    define(&inside, KIND, Value::Null).await?;
    inside.cluster.apply(&listing(KIND, json!({"allowJobs": true, "namespaces": ["batches"]}))).await?;
    let template =
        json!({"spec": {"containers": [{"name": "work", "image": "rouse-testkit", "args": ["app"]}]}});
    let block = json!({"jobTargetRef": {"template": template}, "pollingInterval": 1, "maxReplicaCount": 1, "triggers": [asking_for(&scaler, 1)]});
    labelled(&outside, KIND, "web", block.clone()).await?;
    let parent = labelled(&inside, KIND, "web", block.clone()).await?;
    let owner = json!({"apiVersion": "example.com/v1", "kind": KIND, "name": "web", "uid": parent["metadata"]["uid"]});
    inside
        .cluster
        .create(&inside.object(KIND, "heir", json!({"metadata": {"ownerReferences": [owner]}})))
        .await?;
    labelled(&inside, KIND, "heir", block).await?;
    until_equal("a Job", 1, async || {
        Ok(inside
            .items("apis/batch/v1", "jobs?labelSelector=scaledjob.keda.sh/name%3Dweb-batchwidget")
            .await?
            .len())
    })
    .await?;

    let own = inside.route("taken-batchwidget", json!({})).await?;
    labelled(&inside, KIND, "taken", json!({"http": http(&inside)})).await?;
    assert!(
        inside
            .until_event("taken", "NameConflict")
            .await?
            .contains("InterceptorRoute batches/taken-batchwidget")
    );
    assert_eq!(inside.get(IR, "taken-batchwidget").await?["spec"], own["spec"]);
    assert_eq!(
        [inside.list("scaledjobs", &[]).await?.len(), outside.list("scaledjobs", &[]).await?.len()],
        [1, 0]
    );

    inside.patch(KIND, "web", json!({"metadata": {"labels": {LABEL: null}}})).await?;
    inside.until("ScaledJob", "heir-batchwidget", "/spec/maxReplicaCount", json!(1)).await
}

#[tokio::test]
async fn a_single_tenant_install_projects_a_block_from_the_spec() -> Result<()> {
    in_own_cluster(async || {
        const KIND: &str = "SpecWidget";
        let tenant = Tenant::new("shop").await?;
        let values = json!({"watchNamespace": "shop", "scalableKinds": {"specwidgets.example.com": "write"}});
        let release = Release::install("rouse", "rouse", values).await?;
        let properties = json!({"replicas": {"type": "integer"}, "scaling": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        tenant.cluster.install_crds(vec![definition(&tenant, KIND, properties, Value::Null)]).await?;
        let listed = json!({"block": {"path": ".spec.scaling"}, "adapter": {"replicasPath": ".spec.replicas"}});
        tenant.cluster.apply(&listing(KIND, listed)).await?;
        tenant.deployment("web").await?;
        let spec = json!({"replicas": 0, "scaling": {"http": http(&tenant)}});
        tenant.apply(KIND, "web", json!({"metadata": {"labels": {LABEL: "true"}}, "spec": spec})).await?;
        let _operator = operate(&tenant, KIND, "web");
        tenant.until_event("web", "Projected").await?;
        tenant.wakes_through(release.proxy().await?, "web").await
    })
    .await
}

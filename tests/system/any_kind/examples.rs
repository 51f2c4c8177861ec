//! Runs the files in `examples/`, on Strimzi's own CRDs if those are available.

use std::fs;

use futures::future::try_join_all;
use rouse_testkit::{
    cluster::{documents, in_checkout, third_party},
    peers::http::get,
};
use tokio::{io::AsyncWriteExt, net::TcpStream};

use super::*;
use crate::registration::plain_scaler;

async fn install(tenant: &Tenant, kind: &str, file: &str, properties: Value, scale: Value) -> Result<()> {
    let definitions = match third_party(&format!("strimzi/{file}")) {
        Some(path) => documents(&fs::read_to_string(path)?)?,
        None => {
            let mut small = definition(tenant, kind, properties, scale);
            let spec = small
                .pointer_mut("/spec/versions/0/schema/openAPIV3Schema/properties/spec")
                .context("no spec")?;
            spec["x-kubernetes-preserve-unknown-fields"] = true.into();
            vec![small]
        }
    };
    tenant.cluster.install_crds(definitions).await
}

async fn apply(tenant: &Tenant, example: &str) -> Result<()> {
    let file = in_checkout(&format!("examples/{example}.yaml"));
    tenant.kubectl(&["apply", "--filename", &file.display().to_string()]).await.map(drop)
}

/// Applies an example that has a KafkaBridge, and runs the bridge as Strimzi would.
async fn bridge(tenant: &Tenant, example: &str, name: &'static str) -> Result<AbortOnDropHandle<()>> {
    let properties = json!({"replicas": {"type": "integer", "minimum": 0}});
    install(tenant, "KafkaBridge", "046-Crd-kafkabridge.yaml", properties, usual_scale()).await?;
    tenant.deployment(name).await?;
    let spec = json!({"selector": {"app": name}, "ports": [{"port": 8080}]});
    tenant.apply("Service", &format!("{name}-bridge-service"), json!({ "spec": spec })).await?;
    apply(tenant, example).await?;
    Ok(operate(tenant, "KafkaBridge", name))
}

/// Checks that one request wakes the bridge, and that twelve concurrent requests then take it to three pods.
async fn wakes_and_grows(tenant: &Tenant, name: &str, host: &str) -> Result<()> {
    let proxy = Installation::get().await?.interceptors[0];
    assert_eq!(tenant.get("KafkaBridge", name).await?["spec"]["replicas"], 0);
    let reply = get(proxy, host, "/topics/orders").await?;
    assert_eq!((reply.status, reply.header("x-keda-http-cold-start")), (200, Some("true")));
    assert_eq!(reply.json()?["app"], format!("{}/{name}", tenant.namespace));

    // Requests whose bodies never end stay in flight.
    let _open = try_join_all((0..12).map(async |_| {
        let mut stream = TcpStream::connect(proxy).await?;
        let head = format!("Host: {host}\r\nContent-Length: 9");
        stream.write_all(format!("POST /topics/orders HTTP/1.1\r\n{head}\r\n\r\n").as_bytes()).await?;
        anyhow::Ok(stream)
    }))
    .await?;
    tenant.until("KafkaBridge", name, "/spec/replicas", json!(3)).await?;
    tenant.until("Deployment", name, "/status/readyReplicas", json!(3)).await
}

#[tokio::test]
async fn a_request_wakes_a_kafka_bridge_and_load_grows_it() -> Result<()> {
    let tenant = tenant("bridge").await?;
    let _strimzi = bridge(&tenant, "kafka-bridge", "orders").await?;
    tenant
        .patch(IR, "orders", json!({"spec": {"scalingMetric": {"concurrency": {"targetValue": 4}}}}))
        .await?;
    condition(&tenant, IR, "orders", READY).await?;
    condition(&tenant, IR, "orders", SCALABLE).await?;
    wakes_and_grows(&tenant, "orders", "kafka.example.com").await
}

#[tokio::test]
async fn a_labelled_resource_is_scaled_from_its_own_block() -> Result<()> {
    let tenant = tenant("labelled").await?;
    let _strimzi = bridge(&tenant, "labelled-resource", "events").await?;
    assert!(tenant.until_event("events", "Projected").await?.contains("ScaledObject events-kafkabridge"));
    wakes_and_grows(&tenant, "events", "events.example.com").await?;
    let managers = tenant.get("KafkaBridge", "events").await?["metadata"]["managedFields"].to_string();
    assert!(managers.contains("kubectl") && !managers.contains("rouse-operator"), "{managers}");
    Ok(())
}

#[tokio::test]
async fn a_kafka_connector_goes_from_stopped_to_three_tasks_and_back() -> Result<()> {
    let tenant = tenant("connector").await?;
    let lag = plain_scaler("lag")?;
    let properties = json!({"tasksMax": {"type": "integer", "minimum": 1}, "state": {"type": "string"}});
    let scale = json!({"specReplicasPath": ".spec.tasksMax", "statusReplicasPath": ".status.tasksMax"});
    install(&tenant, "KafkaConnector", "047-Crd-kafkaconnector.yaml", properties, scale).await?;
    let file = fs::read_to_string(in_checkout("examples/kafka-connector.yaml"))?;
    let with_lag = |tasks| json!({"spec": {"pollingInterval": 1, "cooldownPeriod": 1, "triggers": [asking_for(&lag, tasks)]}});
    for mut object in documents(&file)? {
        if object["kind"] != "ScalableKind" {
            object["metadata"]["namespace"] = json!(tenant.namespace);
        }
        // There is no Kafka here, so the test scaler replaces the example's trigger.
        let object = if object["kind"] == "ScaledObject" { merged(object, with_lag(0)) } else { object };
        tenant.cluster.apply(&object).await?;
    }
    let until_connector = async |expected: Value| {
        until_equal("the connector", expected, async || {
            let spec = &tenant.get("KafkaConnector", "archive").await?["spec"];
            Ok(json!([spec["state"], spec["tasksMax"]]))
        })
        .await
    };
    condition(&tenant, ADAPTER, "archive", MIRRORED).await?;
    until_connector(json!(["stopped", null])).await?;

    tenant.patch("ScaledObject", "archive", with_lag(3)).await?;
    until_connector(json!(["running", 3])).await?;
    tenant
        .cluster
        .patch_status(&tenant.get("KafkaConnector", "archive").await?, json!({"tasksMax": 2}))
        .await?;
    tenant.until(ADAPTER, "archive", "/status/replicas", json!(2)).await?;

    tenant.patch("ScaledObject", "archive", with_lag(0)).await?;
    tenant.until("KafkaConnector", "archive", "/spec/state", json!("stopped")).await?;
    tenant.until(ADAPTER, "archive", "/status/replicas", json!(0)).await
}

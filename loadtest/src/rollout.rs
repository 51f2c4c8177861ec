//! Times how long a new interceptor takes to get into the EndpointSlices of 2,000 attached Services.
//!
//! This runs beside the test cluster, whose pods are processes, with the chart installed.

use std::{collections::HashMap, pin::pin, time::Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{core::v1::Pod, discovery::v1::EndpointSlice};
use kube::{
    Api, ResourceExt,
    api::ListParams,
    runtime::{WatchStreamExt, watcher},
};
use rouse_testkit::{
    cluster::{Cluster, in_checkout},
    peers::{http::get, load::Load},
    process::{Command, output_of},
    wait::{eventually, soon},
};
use serde_json::{Value, json};

use crate::{
    progress::Progress,
    report::{Figure, Table},
};

const SERVICES: usize = 2_000;
const PER_NAMESPACE: usize = 20;
const TARGET_SECONDS: f64 = 30.0;
const INTERCEPTORS: &str = "deployment/keda-add-ons-http-interceptor";

pub(crate) async fn measure(progress: &Progress) -> Result<Table> {
    let cluster = Cluster::shared().await?;
    let run = async |program: &str, arguments: &[&str]| {
        output_of(Command::new(program).args(arguments).args(["--namespace", "rouse"])).await
    };
    let chart = in_checkout("helm/rouse").display().to_string();
    let sizes = "--set=interceptor.replicas.min=2,interceptor.scaledObject.enabled=false,scaler.replicas=1,relay.replicas=1";
    run("helm", &["install", "rouse", &chart, "--create-namespace", "--wait", sizes]).await?;

    progress.begin("Attaching Services", SERVICES);
    let began = Instant::now();
    let add = async |number| add_app(&cluster, number).await.map(|()| progress.step());
    stream::iter(0..SERVICES).map(add).buffer_unordered(8).try_collect::<()>().await?;
    until_all_slices(&cluster, |slice| !slice.endpoints.is_empty()).await?;
    let attaching = began.elapsed();
    let busy = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "tenant-0", "name": "app-0"}});
    let address = eventually("the busy app", async || {
        let address =
            format!("{}:80", cluster.get(&busy).await?["spec"]["clusterIP"].as_str().context("no address")?)
                .parse()?;
        ensure!(
            get(address, "app", "/").await?.header("x-keda-http-cold-start").is_some(),
            "it is not attached yet"
        );
        Ok(address)
    });
    let load = Load::start(address.await?, "app").await?;

    progress.begin("Rolling the interceptors out", 1);
    let pods = Api::<Pod>::namespaced(cluster.client.clone(), "rouse");
    let list = async || {
        anyhow::Ok(
            pods.list(&ListParams::default().labels("app.kubernetes.io/component=interceptor")).await?.items,
        )
    };
    let old = Vec::from_iter(list().await?.iter().map(ResourceExt::name_any));
    run("kubectl", &["rollout", "restart", INTERCEPTORS]).await?;
    let new = eventually("a new pod to be ready", async || {
        let is_ready = |pod: &Pod| {
            pod.status.iter().flat_map(|it| it.container_statuses.iter().flatten()).any(|it| it.ready)
        };
        Ok(list()
            .await?
            .iter()
            .find(|pod| is_ready(pod) && !old.contains(&pod.name_any()))
            .context("none is")?
            .name_any())
    });
    let new = new.await?;
    let turned_ready = Instant::now();
    until_all_slices(&cluster, |slice| {
        slice
            .endpoints
            .iter()
            .any(|it| it.target_ref.as_ref().and_then(|pod| pod.name.as_ref()) == Some(&new))
    })
    .await?;
    let listing = turned_ready.elapsed();
    eventually("the old pods to go", async || {
        ensure!(list().await?.iter().all(|pod| !old.contains(&pod.name_any())), "one is still there");
        Ok(())
    })
    .await?;
    let figures = vec![
        Figure::of("Creating and attaching them all", "s", attaching.as_secs_f64()),
        Figure::of("From a ready interceptor until every slice lists it", "s", listing.as_secs_f64())
            .at_most(TARGET_SECONDS),
        Figure::of(
            "From then until the last old one has gone",
            "s",
            (turned_ready.elapsed() - listing).as_secs_f64(),
        ),
        Figure::of("Requests meanwhile, none of which failed", "", load.finish().await? as f64),
    ];
    Ok(Table::new("rollout", format!("{SERVICES} attached Services"), figures))
}

/// Only the first app runs. The others have routes without a workload, so that KEDA's work is not measured too.
async fn add_app(cluster: &Cluster, number: usize) -> Result<()> {
    let namespace = format!("tenant-{}", number / PER_NAMESPACE);
    let name = format!("app-{number}");
    let labels = json!({ "app": name });
    let apply = async |api_version: &str, kind: &str, spec: Value| {
        let metadata = json!({"namespace": namespace, "name": name});
        cluster
            .apply(&json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}))
            .await
    };
    cluster.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})).await?;
    if number == 0 {
        let container = json!({"name": "app", "image": "rouse-testkit", "args": ["app"], "env": [{"name": "APP_NAME", "value": name}]});
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
        apply("apps/v1", "Deployment", json!({"selector": {"matchLabels": labels}, "template": template}))
            .await?;
    }
    apply(
        "v1",
        "Service",
        json!({"selector": labels, "ports": [{"name": "http", "port": 80, "targetPort": 8080}]}),
    )
    .await?;
    let route = json!({"attach": {}, "target": {"service": name}, "scalingMetric": {"concurrency": {"targetValue": 10}}});
    apply("http.keda.sh/v1beta1", "InterceptorRoute", route).await.map(drop)
}

/// Returns once each Service has a slice of Rouse's for which `condition` holds.
async fn until_all_slices(cluster: &Cluster, condition: impl Fn(&EndpointSlice) -> bool) -> Result<()> {
    let ours = watcher::Config::default().labels("http.keda.sh/attached-service");
    let mut slices =
        pin!(watcher(Api::all(cluster.client.clone()), ours).default_backoff().applied_objects());
    let mut seen = HashMap::new();
    while seen.values().filter(|holds| **holds).count() < SERVICES {
        let slice: EndpointSlice =
            soon("a slice to change", slices.next()).await?.context("the watch ended")??;
        seen.insert(slice.name_any(), condition(&slice));
    }
    Ok(())
}

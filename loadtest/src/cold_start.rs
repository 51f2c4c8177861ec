//! Where the time of a cold start goes on a real node, from the request to the answer.

use std::{
    env,
    net::SocketAddr,
    path::Path,
    pin::pin,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use kube::runtime::{WatchStreamExt, watcher};
use rouse_testkit::{
    cluster::Cluster,
    peers::http::get,
    wait::{soon, until_equal},
};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    benchmarks::Rounds,
    report::{Figure, Reading, Table},
    rig::Namespace,
};

/// Each app is described by its name, the seconds until it listens, and who runs its readiness probe.
const APPS: [(&str, u32, Prober); 5] = [
    ("At once, no probe", 0, Prober::Nobody),
    ("At once, probe", 0, Prober::Rouse),
    ("3 s, no probe", 3, Prober::Nobody),
    ("3 s, probe", 3, Prober::Rouse),
    ("3 s, probe, early release off", 3, Prober::Kubelet),
];
const PARTS: [&str; 6] = [
    "Rouse and KEDA, until `/scale` is written",
    "Making and scheduling the pod",
    "Starting its network and its container",
    "The app, until it listens",
    "From then until the answer",
    "In all",
];
/// The watches are open, and the last sample's pod has gone, within this time.
const QUIET: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
enum Prober {
    Nobody,
    Rouse,
    Kubelet,
}

pub(crate) async fn measure(ingress: SocketAddr, rounds: &Rounds<'_>) -> Result<Table> {
    let cluster = Cluster::connect(Path::new(&env::var("ROUSE_TEST_KUBECONFIG")?)).await?;
    let namespace = Namespace::create(&cluster, "cold-start").await?;
    rounds.progress.begin("Timing cold starts", rounds.count as usize * APPS.len());
    let mut samples = APPS.map(|_| Vec::new());
    for round in 0..rounds.count {
        for (index, (_, delay, prober)) in APPS.into_iter().enumerate() {
            let name = format!("app-{round}-{index}");
            let deployment = sleeping_app(&namespace, &name, delay, prober != Prober::Nobody).await?;
            if prober == Prober::Kubelet {
                let route = json!({"apiVersion": "http.keda.sh/v1beta1", "kind": "InterceptorRoute", "metadata": deployment["metadata"]});
                cluster
                    .patch(
                        &route,
                        json!({"metadata": {"annotations": {"http.keda.sh/early-release": "false"}}}),
                    )
                    .await?;
            }
            let scaled_object = json!({"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": deployment["metadata"]});
            until_equal("KEDA and the ingress controller", true, async || {
                let is_watched = cluster.get(&scaled_object).await?["status"]["hpaName"].is_string();
                Ok(is_watched && get(ingress, &name, "/is-routed").await?.text() == "yes")
            })
            .await?;
            samples[index].push(time(&cluster, ingress, &name, &deployment).await?);
            cluster.delete(&deployment).await?;
            rounds.progress.step();
        }
    }
    let figures = PARTS.iter().enumerate().map(|(part, &name)| {
        let readings = APPS
            .iter()
            .zip(&samples)
            .map(|((app, ..), samples)| Reading::new(app, samples.iter().map(|parts| parts[part]).collect()));
        Figure::new(name, "ms", readings.collect())
    });
    Ok(Table::new("cold-start", "A cold start", figures.collect()))
}

/// Returns the milliseconds of each of `PARTS`.
async fn time(cluster: &Cluster, ingress: SocketAddr, name: &str, deployment: &Value) -> Result<[f64; 6]> {
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": deployment["metadata"]});
    let request = async {
        sleep(QUIET).await;
        let asked = SystemTime::now();
        let reply = get(ingress, name, "/").await?;
        let answered = SystemTime::now();
        ensure!(reply.header("x-keda-http-cold-start") == Some("true"), "{reply:?}");
        let start_times: [SystemTime; 2] = serde_json::from_value(reply.json()?["start_times"].take())?;
        Ok((asked, start_times, answered))
    };
    let ((asked, [started, listening], answered), scaled, scheduled) = tokio::try_join!(
        request,
        first_seen(cluster, deployment, name, |deployment| deployment["spec"]["replicas"] == 1),
        first_seen(cluster, &pod, name, |pod| pod["spec"]["nodeName"].is_string()),
    )?;
    let spans = [
        (asked, scaled),
        (scaled, scheduled),
        (scheduled, started),
        (started, listening),
        (listening, answered),
        (asked, answered),
    ];
    Ok(spans.map(|(from, to)| to.duration_since(from).unwrap_or_default().as_secs_f64() * 1e3))
}

/// Watches the app's objects of the same kind as `like`, until one passes `test`.
async fn first_seen(
    cluster: &Cluster,
    like: &Value,
    app: &str,
    test: impl Fn(&Value) -> bool,
) -> Result<SystemTime> {
    let config = watcher::Config::default().labels(&format!("kubernetes.io/service-name={app}"));
    let mut objects = pin!(watcher(cluster.locate(like)?.0, config).applied_objects());
    while !test(&soon(app, objects.try_next()).await??.context("the watch ended")?.data) {}
    Ok(SystemTime::now())
}

/// Returns the app's Deployment.
async fn sleeping_app(namespace: &Namespace, name: &str, delay: u32, has_probe: bool) -> Result<Value> {
    let labels = json!({"kubernetes.io/service-name": name});
    let container = json!({
        "name": "app",
        "image": "rouse-testkit:test",
        "args": ["app"],
        "env": [{"name": "APP_NAME", "value": name}, {"name": "APP_DELAY", "value": delay.to_string()}],
        "readinessProbe": has_probe.then(|| json!({"httpGet": {"port": 8080}})),
    });
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [container], "terminationGracePeriodSeconds": 0}});
    let spec = json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": pod});
    let deployment = namespace.apply(["apps/v1", "Deployment"], name, json!({ "spec": spec })).await?;
    let spec = json!({"selector": labels, "ports": [{"port": 80, "targetPort": 8080}]});
    namespace.apply(["v1", "Service"], name, json!({ "spec": spec })).await?;

    let front = format!("{name}-ingress");
    let spec = json!({
        "target": {"service": name, "port": 80},
        "rules": [{"hosts": [name]}],
        "staticRoutes": [{"rules": [{"paths": [{"value": "/is-routed"}]}], "response": {"body": "yes"}}],
        "scalingMetric": {"concurrency": {"targetValue": 10}},
        "workload": {"name": name},
        "ingressService": {"name": front},
    });
    namespace.apply(["http.keda.sh/v1beta1", "InterceptorRoute"], name, json!({ "spec": spec })).await?;
    let path = json!({"path": "/", "pathType": "Prefix", "backend": {"service": {"name": front, "port": {"name": "proxy"}}}});
    let spec =
        json!({"ingressClassName": "rouse-test", "rules": [{"host": name, "http": {"paths": [path]}}]});
    namespace.apply(["networking.k8s.io/v1", "Ingress"], name, json!({ "spec": spec })).await?;
    Ok(deployment)
}

//! Routes, and what they lead to.

use std::net::SocketAddr;

use anyhow::Result;
use rouse_testkit::cluster::Cluster;
use serde_json::{Value, json};

/// The interceptors read the records of the install that has this name.
pub(super) const RECORDS: &str = "benchmark";

pub(crate) struct Namespace {
    pub(crate) name: &'static str,
    cluster: Cluster,
}

impl Namespace {
    pub(crate) async fn create(cluster: &Cluster, name: &'static str) -> Result<Self> {
        cluster.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await?;
        Ok(Self { name, cluster: cluster.clone() })
    }

    pub(crate) async fn apply(
        &self,
        [api_version, kind]: [&str; 2],
        name: &str,
        mut object: Value,
    ) -> Result<Value> {
        object["apiVersion"] = api_version.into();
        object["kind"] = kind.into();
        object["metadata"] =
            json!({"name": name, "namespace": self.name, "labels": {"kubernetes.io/service-name": name}});
        self.cluster.apply(&object).await
    }

    /// Adds a route for the host `NAME.test`, with its Service and its one pod, if it has one.
    pub(crate) async fn add_route(&self, name: &str, pod: Option<SocketAddr>) -> Result<()> {
        let protocol = if name == "grpc" { "kubernetes.io/h2c" } else { "http" };
        self.apply(
            ["v1", "Service"],
            name,
            json!({"spec": {"ports": [{"port": 80, "appProtocol": protocol}]}}),
        )
        .await?;
        if let Some(pod) = pod {
            self.set_pods(name, pod, 0).await?;
        }
        self.route(name, name).await
    }

    pub(crate) async fn route(&self, name: &str, service: &str) -> Result<()> {
        let spec = json!({
            "target": {"service": service, "port": 80},
            "rules": [{"hosts": [format!("{name}.test")]}],
            "scalingMetric": {"concurrency": {"targetValue": 100}, "requestRate": {"targetValue": 100}},
        });
        self.apply(["http.keda.sh/v1beta1", "InterceptorRoute"], name, json!({ "spec": spec }))
            .await
            .map(drop)
    }

    /// Makes the route `name` an attached one, and records a TCP port for its Service as the operator would.
    pub(crate) async fn attach(&self, name: &str, listener: u16) -> Result<()> {
        let metadata = json!({"name": name, "namespace": self.name});
        let route =
            json!({"apiVersion": "http.keda.sh/v1beta1", "kind": "InterceptorRoute", "metadata": metadata});
        self.cluster.patch(&route, json!({"spec": {"attach": {}}})).await?;
        let attachment =
            json!({"route": name, "ports": [{"port": 80, "listener": listener, "protocol": "tcp"}]});
        let record = format!("{RECORDS}-attached.{}", self.name);
        let metadata =
            json!({"name": record, "namespace": "default", "labels": {"http.keda.sh/record-of": RECORDS}});
        let data = json!({name: attachment.to_string()});
        self.cluster
            .apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))
            .await
            .map(drop)
    }

    /// Lists one pod that is ready, and `starting` others that are not.
    pub(crate) async fn set_pods(&self, service: &str, pod: SocketAddr, starting: usize) -> Result<()> {
        let endpoint = |ip: String, ready| json!({"addresses": [ip], "conditions": {"ready": ready}});
        let others = (1..=starting).map(|number| endpoint(format!("10.245.254.{number}"), false));
        let endpoints: Vec<_> = others.chain([endpoint(pod.ip().to_string(), true)]).collect();
        let slice = json!({"addressType": "IPv4", "ports": [{"name": "", "port": pod.port()}], "endpoints": endpoints});
        self.apply(["discovery.k8s.io/v1", "EndpointSlice"], service, slice).await.map(drop)
    }
}

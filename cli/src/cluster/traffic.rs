//! Asks one scaler of each install, through a port-forward.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::future::join_all;
use http::Request;
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, ListParams},
};
use rouse_api::ObjectKey;
use rouse_diagnosis::overview::Traffic;
use rouse_platform::{net::ListenAddress, settings::Value};
use tokio_util::task::AbortOnDropHandle;

use super::{Cluster, TIMEOUT, with_timeout};

/// The shared scalers hear tenants' fleets too.
const SCALERS: &str =
    "app.kubernetes.io/part-of=keda-add-ons-http,app.kubernetes.io/component=scaler,!http.keda.sh/fleet";
const ADDRESS_VARIABLE: &str = "KEDA_HTTP_SCALER_PAGE_ADDRESS";
const MAX_REPLY_BYTES: usize = 64 << 20;

impl Cluster {
    /// By `NAMESPACE/NAME`. Fails only if no scaler answers.
    pub(crate) async fn traffic(&self, namespace: Option<&str>) -> Result<HashMap<String, Traffic>> {
        let (resource, scalers) = (ApiResource::erase::<Pod>(&()), ListParams::default().labels(SCALERS));
        let pods = self.list(&resource, self.rouse_namespace.as_deref(), scalers).await;
        let pods = pods.context("cannot find a scaler; try --rouse-namespace")?;
        let mut installs = BTreeMap::new();
        for pod in pods.into_iter().filter_map(|pod| pod.try_parse::<Pod>().ok()) {
            let install = (pod.namespace(), pod.labels().get("app.kubernetes.io/instance").cloned());
            installs.extend(page_port(&pod).map(|port| (install, (ObjectKey::of(&pod.metadata), port))));
        }
        ensure!(
            !installs.is_empty(),
            "no scaler is ready, in which case nothing wakes, or none has scaler.page.enabled"
        );
        let path = format!("/traffic?namespace={}", namespace.unwrap_or_default());
        let answers = join_all(installs.values().map(async |(pod, port)| {
            let answer = tokio::time::timeout(TIMEOUT, self.ask(pod, *port, &path)).await;
            answer.map_err(Into::into).flatten().with_context(|| format!("cannot ask scaler {pod}"))
        }));
        let (answers, failures): (Vec<_>, Vec<_>) = answers.await.into_iter().partition(Result::is_ok);
        let mut all = failures.into_iter().find(|_| answers.is_empty()).unwrap_or(Ok(HashMap::new()))?;
        for (route, traffic) in answers.into_iter().flatten().flatten() {
            // Two installs may watch one route, and only one get its requests.
            if traffic.last_request.is_some() || !all.contains_key(&route) {
                all.insert(route, traffic);
            }
        }
        Ok(all)
    }

    async fn ask(&self, pod: &ObjectKey, port: u16, path: &str) -> Result<HashMap<String, Traffic>> {
        let pods = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace);
        let mut forward = with_timeout(pods.portforward(&pod.name, &[port]))
            .await
            .context("no port-forward, which takes the right to pods/portforward")?;
        let stream = forward.take_stream(port).context("the port was not forwarded")?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let response = sender
            .send_request(Request::get(path).header("host", "localhost").body(Empty::<Bytes>::new())?)
            .await?;
        ensure!(response.status().is_success(), "it answers {}", response.status());
        let body = Limited::new(response.into_body(), MAX_REPLY_BYTES).collect().await;
        forward.abort();
        Ok(serde_json::from_slice(&body.map_err(anyhow::Error::from_boxed)?.to_bytes())?)
    }
}

/// Of a pod that is ready.
fn page_port(pod: &Pod) -> Option<u16> {
    let conditions =
        pod.status.as_ref()?.conditions.as_ref().filter(|_| pod.metadata.deletion_timestamp.is_none())?;
    conditions.iter().find(|condition| condition.type_ == "Ready" && condition.status == "True")?;
    let mut variables = pod.spec.iter().flat_map(|spec| &spec.containers).flat_map(|it| &it.env).flatten();
    Some(ListenAddress::parse(variables.find(|it| it.name == ADDRESS_VARIABLE)?.value.as_ref()?).ok()?.port)
}

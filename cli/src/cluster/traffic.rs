//! Asks one scaler of each install for the routes' traffic, through a port-forward.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::ListParams};
use rouse_api::ObjectKey;
use rouse_diagnosis::overview::Traffic;
use rouse_platform::{json_client::get_json, net::ListenAddress, settings::Value};

use super::{Cluster, TIMEOUT, with_timeout};

/// This selector leaves out tenants' fleets, because the shared scalers know their traffic too.
pub(crate) const SCALERS: &str =
    "app.kubernetes.io/part-of=keda-add-ons-http,app.kubernetes.io/component=scaler,!http.keda.sh/fleet";
const ADDRESS_VARIABLE: &str = "KEDA_HTTP_SCALER_PAGE_ADDRESS";
const MAX_REPLY_BYTES: usize = 64 << 20;

impl Cluster {
    /// Returns each route's traffic under the key `NAMESPACE/NAME`. It fails only if no scaler answers.
    pub(crate) async fn traffic(&self, namespace: Option<&str>) -> Result<HashMap<String, Traffic>> {
        let scalers = ListParams::default().labels(SCALERS);
        let pods = self.list_typed::<Pod>(self.rouse_namespace.as_deref(), scalers).await;
        let pods = pods.context("cannot find a scaler; try --rouse-namespace")?;
        let mut installs = BTreeMap::new();
        for pod in pods {
            let install = (pod.namespace(), pod.labels().get("app.kubernetes.io/instance").cloned());
            if let Some(port) = page_port(&pod) {
                installs.insert(install, (ObjectKey::of(&pod.metadata), port));
            }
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
        let mut answers = answers.await;
        if answers.iter().all(Result::is_err) {
            return answers.swap_remove(0);
        }
        let mut all = HashMap::new();
        for (route, traffic) in answers.into_iter().flatten().flatten() {
            // Two installs may watch one route. The answer of the one that gets its requests wins.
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
        let traffic = get_json(stream, path, MAX_REPLY_BYTES).await;
        forward.abort();
        traffic.map_err(anyhow::Error::from_boxed)
    }
}

/// Returns the port of the scaler's live page, or `None` if the pod is not ready or serves no page.
fn page_port(pod: &Pod) -> Option<u16> {
    let conditions =
        pod.status.as_ref()?.conditions.as_ref().filter(|_| pod.metadata.deletion_timestamp.is_none())?;
    conditions.iter().find(|condition| condition.type_ == "Ready" && condition.status == "True")?;
    let mut variables = pod.spec.iter().flat_map(|spec| &spec.containers).flat_map(|it| &it.env).flatten();
    Some(ListenAddress::parse(variables.find(|it| it.name == ADDRESS_VARIABLE)?.value.as_ref()?).ok()?.port)
}

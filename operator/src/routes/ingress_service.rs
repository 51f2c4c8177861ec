//! The Service in a route's namespace that leads to the interceptor. `mirror` gives it endpoints.

use kube::{Resource, api::DynamicObject};
use rouse_api::{crd::IngressService, service::INGRESS_SERVICE_LABEL};
use serde::Deserialize;
use serde_json::json;

use rouse_platform::cluster::status::Verdict;

use crate::{
    cache::{Cache, RouteId},
    children::{Family, Kind, Writes},
    controller::Key,
};

/// Returns the writes, and what `Wired` says if they succeed.
pub(super) fn plan(
    cache: &Cache,
    (kind, key): &RouteId,
    route: &DynamicObject,
) -> (Option<Writes>, Option<Verdict>) {
    let writes = |wanted| Some(cache.writes_for(Key::Route(*kind, key.clone()), wanted));
    let spec = match Option::<IngressService>::deserialize(&route.data["spec"]["ingressService"]) {
        Ok(Some(spec)) => spec,
        Ok(None) => return (writes(Family::new()), None),
        Err(error) => {
            return (None, Some(Verdict::no("InvalidSpec", format!("spec.ingressService: {error}"))));
        }
    };
    if !cache.installation.ingress_services {
        let message =
            "This installation keeps no ingress Services. Ask an admin to set ingressServices.enabled.";
        return (None, Some(Verdict::no("Disabled", message)));
    }
    let (namespace, name) = (&cache.installation.namespace, cache.proxy_for(&key.namespace));
    let Some(proxy) = cache.admin_object(Kind::Service, name) else {
        let message = format!(
            "The operator does not see the interceptor's Service {namespace}/{name}. \
             Ask an admin to check KEDA_HTTP_OPERATOR_PROXY_SERVICE and the operator's rights."
        );
        return (None, Some(Verdict::no("InterceptorNotFound", message)));
    };
    let ports = proxy["spec"]["ports"].as_array().into_iter().flatten();
    let ports = ports
        .map(|port| json!({"name": port["name"], "port": port["port"], "appProtocol": port["appProtocol"]}));
    let service = json!({
        "metadata": {
            "labels": {INGRESS_SERVICE_LABEL: "true"},
            "annotations": spec.annotations,
            "ownerReferences": [route.controller_owner_ref(&kind.resource())],
        },
        "spec": {"type": spec.kind, "ports": ports.collect::<Vec<_>>()},
    });
    let verdict = Verdict::yes("Reconciled", format!("Service {} leads to {namespace}/{name}.", spec.name));
    (writes([((Kind::Service, key.sibling(&spec.name)), service)].into()), Some(verdict))
}

//! Copies the interceptor's EndpointSlices to a route's ingress Service.

use rouse_api::{
    ObjectKey,
    service::{INGRESS_SERVICE_LABEL, SERVICE_NAME_LABEL},
};
use serde_json::{Value, json};

use crate::{
    FIELD_MANAGER,
    cache::Cache,
    children::{Family, Kind, Writes, digest},
    controller::Key,
};

/// Names the Service that a slice is copied from.
const SOURCE: &str = "http.keda.sh/copied-from";

pub(crate) fn plan(cache: &Cache, key: &ObjectKey) -> Writes {
    let service = cache.children.get(&(Kind::Service, key.clone()));
    let service = service.filter(|service| service["metadata"]["labels"][INGRESS_SERVICE_LABEL].is_string());
    let wanted = service.map(|service| copies(cache, key, service)).unwrap_or_default();
    cache.writes_for(Key::Mirror(key.clone()), wanted)
}

/// The ingress Services of a namespace that have endpoints of this Service of the admin namespace.
pub(crate) fn followers<'a>(
    cache: &'a Cache,
    namespace: &'a str,
    source: &'a str,
) -> impl Iterator<Item = &'a str> {
    let copies = cache.children.all().filter(move |((kind, key), slice)| {
        *kind == Kind::EndpointSlice
            && *key.namespace == *namespace
            && slice["metadata"]["annotations"][SOURCE] == source
    });
    copies.filter_map(|(_, slice)| slice["metadata"]["labels"][SERVICE_NAME_LABEL].as_str())
}

fn copies(cache: &Cache, key: &ObjectKey, service: &Value) -> Family {
    let source = cache.proxy_for(&key.namespace);
    // An uninstall takes the operator with the interceptors, and addresses left behind would soon
    // be other pods'. With the operator's role as their owner, the garbage collector removes them.
    let owner = cache.own_role(&key.namespace).map_or_else(
        || json!({"apiVersion": "v1", "kind": "Service", "name": *key.name, "uid": service["metadata"]["uid"]}),
        |role| json!(role),
    );
    let metadata = json!({
        "labels": {
            SERVICE_NAME_LABEL: *key.name,
            INGRESS_SERVICE_LABEL: "true",
            "endpointslice.kubernetes.io/managed-by": FIELD_MANAGER,
        },
        "annotations": {SOURCE: source},
        "ownerReferences": [owner],
    });
    let occupied = cache.admin_slices(source).filter(|(_, slice)| slice["endpoints"][0].is_object());
    let copies = occupied.map(|(original, slice)| {
        let name = format!("{}-{:08x}", key.name, digest(&original.name) as u32);
        let copy = json!({
            "metadata": metadata,
            "addressType": slice["addressType"],
            "ports": slice["ports"],
            "endpoints": slice["endpoints"],
        });
        ((Kind::EndpointSlice, key.sibling(&name)), copy)
    });
    copies.collect()
}

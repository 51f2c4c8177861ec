//! Types and schemas that several CRDs use.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A condition on one request header.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct HeaderCondition {
    /// Name of the header, in any case.
    #[schemars(length(min = 1))]
    pub name: String,
    /// Must equal one whole header line. Without it, the header only has to be present.
    pub value: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct IngressService {
    /// Name of the Service. It must not exist yet.
    #[schemars(length(max = 63), pattern(r"^[a-z]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// Its type. `ClusterIP` if unset.
    #[serde(rename = "type")]
    pub kind: Option<ServiceType>,
    /// Its port for plain HTTP. The interceptor's own if unset, which is 8080 by default.
    #[schemars(range(min = 1, max = 65535))]
    pub port: Option<i32>,
    /// Its port for TLS, if the interceptor has one. The interceptor's own if unset, which is 8443 by default.
    #[serde(rename = "tlsPort")]
    #[schemars(range(min = 1, max = 65535))]
    pub tls_port: Option<i32>,
    /// Its annotations, such as those that a cloud's load balancer reads.
    pub annotations: Option<BTreeMap<String, String>>,
    /// For the types `NodePort` and `LoadBalancer`. `Local` if unset. With `Cluster`, every node takes
    /// traffic, but clients arrive with a node's address, and so their forwarding headers are trusted.
    #[serde(rename = "externalTrafficPolicy")]
    pub external_traffic_policy: Option<TrafficPolicy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum TrafficPolicy {
    Local,
    Cluster,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum ServiceType {
    ClusterIP,
    NodePort,
    LoadBalancer,
}

pub(super) fn conditions_schema(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "items": generator.subschema_for::<Condition>(),
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
    })
}

/// Admits any value, since a CRD's schema cannot say "a string, a number or a boolean" or "a string or an object".
pub(super) fn anything(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}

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

pub(super) fn conditions_schema(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "items": generator.subschema_for::<Condition>(),
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
    })
}

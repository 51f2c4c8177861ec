//! The custom resources as users write them.
//!
//! Doc comments in these modules become the descriptions in the CRDs and in the reference manual.
//! Durations stay strings, so that a bad one is reported with its field and not as a decoding
//! failure of the whole object.

mod duck;
mod http_scaled_object;
mod http_scaling_components;
mod interceptor_route;
mod registration;
mod shared;
mod wake;

pub use duck::*;
pub use http_scaled_object::*;
pub use http_scaling_components::*;
pub use interceptor_route::*;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use kube::CustomResourceExt;
pub use registration::*;
pub use shared::*;
pub use wake::*;

/// Returns every CRD that Rouse serves.
pub fn definitions() -> Vec<CustomResourceDefinition> {
    let mut definitions = vec![
        HTTPScaledObject::crd(),
        InterceptorRoute::crd(),
        HTTPScalingComponents::crd(),
        ExternalScalerRegistration::crd(),
        ClusterExternalScalerRegistration::crd(),
        ScalableKind::crd(),
        ScaleAdapter::crd(),
    ];
    let versions = definitions.iter_mut().flat_map(|definition| &mut definition.spec.versions);
    versions.filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut()).for_each(prune_nulls);
    definitions
}

/// Makes the API server drop `field: null`, as it does under the add-on's CRDs. A stored null would
/// skip the field's default.
fn prune_nulls(schema: &mut JSONSchemaProps) {
    schema.nullable = None;
    if let Some(choices) = &mut schema.enum_ {
        choices.retain(|choice| !choice.0.is_null());
    }
    schema.properties.iter_mut().flat_map(|properties| properties.values_mut()).for_each(prune_nulls);
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &mut schema.items {
        prune_nulls(items);
    }
}

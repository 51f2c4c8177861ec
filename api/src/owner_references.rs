//! Recognises an object's owners.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ApiResource, ObjectMeta};

use crate::{route::RouteKind, scaled_object::group_of};

/// Returns the owner of this kind and group, in any version. Another API group may have a kind of the same name.
pub fn owner_of_kind<'a>(metadata: &'a ObjectMeta, resource: &ApiResource) -> Option<&'a OwnerReference> {
    let mut owners = metadata.owner_references.iter().flatten();
    owners.find(|owner| owner.kind == resource.kind && group_of(&owner.api_version) == resource.group)
}

/// Returns the route, of either kind, that owns an object.
pub fn owning_route(metadata: &ObjectMeta) -> Option<(RouteKind, &OwnerReference)> {
    RouteKind::ALL.into_iter().find_map(|kind| Some((kind, owner_of_kind(metadata, &kind.resource())?)))
}

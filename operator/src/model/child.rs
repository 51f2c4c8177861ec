//! A child is an object that the operator creates for a parent: a route, a fleet, a labelled object or an
//! attached Service.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    sync::Arc,
};

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Service, ServiceAccount},
    discovery::v1::EndpointSlice,
    networking::v1::NetworkPolicy,
    policy::v1::PodDisruptionBudget,
    rbac::v1::{Role, RoleBinding},
};
use kube::api::{DynamicObject, ObjectMeta};
use rouse_api::{
    ObjectKey,
    attach::{CHILD_LABEL, PODS_OF_LABEL},
    is_dns_name,
    owner_references::owning_route,
    scaled_object::group_of,
    service::{INGRESS_SERVICE_LABEL, SERVICE_NAME_LABEL},
};
use serde::Serialize;

use super::{ATTACHED_NAMESPACE, Key, Kind, ObjectId};

/// Every object of a fleet has this label, with the fleet's name as its value.
pub(crate) const FLEET_LABEL: &str = "http.keda.sh/fleet";
/// The names of a fleet's Roles and RoleBindings in the tenant's namespace start with this.
pub(crate) const TENANT_ROLE_PREFIX: &str = "rouse-fleet-";
/// Every child of a labelled object has this label. An annotation of the same name holds the name of the
/// parent's ScalableKind, which may be too long for a label.
pub(crate) const PROJECTED: &str = "duck.keda.sh/projected-from";
/// On a mirrored EndpointSlice, this annotation names the Service whose endpoints it has.
pub(crate) const COPIED_FROM: &str = "http.keda.sh/copied-from";

/// The port for TLS has this name, in the interceptors' Service and so in each ingress Service.
pub(crate) const TLS_PORT_NAME: &str = "proxy-tls";

/// The children of one parent. A wanted child has its name and namespace only in its key.
pub(crate) type Children = BTreeMap<ObjectId, Child>;

#[derive(Clone, Serialize)]
#[serde(untagged)]
pub(crate) enum Child {
    Role(Arc<Role>),
    RoleBinding(Arc<RoleBinding>),
    ServiceAccount(Arc<ServiceAccount>),
    Service(Arc<Service>),
    NetworkPolicy(Arc<NetworkPolicy>),
    EndpointSlice(Arc<EndpointSlice>),
    PodDisruptionBudget(Arc<PodDisruptionBudget>),
    Deployment(Arc<Deployment>),
    /// The spec of a projected child stays JSON, because it is copied from a user's scaling block.
    Projected(Arc<DynamicObject>),
}

impl Child {
    pub(crate) fn metadata(&self) -> &ObjectMeta {
        match self {
            Self::Role(object) => &object.metadata,
            Self::RoleBinding(object) => &object.metadata,
            Self::ServiceAccount(object) => &object.metadata,
            Self::Service(object) => &object.metadata,
            Self::NetworkPolicy(object) => &object.metadata,
            Self::EndpointSlice(object) => &object.metadata,
            Self::PodDisruptionBudget(object) => &object.metadata,
            Self::Deployment(object) => &object.metadata,
            Self::Projected(object) => &object.metadata,
        }
    }

    pub(crate) fn is_terminating(&self) -> bool {
        self.metadata().deletion_timestamp.is_some()
    }

    pub(crate) fn as_service(&self) -> Option<&Service> {
        if let Self::Service(service) = self { Some(service) } else { None }
    }

    pub(crate) fn as_endpoint_slice(&self) -> Option<&Arc<EndpointSlice>> {
        if let Self::EndpointSlice(slice) = self { Some(slice) } else { None }
    }

    pub(crate) fn as_deployment(&self) -> Option<&Deployment> {
        if let Self::Deployment(deployment) = self { Some(deployment) } else { None }
    }
}

/// Finds an object's parent by its labels and owners. Returns `None` if the object is no child of ours.
pub(crate) fn parent_of(kind: Kind, metadata: &ObjectMeta, admin_namespace: &str) -> Option<Key> {
    let key = ObjectKey::of(metadata);
    let attached = match kind {
        Kind::Service => label(metadata, PODS_OF_LABEL),
        Kind::NetworkPolicy | Kind::EndpointSlice | Kind::InterceptorRoute => label(metadata, CHILD_LABEL),
        _ => None,
    };
    if let Some(service) = attached {
        // A tenant can write this annotation too, but not in the admin namespace.
        let namespace =
            annotation(metadata, ATTACHED_NAMESPACE).filter(|_| *key.namespace == *admin_namespace);
        Some(Key::Attachment(ObjectKey::new(namespace.unwrap_or(&key.namespace), service)))
    } else if kind.is_projected() {
        let scalable_kind = annotation(metadata, PROJECTED)?;
        // The group matters, since a copy of a projected route passes this annotation to its ScaledObject.
        let group = scalable_kind.split_once('.').map_or("", |(_, group)| group);
        let mut owners = metadata.owner_references.iter().flatten();
        let owner = owners.find(|it| it.controller == Some(true) && group_of(&it.api_version) == group)?;
        Some(Key::LabelledObject(scalable_kind.into(), key.sibling(&owner.name)))
    } else if !has_label(metadata, INGRESS_SERVICE_LABEL) {
        // A tenant can write this label, and no fleet has a name that is not a DNS name.
        let fleet = label(metadata, FLEET_LABEL).filter(|name| is_dns_name(name))?;
        let could_be_ours = *key.namespace == *admin_namespace || key.name.starts_with(TENANT_ROLE_PREFIX);
        could_be_ours.then(|| Key::Fleet(ObjectKey::new(admin_namespace, fleet)))
    } else if kind == Kind::EndpointSlice {
        Some(Key::Endpoints(key.sibling(label(metadata, SERVICE_NAME_LABEL)?)))
    } else {
        owning_route(metadata).map(|(kind, owner)| Key::Route(kind, key.sibling(&owner.name)))
    }
}

pub(crate) fn label<'a>(metadata: &'a ObjectMeta, name: &str) -> Option<&'a str> {
    Some(metadata.labels.as_ref()?.get(name)?)
}

pub(crate) fn has_label(metadata: &ObjectMeta, name: &str) -> bool {
    label(metadata, name).is_some()
}

pub(crate) fn annotation<'a>(metadata: &'a ObjectMeta, name: &str) -> Option<&'a str> {
    Some(metadata.annotations.as_ref()?.get(name)?)
}

pub(crate) fn string_map(entries: &[(&str, &str)]) -> BTreeMap<String, String> {
    entries.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

/// Returns a hash that is the same in every process. Children's names and annotations contain such hashes.
pub(crate) fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

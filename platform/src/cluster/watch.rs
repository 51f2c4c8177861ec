//! Describes a watch on one kind of object. [`Watch::feed`] starts it.
//!
//! This is not kube's watcher, for three reasons: an object that fails to decode must not fail the
//! list that it is in, a kind whose CRD is missing must count as empty, and staleness can only be
//! measured by someone who sees bookmarks.

use kube::{
    Client, Resource,
    api::{ApiResource, ListParams},
};

use crate::quota::Quota;

#[derive(Clone)]
pub struct Watch {
    pub(super) client: Client,
    pub(super) resource: ApiResource,
    pub(super) selectors: ListParams,
    pub(super) optional: bool,
    pub(super) required: bool,
    pub(super) quota: Option<Quota>,
}

impl Watch {
    pub fn new(client: &Client, resource: ApiResource) -> Self {
        let client = client.clone();
        Self {
            client,
            resource,
            selectors: ListParams::default(),
            optional: false,
            required: false,
            quota: None,
        }
    }

    pub fn of<K: Resource<DynamicType = ()>>(client: &Client) -> Self {
        Self::new(client, ApiResource::erase::<K>(&()))
    }

    pub fn labels(self, selector: String) -> Self {
        Self { selectors: self.selectors.labels(&selector), ..self }
    }

    /// Watches only the object of this name, so RBAC need allow no other.
    pub fn named(self, name: &str) -> Self {
        self.fields(&format!("metadata.name={name}"))
    }

    pub fn fields(self, selector: &str) -> Self {
        Self { selectors: self.selectors.fields(selector), ..self }
    }

    /// Treats an empty list as a failure, so that the feed is not synced until an object exists.
    pub(super) fn required(self) -> Self {
        Self { required: true, ..self }
    }

    /// Lets the feed sync even without permission to list the kind.
    pub fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    pub fn quota(self, quota: Quota) -> Self {
        Self { quota: Some(quota), ..self }
    }
}

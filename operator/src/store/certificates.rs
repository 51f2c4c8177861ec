//! The Secrets and APIServices for mutual TLS, and the progress of making KEDA read its certificate.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use rouse_api::ObjectKey;

use super::index::set;
use crate::model::{Change, Reload, ReloadStep};

#[derive(Default)]
pub(crate) struct Certificates {
    pub(crate) authority: Option<Box<Secret>>,
    pub(crate) holders: BTreeMap<ObjectKey, Box<Secret>>,
    /// Maps each APIService to its `caBundle`.
    pub(crate) api_services: BTreeMap<ObjectKey, ByteString>,
    /// Maps each ScaledObject that is not ready, or is between the two writes of a reload, to its next write.
    pub(crate) reloads: BTreeMap<ObjectKey, Reload>,
    /// KEDA is being made to read the certificates that have this digest.
    pub(crate) issued_digest: Option<String>,
    /// These ScaledObjects were not ready when the certificates were issued, and still need a reload.
    pub(crate) pending_reloads: BTreeSet<ObjectKey>,
}

impl Certificates {
    /// Removing a spare field is always due. Setting one is due once for each issue of the certificates.
    pub(crate) fn due_reload(&self, key: &ObjectKey) -> Option<&Reload> {
        let reload = self.reloads.get(key)?;
        (matches!(reload.step, ReloadStep::Remove(_)) || self.pending_reloads.contains(key)).then_some(reload)
    }

    pub(super) fn begin_reloads(&mut self, digest: String) -> Vec<Change> {
        self.issued_digest = Some(digest);
        self.pending_reloads = self.reloads.keys().cloned().collect();
        let reloads = self.reloads.keys().cloned().map(Change::Reload);
        [Change::Certificates].into_iter().chain(reloads).collect()
    }

    pub(super) fn set_reload(&mut self, key: ObjectKey, reload: Option<Reload>) -> Vec<Change> {
        let was_last_step = reload.is_none() && self.pending_reloads.remove(&key);
        set(&mut self.reloads, key.clone(), reload);
        if was_last_step {
            return vec![Change::Certificates];
        }
        if self.due_reload(&key).is_some() { vec![Change::Reload(key)] } else { Vec::new() }
    }
}

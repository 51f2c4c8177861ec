//! What the operator knows for attaching Services: the objects around them, their ports, and how far each has got.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use rouse_api::{
    ObjectKey,
    attach::{self, Attachment, listener_id},
    in_namespace,
    service::{Endpoints, PodState},
};
use rouse_diagnosis::attach::Inventory;

use super::index::{Index, set};
use crate::model::{AttachEvent, Change, Listeners, PodId, Progress};

#[derive(Default)]
pub(crate) struct Attachments {
    pub(crate) inventory: Inventory,
    /// The records give these Services their ports.
    pub(crate) recorded: BTreeMap<ObjectKey, Attachment>,
    pub(crate) last_listener: Option<u16>,
    pub(crate) progress: BTreeMap<ObjectKey, Box<Progress>>,
    /// The interceptors that were ready when they were last asked gave these answers.
    pub(crate) listeners: HashMap<PodId, Listeners>,
    /// Each slice of a private Service has the attached Service and its number of ready pods.
    private_slices: BTreeMap<ObjectKey, (ObjectKey, usize)>,
    private_slices_by_service: Index<ObjectKey, ObjectKey>,
    pub(crate) role: Option<OwnerReference>,
}

impl Attachments {
    /// Returns the ready pods that an attached Service's private Service lists, or `None` until it has a slice.
    pub(crate) fn ready_pods(&self, service: &ObjectKey) -> Option<usize> {
        let slices =
            self.private_slices_by_service.get(service).filter_map(|slice| self.private_slices.get(slice));
        slices.map(|(_, ready)| *ready).reduce(|one, other| one + other)
    }

    /// Returns how many more ports a namespace may have. It never gets more than it leaves for all the others.
    pub(crate) fn room_for(&self, namespace: &str, range_size: usize) -> usize {
        let own: usize = in_namespace(&self.recorded, namespace).map(|(_, it)| it.ports.len()).sum();
        let all: usize = self.recorded.values().map(|it| it.ports.len()).sum();
        range_size.saturating_sub(all + own) / 2
    }

    /// Returns the Services that are asked for, or have anything left of being attached.
    fn concerned(&self) -> Vec<ObjectKey> {
        self.progress.keys().cloned().collect()
    }

    pub(super) fn apply(&mut self, event: AttachEvent, admin_namespace: &str) -> Option<Change> {
        let services = match event {
            AttachEvent::Namespace(name, metadata) => {
                self.inventory.set_namespace(name, metadata.map(|it| *it))
            }
            AttachEvent::Service(key, service) => self.inventory.set_service(key, service.map(|it| *it)),
            AttachEvent::Workload(kind, key, workload) => {
                self.inventory.set_workload(kind, &key, workload.map(|it| *it))
            }
            AttachEvent::Ingress(key, backends) => self.inventory.set_ingress(key, backends),
            AttachEvent::Policy(key, policy) => {
                let namespace = key.namespace.clone();
                self.inventory.set_policy(key, policy.map(|it| *it)).then_some(())?;
                // Another tenant's policy matters only until a Service is attached.
                let matters = |service: &&ObjectKey| {
                    *namespace == *admin_namespace
                        || service.namespace == namespace
                        || !self.inventory.service(service).is_some_and(|it| attach::is_marked(it))
                };
                self.progress.keys().filter(matters).cloned().collect()
            }
            AttachEvent::OtherPolicy(key, exists) => {
                let existed =
                    set(&mut self.inventory.other_policies, key.clone(), exists.then_some(())).is_some();
                let is_for_all = key.namespace.is_empty() || *key.namespace == *admin_namespace;
                let matters = |service: &&ObjectKey| is_for_all || service.namespace == key.namespace;
                (existed != exists).then(|| self.progress.keys().filter(matters).cloned().collect())?
            }
            AttachEvent::PrivateSlice(key, slice) => self.set_private_slice(key, slice),
            AttachEvent::Role(role) => {
                // The last version stays in force, so that a deletion orphans no child.
                self.role = Some(role?);
                self.concerned()
            }
            AttachEvent::Listeners(answers) => self.set_listeners(answers.into_iter().collect()),
            AttachEvent::Progress(service, after) => {
                let before = set(&mut self.progress, service.clone(), after.clone());
                let wishes = |progress: &Option<Box<Progress>>| {
                    progress.as_ref().map(|it| (it.route.clone(), it.ports.clone()))
                };
                let ports = wishes(&before) != wishes(&after);
                return (before != after).then_some(Change::Progress { service, ports });
            }
        };
        Some(Change::Attachable(services))
    }

    pub(super) fn set_record(&mut self, namespace: &Arc<str>, services: attach::Attachments) -> Change {
        let before = Vec::from_iter(in_namespace(&self.recorded, namespace).map(|(key, _)| key.name.clone()));
        let mut changed = Vec::new();
        for name in BTreeSet::from_iter(before.iter().chain(services.keys())) {
            let key = ObjectKey { namespace: namespace.clone(), name: name.clone() };
            if set(&mut self.recorded, key.clone(), services.get(name).cloned()).as_ref()
                != services.get(name)
            {
                changed.push(key);
            }
        }
        Change::Attachable(changed)
    }

    fn set_private_slice(&mut self, key: ObjectKey, slice: Option<Endpoints>) -> Vec<ObjectKey> {
        let after =
            slice.map(|it| (it.service, it.pods.iter().filter(|pod| pod.state == PodState::Ready).count()));
        let before = set(&mut self.private_slices, key.clone(), after.clone());
        let [before, after] = [before, after].map(|slice| Vec::from_iter(slice.map(|(service, _)| service)));
        self.private_slices_by_service.replace(&key, &before, &after);
        [before, after].concat()
    }

    fn set_listeners(&mut self, after: HashMap<PodId, Listeners>) -> Vec<ObjectKey> {
        let before = std::mem::replace(&mut self.listeners, after);
        let changed =
            Vec::from_iter(self.listeners.iter().filter(|(pod, answer)| before.get(*pod) != Some(answer)));
        let differs = |id| {
            changed.iter().any(|(pod, after)| match before.get(*pod) {
                Some(before @ Listeners::Open(_)) => before.has(id) != after.has(id),
                _ => true,
            })
        };
        let affected = self
            .recorded
            .iter()
            .filter(|(service, it)| it.ports.iter().any(|port| differs(listener_id(service, port))));
        affected.map(|(service, _)| service.clone()).collect()
    }
}

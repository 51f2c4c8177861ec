//! The objects that decide whether Services can be attached, without the parts that decide nothing.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use k8s_openapi::api::{core::v1::Service, networking::v1::NetworkPolicySpec};
use kube::api::ObjectMeta;
use rouse_api::{
    ObjectKey,
    attach::{ATTACHED, IngressBackend, Workload, WorkloadKind},
    in_namespace,
};

/// Longer annotations, such as kubectl's copy of the manifest, are never settings.
const MAX_ANNOTATION: usize = 512;

#[derive(Default)]
pub struct Inventory {
    namespaces: HashMap<Arc<str>, ObjectMeta>,
    services: BTreeMap<ObjectKey, Arc<Service>>,
    services_by_label: LabelIndex,
    /// The name in each key starts with the workload's kind.
    workloads: BTreeMap<ObjectKey, Workload>,
    workloads_by_label: LabelIndex,
    ingresses: BTreeMap<ObjectKey, Vec<IngressBackend>>,
    pub(super) policies: BTreeMap<ObjectKey, NetworkPolicySpec>,
    /// These are network plugins' own policies. Each name starts with the kind, and a cluster-wide one has no namespace.
    pub other_policies: BTreeMap<ObjectKey, ()>,
}

/// The setters take `None` for an object that is gone. They return the Services whose assessment may have changed.
impl Inventory {
    pub fn set_namespace(&mut self, name: Arc<str>, metadata: Option<ObjectMeta>) -> Vec<ObjectKey> {
        let after = metadata.map(|it| {
            trimmed(ObjectMeta { labels: it.labels, annotations: it.annotations, ..Default::default() })
        });
        if self.namespaces.get(&name) == after.as_ref() {
            return Vec::new();
        }
        self.namespaces.remove(&name);
        self.namespaces.extend(after.map(|after| (name.clone(), after)));
        self.services_in(&name).cloned().collect()
    }

    pub fn set_service(&mut self, key: ObjectKey, service: Option<Service>) -> Vec<ObjectKey> {
        let mut affected = self.services_beside(&key);
        if let Some(before) = self.services.remove(&key) {
            self.services_by_label.remove(&key, selector(&before));
        }
        if let Some(service) = service {
            self.services_by_label.add(&key, selector(&service));
            let service = Service { metadata: trimmed(service.metadata), spec: service.spec, status: None };
            self.services.insert(key.clone(), Arc::new(service));
        }
        affected.extend(self.services_beside(&key));
        affected.push(key);
        affected
    }

    pub fn set_workload(
        &mut self,
        kind: WorkloadKind,
        key: &ObjectKey,
        after: Option<Workload>,
    ) -> Vec<ObjectKey> {
        let key = workload_key(key, kind, &key.name);
        if self.workloads.get(&key) == after.as_ref() {
            return Vec::new();
        }
        let before = self.workloads.remove(&key);
        let versions = before.iter().chain(&after);
        let affected = versions
            .flat_map(|it| self.services_before(&key.namespace, it))
            .map(|(key, _)| key.clone())
            .collect();
        if let Some(before) = before {
            self.workloads_by_label.remove(&key, before.pod_labels.iter());
        }
        if let Some(after) = after {
            self.workloads_by_label.add(&key, after.pod_labels.iter());
            self.workloads.insert(key, after);
        }
        affected
    }

    pub fn set_ingress(&mut self, key: ObjectKey, backends: Option<Vec<IngressBackend>>) -> Vec<ObjectKey> {
        let before = self.ingresses.remove(&key);
        let named = before.iter().chain(&backends).flatten().filter(|_| before != backends);
        let affected = named.map(|backend| key.sibling(&backend.service)).collect();
        self.ingresses.extend(backends.map(|backends| (key, backends)));
        affected
    }

    /// Returns whether the policy has changed. A policy can bear on the Services of any namespace.
    pub fn set_policy(&mut self, key: ObjectKey, after: Option<NetworkPolicySpec>) -> bool {
        let has_changed = self.policies.remove(&key) != after;
        self.policies.extend(after.map(|after| (key, after)));
        has_changed
    }

    pub fn namespace(&self, name: &str) -> Option<&ObjectMeta> {
        self.namespaces.get(name)
    }

    pub fn service(&self, key: &ObjectKey) -> Option<&Arc<Service>> {
        self.services.get(key)
    }

    pub fn all_services(&self) -> impl Iterator<Item = &ObjectKey> {
        self.services.keys()
    }

    pub fn services_in(&self, namespace: &str) -> impl Iterator<Item = &ObjectKey> {
        in_namespace(&self.services, namespace).map(|(key, _)| key)
    }

    /// Returns the workload of this kind and name in the namespace of `beside`.
    pub fn workload(&self, beside: &ObjectKey, kind: WorkloadKind, name: &str) -> Option<&Workload> {
        self.workloads.get(&workload_key(beside, kind, name))
    }

    /// Returns the workloads whose pod templates the Service selects.
    pub fn workloads_behind(&self, key: &ObjectKey) -> Vec<&Workload> {
        let Some(service) = self.services.get(key) else { return Vec::new() };
        let candidates =
            selector(service).filter_map(|label| self.workloads_by_label.get(&key.namespace, label));
        let candidates = candidates.min_by_key(|keys| keys.len()).into_iter().flatten();
        let selected = candidates
            .filter_map(|key| self.workloads.get(key))
            .filter(|it| it.is_selected_by(selector(service)));
        selected.map(|workload| self.rollout_using(key, workload).unwrap_or(workload)).collect()
    }

    /// Returns the Services that select the workload's pod template.
    pub fn services_before<'a>(
        &'a self,
        namespace: &str,
        workload: &Workload,
    ) -> impl Iterator<Item = (&'a ObjectKey, &'a Arc<Service>)> + use<'a> {
        let template = self.template_of(namespace, workload);
        let candidates =
            template.pod_labels.iter().filter_map(|label| self.services_by_label.get(namespace, label));
        let selects = |key: &&ObjectKey| {
            self.services.get(*key).is_some_and(|it| template.is_selected_by(selector(it)))
        };
        let keys = BTreeSet::from_iter(candidates.flatten().filter(selects));
        keys.into_iter().filter_map(|key| self.services.get_key_value(key))
    }

    /// Returns the Services that lead to the same workloads as this one.
    pub fn services_beside(&self, key: &ObjectKey) -> Vec<ObjectKey> {
        let workloads = self.workloads_behind(key).into_iter();
        workloads
            .flat_map(|it| self.services_before(&key.namespace, it))
            .map(|(key, _)| key.clone())
            .collect()
    }

    /// Returns the workload itself, or the Deployment that a Rollout takes its pod template from.
    pub(super) fn template_of<'a>(&'a self, namespace: &str, workload: &'a Workload) -> &'a Workload {
        let beside = ObjectKey::new(namespace, "");
        let deployment = workload.template_from.as_ref();
        deployment.and_then(|name| self.workload(&beside, WorkloadKind::Deployment, name)).unwrap_or(workload)
    }

    fn rollout_using(&self, beside: &ObjectKey, deployment: &Workload) -> Option<&Workload> {
        let following = self.workloads.range(workload_key(beside, WorkloadKind::Rollout, "")..);
        let rollouts = following
            .take_while(|(key, it)| key.namespace == beside.namespace && it.kind == WorkloadKind::Rollout);
        let uses_it = |rollout: &&Workload| rollout.template_from.as_ref() == Some(&deployment.name);
        rollouts
            .map(|(_, rollout)| rollout)
            .find(uses_it)
            .filter(|_| deployment.kind == WorkloadKind::Deployment)
    }

    pub(super) fn backends(&self, service: &ObjectKey) -> Vec<&IngressBackend> {
        let all = in_namespace(&self.ingresses, &service.namespace).flat_map(|(_, backends)| backends);
        all.filter(|backend| *backend.service == *service.name).collect()
    }
}

fn workload_key(beside: &ObjectKey, kind: WorkloadKind, name: &str) -> ObjectKey {
    beside.sibling(&format!("{kind}/{name}"))
}

fn selector(service: &Service) -> impl Iterator<Item = (&String, &String)> {
    service.spec.iter().flat_map(|spec| spec.selector.iter().flatten()).filter(|(name, _)| *name != ATTACHED)
}

fn trimmed(mut metadata: ObjectMeta) -> ObjectMeta {
    metadata.managed_fields = None;
    for (_, value) in
        metadata.annotations.iter_mut().flatten().filter(|(_, value)| value.len() > MAX_ANNOTATION)
    {
        *value = String::new();
    }
    metadata
}

/// Finds the objects of a namespace that have a label, so that matching does not take a pass over all of them.
#[derive(Default)]
struct LabelIndex(HashMap<String, BTreeSet<ObjectKey>>);

type Label<'a> = (&'a String, &'a String);

impl LabelIndex {
    fn entry_for(namespace: &str, (name, value): Label<'_>) -> String {
        format!("{namespace} {name}={value}")
    }

    fn get(&self, namespace: &str, label: Label<'_>) -> Option<&BTreeSet<ObjectKey>> {
        self.0.get(&Self::entry_for(namespace, label))
    }

    fn add<'a>(&mut self, key: &ObjectKey, labels: impl Iterator<Item = Label<'a>>) {
        for label in labels {
            self.0.entry(Self::entry_for(&key.namespace, label)).or_default().insert(key.clone());
        }
    }

    fn remove<'a>(&mut self, key: &ObjectKey, labels: impl Iterator<Item = Label<'a>>) {
        for entry in labels.map(|label| Self::entry_for(&key.namespace, label)) {
            if self.0.get_mut(&entry).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.0.remove(&entry);
            }
        }
    }
}

//! Everything that the operator knows, and the queries that several reconcilers share.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use k8s_openapi::{api::networking::v1::NetworkPolicy, apimachinery::pkg::apis::meta::v1::OwnerReference};
use rouse_api::{
    ObjectKey,
    records::{NamespacePorts, tls_port},
    registration::Directory,
    scaled_object::ScalerRef,
    workload::WorkloadId,
};
use rouse_diagnosis::{
    Finding,
    conditions::ScaledObjectFacts,
    rules::{
        pod::{Health, StartHistory},
        scaled_object::{self, Autoscaler},
    },
    status::false_condition,
};
use rouse_platform::cluster::status::Verdict;

use super::{
    admin::AdminObjects, attachments::Attachments, autoscalers::Autoscalers, certificates::Certificates,
    children::ChildIndex, duck::Duck, in_namespace, index::Index, registrations::Registrations,
    routing::Routing,
};
use crate::{
    config::{Installation, Webhook},
    model::{Fleet, PodSummary, Rewriter, RouteEntry, RouteId, ServiceEntry},
};

#[derive(Default)]
pub(crate) struct Store {
    pub(crate) installation: Installation,
    /// This is false while the first lists arrive, whose objects may be much older than this process.
    pub(super) is_synced: bool,
    pub(crate) routes: BTreeMap<RouteId, Box<RouteEntry>>,
    /// Maps a name to the routes that have it as their target, as their fallback or in their `wakeWith`.
    pub(crate) routes_naming: Index<ObjectKey, RouteId>,
    pub(crate) routing: Routing,
    pub(crate) services: BTreeMap<ObjectKey, ServiceEntry>,
    pub(super) unready_pods: BTreeMap<ObjectKey, Box<PodSummary>>,
    /// The histories are keyed by Service.
    pub(crate) start_histories: HashMap<ObjectKey, StartHistory>,
    pub(crate) ports: NamespacePorts,
    /// Maps the name of each record's ConfigMap to its resource version.
    pub(crate) record_versions: BTreeMap<Arc<str>, String>,
    /// Says for each ingress Service whether its endpoints could be written, once that is known.
    pub(crate) mirrored: BTreeMap<ObjectKey, Result<(), Verdict>>,
    pub(crate) fleets: BTreeMap<ObjectKey, Fleet>,
    pub(crate) children: ChildIndex,
    pub(crate) admin: AdminObjects,
    pub(crate) attachments: Attachments,
    pub(crate) autoscalers: Autoscalers,
    pub(crate) certificates: Certificates,
    pub(crate) registrations: Registrations,
    pub(crate) duck: Duck,
    pub(super) discovered_keda_namespace: Option<String>,
    pub(crate) keda_policies: BTreeMap<ObjectKey, Box<NetworkPolicy>>,
    pub(super) ingress_roles: HashMap<Arc<str>, OwnerReference>,
    /// This role owns the objects of every fleet, so that they are deleted when Rouse is uninstalled.
    pub(crate) fleet_role: Option<OwnerReference>,
}

impl Store {
    pub(crate) fn new(installation: Installation) -> Self {
        let directory = Arc::new(Directory::new(&installation.namespace, &installation.more_built_ins));
        let registrations = Registrations { directory, ..Registrations::default() };
        Self { installation, registrations, ..Self::default() }
    }

    pub(crate) fn unready_pods(
        &self,
        namespace: &str,
        selector: &BTreeMap<String, String>,
    ) -> impl Iterator<Item = &Health> {
        let pods = in_namespace(&self.unready_pods, namespace).map(|(_, pod)| pod);
        pods.filter(|pod| pod.is_selected_by(selector)).map(|pod| &pod.health)
    }

    /// Returns the fleets in the admin namespace that ask for this tenant's namespace.
    pub(crate) fn fleets_for(&self, tenant: &str) -> impl Iterator<Item = &Fleet> {
        let admitted = in_namespace(&self.fleets, &self.installation.namespace).map(|(_, fleet)| fleet);
        admitted.filter(move |fleet| fleet.tenant() == tenant)
    }

    /// Returns the scaler that a namespace's generated ScaledObjects should call.
    pub(crate) fn scaler_for(&self, namespace: &str) -> ScalerRef {
        let shared = &self.installation.scaler;
        let own = self.fleets_for(namespace).find_map(|fleet| fleet.serving()?.scaler_address.clone());
        ScalerRef { address: own.unwrap_or_else(|| shared.address.clone()), ..shared.clone() }
    }

    /// Returns the name of the proxy Service that a namespace's ingress Services should mirror.
    pub(crate) fn proxy_for(&self, namespace: &str) -> &str {
        let own = self.fleets_for(namespace).find_map(|fleet| fleet.serving()?.proxy_service.as_deref());
        own.unwrap_or(&self.installation.proxy_service)
    }

    /// Returns a role that can own objects in this namespace, and is deleted when Rouse is uninstalled.
    pub(crate) fn ingress_role(&self, namespace: &str) -> Option<&OwnerReference> {
        self.ingress_roles.get(namespace).or_else(|| self.ingress_roles.get(""))
    }

    /// Only an admin can set either source of this value, so no tenant's Service can pass for KEDA's.
    pub(crate) fn keda_namespace(&self) -> Option<&str> {
        self.installation.keda_namespace.as_deref().or(self.discovered_keda_namespace.as_deref())
    }

    /// Returns the first port of each free pair, starting after the pair that was given last.
    ///
    /// A freed port thus stays unused for as long as possible. A proxy that still has it from an old
    /// EndpointSlice would otherwise reach another namespace.
    pub(crate) fn free_ports(&self) -> impl Iterator<Item = u16> + use<> {
        let mut taken = self.admin.ports();
        taken.extend(self.ports.by_namespace.values().flat_map(|&port| [port, tls_port(port)]));
        let last_given = self.ports.last_given;
        let range = self.installation.namespace_ports;
        let all = (range.first..range.last).step_by(2);
        let later = all.clone().filter(move |&port| Some(port) > last_given);
        let earlier = all.filter(move |&port| Some(port) <= last_given);
        later.chain(earlier).filter(move |&port| !taken.contains(&port) && !taken.contains(&tls_port(port)))
    }

    pub(crate) fn rewriter(&self, webhook: &Webhook) -> Rewriter {
        let own_scalers = self.admin.own_scalers(&self.installation);
        Rewriter {
            directory: self.registrations.directory.clone(),
            relay: webhook.relay.clone(),
            own_scalers,
        }
    }

    /// Returns the ScaledObjects that scale this workload, directly or through a ScaleAdapter.
    pub(crate) fn scaled_objects_reaching(&self, workload: &WorkloadId) -> impl Iterator<Item = &ObjectKey> {
        let adapters = self.duck.adapters_by_target.get(workload).map(WorkloadId::adapter);
        adapters.chain([workload.clone()]).flat_map(|it| self.autoscalers.scaled_objects_by_target.get(&it))
    }

    /// Returns whether the ScaledObject's workload has yet to be examined against its present requirements.
    pub(crate) fn awaits_examination(&self, key: &ObjectKey) -> bool {
        self.installation.diagnose_workloads && self.autoscalers.examination(key).is_none()
    }

    pub(crate) fn scaled_object_facts<'a>(&'a self, key: &'a ObjectKey) -> Option<ScaledObjectFacts<'a>> {
        let stored = self.autoscalers.scaled_objects.get(key)?;
        let workload = &stored.requirements.target;
        let adapter =
            self.duck.adapters.get(&workload.key).filter(|_| *workload == WorkloadId::adapter(&workload.key));
        let adapter_fault = adapter.and_then(|adapter| false_condition(adapter, "Ready")).map(|ready| {
            Finding::verbatim("AdapterNotReady", format!("{workload} is not ready: {}", ready.message))
        });
        // Two adapters on one object are no conflict here, because the newer one stays idle and says so.
        let conflict = self.conflict(key, workload, self.duck.permitted_adapters(workload).next());
        let conflict = conflict.or_else(|| self.conflict(key, &WorkloadId::behind_adapter(adapter?), None));
        Some(ScaledObjectFacts {
            name: &key.name,
            paused: stored.paused.clone(),
            adapter_fault,
            workload: self.autoscalers.examination(key).map(|examination| &examination.diagnosis),
            conflict,
            reported_by_keda: stored.reported_by_keda.clone(),
            burst_obstacle: stored.burst_obstacle,
        })
    }

    /// Returns a finding if another ScaledObject, an HPA or `adapter` competes with `own` for the target.
    fn conflict(&self, own: &ObjectKey, target: &WorkloadId, adapter: Option<&ObjectKey>) -> Option<Finding> {
        let Autoscalers { scaled_objects_by_target, hpas_by_target, hpas, .. } = &self.autoscalers;
        let object = scaled_objects_by_target.get(target).find(|other| *other != own);
        let hpa =
            hpas_by_target.get(target).find(|key| hpas.get(*key).is_some_and(|it| !it.is_owned_by_keda));
        let rivals =
            [(Autoscaler::ScaledObject, object), (Autoscaler::Hpa, hpa), (Autoscaler::ScaleAdapter, adapter)];
        rivals
            .into_iter()
            .find_map(|(kind, key)| Some(scaled_object::conflict(&own.name, kind, &key?.name, target)))
    }
}

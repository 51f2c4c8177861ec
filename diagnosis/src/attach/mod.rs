//! Decides whether a Service can be attached without breaking its traffic, or widening who can reach its pods.
//!
//! The operator asks this of a cluster, and `rouse check` of files. Every doubt ends in a finding that has a fix.

pub mod files;
mod inventory;
mod policies;
mod route;
mod service;

use std::sync::Arc;

pub use inventory::Inventory;
use k8s_openapi::api::core::v1::Service;
pub use policies::{Access, Interceptors, peer};
use rouse_api::{
    ObjectKey,
    attach::{
        AttachedPort, Choice, IGNORE_OTHER_POLICIES, Protocol, SLEEP_LABEL, Settings, Workload, WorkloadKind,
    },
    in_namespace,
    route::Route,
    service::service_ports,
};
pub use route::route_spec;

use crate::Finding;

/// One ScaledObject has a trigger for each Service of its workload, and KEDA polls them one after another.
const MAX_SERVICES_PER_WORKLOAD: usize = 16;

/// The routes and the autoscalers around a Service, which the operator and the command line each index in their way.
pub trait Surroundings {
    /// Returns the user's own route that attaches the Service. The oldest wins.
    fn own_route(&self, service: &ObjectKey) -> Option<&Route>;

    /// Returns the name of the route that does or will attach the Service.
    fn route_name(&self, service: &ObjectKey) -> Arc<str>;

    /// Returns a route that leads to the Service by its rules, from the interceptors' shared ports.
    fn route_with_rules(&self, service: &ObjectKey) -> Option<&Route>;

    /// Returns an autoscaler of the workload that no attached route has generated.
    fn autoscaler(&self, service: &ObjectKey, workload: &Workload) -> Option<Autoscaler>;

    /// Returns `None` where the install is not known, as in files.
    fn interceptors(&self) -> Option<Interceptors<'_>>;
}

pub enum Autoscaler {
    Hpa(Arc<str>),
    /// A user's ScaledObject, with the routes that its triggers name.
    ScaledObject(Arc<str>, Vec<Arc<str>>),
    /// The ScaledObject of this route, which is not attached.
    Route(Arc<str>),
}

/// A Service that can be attached, and all that follows from the objects around it.
pub struct Admission<'a> {
    /// This is `None` only for a user's own route, whose workload may be of any kind.
    pub workload: Option<&'a Workload>,
    /// The user's own ScaledObject scales the workload on this Service's route.
    pub has_own_scaled_object: bool,
    pub settings: Settings,
    pub ports: Vec<AttachedPort>,
    pub access: Access,
    /// The workload may sleep only while all of these Services are attached. They include this one.
    pub group: Vec<&'a ObjectKey>,
}

pub struct Assessor<'a, S> {
    pub inventory: &'a Inventory,
    pub surroundings: &'a S,
}

impl<'a, S: Surroundings> Assessor<'a, S> {
    /// Returns whether a label or a user's route asks for the Service to be attached.
    pub fn is_asked_for(&self, key: &ObjectKey) -> bool {
        self.surroundings.own_route(key).is_some() || self.is_labelled(key)
    }

    fn is_labelled(&self, key: &ObjectKey) -> bool {
        let Some(service) = self.inventory.service(key).filter(|service| !service::is_ours(service)) else {
            return false;
        };
        match Choice::of(&service.metadata) {
            Choice::Sleep | Choice::Unclear => true,
            Choice::Exempt => false,
            Choice::Unlabelled => {
                let namespace = self.inventory.namespace(&key.namespace).map(Choice::of);
                matches!(namespace, Some(Choice::Sleep | Choice::Unclear))
                    && !self.is_passed_over(key, service)
            }
        }
    }

    /// A namespace's label passes over the Services that are never a way in of their own.
    fn is_passed_over(&self, key: &ObjectKey, service: &Service) -> bool {
        let has_normal_sibling = || {
            let workloads = self.inventory.workloads_behind(key);
            let siblings = workloads.iter().flat_map(|workload| self.entrances(&key.namespace, workload));
            siblings
                .filter_map(|key| self.inventory.service(key))
                .any(|it| !service::has_only_metrics_ports(it))
        };
        // Scrapes wake nothing, so an exporter that has no other Service would sleep for good.
        let is_exporter = || service::has_only_metrics_ports(service) && !has_normal_sibling();
        !service::has_selector(service)
            || service::is_only_for_scrapers(service)
            || is_exporter()
            || service::is_headless(service) && has_normal_sibling()
    }

    /// Returns the Services through which callers can expect the workload to answer.
    fn entrances(&self, namespace: &str, workload: &Workload) -> impl Iterator<Item = &'a ObjectKey> {
        let services = self.inventory.services_before(namespace, workload);
        let is_entrance = |service: &Service| {
            !service::is_ours(service)
                && !service::is_headless(service)
                && !service::is_only_for_scrapers(service)
        };
        services.filter(move |(_, service)| is_entrance(service)).map(|(key, _)| key)
    }

    pub fn assess(&self, key: &'a ObjectKey) -> Result<Admission<'a>, Finding> {
        let mut admission = self.assess_alone(key)?;
        let Some(workload) = admission.workload else { return Ok(admission) };
        let others = self.entrances(&key.namespace, workload).filter(|other| *other != key);
        admission.group.extend(others.take(MAX_SERVICES_PER_WORKLOAD));
        if admission.group.len() > MAX_SERVICES_PER_WORKLOAD {
            let message = format!("More than {MAX_SERVICES_PER_WORKLOAD} Services lead to {workload}");
            return Err(Finding::new("OtherService", message, "Join them into Services with several ports."));
        }
        for &other in &admission.group[1..] {
            let name = &other.name;
            let message = format!("Service {name} leads to {workload} too, and would fail while that sleeps");
            if !self.is_asked_for(other) {
                return Err(Finding::new(
                    "OtherService",
                    message,
                    format!("Give it the label {SLEEP_LABEL}=true."),
                ));
            } else if let Err(finding) = self.assess_alone(other) {
                return Err(Finding::new(
                    "OtherService",
                    message,
                    format!("It cannot be attached: {finding}"),
                ));
            }
        }
        Ok(admission)
    }

    fn assess_alone(&self, key: &'a ObjectKey) -> Result<Admission<'a>, Finding> {
        let inventory = self.inventory;
        let service = inventory.service(key).ok_or_else(|| {
            Finding::new(
                "ServiceNotFound",
                format!("Service {key} does not exist"),
                crate::finding::CREATE_IT,
            )
        })?;
        let backends = inventory.backends(key);
        service::check(service, &backends)?;
        let own_route = self.surroundings.own_route(key);
        let workload = match inventory.workloads_behind(key)[..] {
            [workload] => Some(workload),
            [] if own_route.is_some() => None,
            ref found => return Err(not_one_workload(key, found)),
        };
        let settings = self.settings(key, service, workload)?;
        let mut has_own_scaled_object = false;
        if let Some(workload) = workload {
            let has_own_limit = Settings::of(&service.metadata).is_ok_and(|own| own.max_replicas.is_some());
            let is_chosen =
                own_route.is_some() || has_own_limit || Choice::of(&service.metadata) == Choice::Sleep;
            self.check_workload(key, workload, is_chosen)?;
            has_own_scaled_object = self.check_autoscaler(key, workload)?;
        }
        if !settings.ignores_other_policies() {
            self.check_other_policies(key)?;
        }
        let access =
            policies::Review::new(inventory, key, service, workload, self.surroundings.interceptors())
                .run()?;
        if access.pods_to_open.is_some()
            && let Some(workload) = workload
        {
            self.check_other_ways_in(key, workload)?;
        }
        let ports = service_ports(service)
            .iter()
            .map(|port| AttachedPort::new(port, Protocol::of(port, service, settings.protocol, &backends)));
        Ok(Admission {
            workload,
            has_own_scaled_object,
            ports: ports.collect(),
            settings,
            access,
            group: vec![key],
        })
    }

    fn settings(
        &self,
        key: &ObjectKey,
        service: &Service,
        workload: Option<&Workload>,
    ) -> Result<Settings, Finding> {
        let read = |metadata, object: String| {
            Settings::of(metadata).map_err(|finding| {
                Finding::new("InvalidSetting", format!("{object} has a fault in {finding}"), "Correct it.")
            })
        };
        let own = read(&service.metadata, format!("Service {}", key.name))?;
        let Some(namespace) = self.inventory.namespace(&key.namespace) else { return Ok(own) };
        let mut inherited = read(namespace, format!("Namespace {}", key.namespace))?;
        // A second replica of a database is a second database, which no setting for a whole namespace can mean.
        inherited.max_replicas.take_if(|_| workload.is_some_and(|it| it.kind == WorkloadKind::StatefulSet));
        Ok(own.or(inherited))
    }

    /// `is_chosen` is true if the user has asked for this very Service, and not only for its namespace.
    fn check_workload(&self, key: &ObjectKey, workload: &Workload, is_chosen: bool) -> Result<(), Finding> {
        if workload.deletes_volumes {
            let message = format!("{workload} would lose its volumes as it went to sleep");
            let fix = "Set its persistentVolumeClaimRetentionPolicy.whenScaled to Retain.";
            return Err(Finding::new("VolumesDeleted", message, fix));
        }
        let namespace_has_mesh = || self.inventory.namespace(&key.namespace).and_then(Workload::mesh_choice);
        if workload.wants_mesh.or_else(namespace_has_mesh) == Some(true) {
            let message =
                format!("The pods of {workload} are in a service mesh, which would not know their callers");
            return Err(Finding::new("ServiceMesh", message, USE_A_ROUTE));
        }
        if let Some(controller) =
            workload.controller.as_ref().filter(|_| self.surroundings.own_route(key).is_none())
        {
            let message = format!("{controller} controls {workload}, and would undo its scaling");
            return Err(Finding::new(
                "ControlledWorkload",
                message,
                "Write a route with `attach`, and name the owner as its workload.",
            ));
        }
        if workload.kind == WorkloadKind::StatefulSet && workload.replicas > 1 && !is_chosen {
            let message = format!(
                "{workload} has several replicas, which may need each other or be called by their own names"
            );
            let fix = format!(
                "If one replica can serve alone, give the Service itself the label {SLEEP_LABEL}=true."
            );
            return Err(Finding::new("ReplicatedStatefulSet", message, fix));
        }
        Ok(())
    }

    /// Returns whether the user's own ScaledObject is ready for this Service.
    fn check_autoscaler(&self, key: &ObjectKey, workload: &Workload) -> Result<bool, Finding> {
        let Some(autoscaler) = self.surroundings.autoscaler(key, workload) else { return Ok(false) };
        let route = self.surroundings.route_name(key);
        let trigger = self.surroundings.interceptors().map_or_else(
            || format!("{{type: keda-http, metadata: {{interceptorRoute: {route}}}}}"),
            |interceptors| interceptors.trigger(&route),
        );
        let (rival, fix) = match autoscaler {
            Autoscaler::ScaledObject(_, routes) if routes.contains(&route) => return Ok(true),
            Autoscaler::ScaledObject(name, _) => (
                format!("ScaledObject {name}"),
                format!("Set its minReplicaCount to 0, and add this trigger: {trigger}"),
            ),
            Autoscaler::Hpa(name) => (
                format!("HorizontalPodAutoscaler {name}"),
                format!(
                    "Delete it, or replace it with a ScaledObject that has its metrics and this trigger: {trigger}"
                ),
            ),
            Autoscaler::Route(name) => {
                (format!("Route {name}"), "Add `attach: {}` to that route, or delete it.".into())
            }
        };
        Err(Finding::new("OwnAutoscaler", format!("{rival} scales {workload} already"), fix))
    }

    /// A network plugin's own policy could keep the interceptors from the pods, or be got around through them.
    fn check_other_policies(&self, key: &ObjectKey) -> Result<(), Finding> {
        let admin = self.surroundings.interceptors().map(|it| it.namespace);
        let mut namespaces = [&*key.namespace, ""].into_iter().chain(admin);
        let first_in = |namespace| in_namespace(&self.inventory.other_policies, namespace).next();
        let Some((policy, ())) = namespaces.find_map(first_in) else { return Ok(()) };
        let message =
            format!("{} may apply to this Service's traffic, and Rouse cannot read it", policy.name);
        let fix = format!(
            "See that callers may reach the interceptors' attach.ports only if they may reach the pods, and that the \
             interceptors may. Then annotate the Service or its Namespace with {IGNORE_OTHER_POLICIES}=true."
        );
        Err(Finding::new("NetworkPolicy", message, fix))
    }

    /// Once a pod admits the interceptors, anyone could reach it through a route's rules.
    fn check_other_ways_in(&self, key: &ObjectKey, workload: &Workload) -> Result<(), Finding> {
        let mut services = self.inventory.services_before(&key.namespace, workload);
        let Some(route) = services.find_map(|(key, _)| self.surroundings.route_with_rules(key)) else {
            return Ok(());
        };
        let message = format!(
            "NetworkPolicies keep the interceptors from {workload}. Admitting them would open it to all, through the rules of route {}",
            route.key.name
        );
        Err(Finding::new(
            "NetworkPolicy",
            message,
            "Remove those rules, or admit the interceptors in a policy of your own.",
        ))
    }
}

const USE_A_ROUTE: &str = "Send its traffic to a route that has `rules` instead.";

fn not_one_workload(service: &ObjectKey, found: &[&Workload]) -> Finding {
    let name = &service.name;
    if let [first, second, ..] = found {
        let message = format!("Service {name} selects the pods of both {first} and {second}");
        return Finding::new("SeveralWorkloads", message, "Give each workload a Service of its own.");
    }
    let message = format!("Service {name} selects the pod template of no Deployment, StatefulSet or Rollout");
    Finding::new(
        "NoWorkload",
        message,
        "Correct its selector, or write a route with `attach` that names its workload.",
    )
}

#[cfg(test)]
mod tests;

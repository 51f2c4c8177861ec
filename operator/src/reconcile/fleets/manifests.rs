//! Builds the objects that make up a fleet.

use k8s_openapi::{
    Resource,
    api::{
        apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment},
        core::v1::{PodTemplateSpec, Service, ServiceAccount, ServicePort, ServiceSpec},
        policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec},
        rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject},
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::api::ObjectMeta;
use rouse_api::{
    ObjectKey,
    service::{PEER_LABEL, SERVES_LABEL},
};

use super::pod;
use crate::{
    model::{Child, Children, Component, Fleet, Kind, TENANT_ROLE_PREFIX, string_map},
    store::Store,
};

/// A Service's name has at most 63 characters, and the longest suffix that a fleet adds has 20.
const MAX_NAME: usize = 43;

/// An error is a fault in the fleet's spec.
pub(super) fn build(store: &Store, fleet: &Fleet) -> Result<Children, String> {
    let name = &fleet.key.name;
    if name.len() > MAX_NAME || name.contains('.') || !name.starts_with(|it: char| it.is_ascii_lowercase()) {
        return Err(format!(
            "metadata.name: Services are named after it, so it must start with a letter, and have no dot \
             and at most {MAX_NAME} characters."
        ));
    }
    let mut children = Children::new();
    for component in Component::BOTH {
        let template = pod::template(store, fleet, component)?;
        let mut builder = Builder { store, fleet, component, template, children: &mut children };
        builder.add_rights();
        builder.add_services();
        builder.add_deployment();
    }
    Ok(children)
}

struct Builder<'a> {
    store: &'a Store,
    fleet: &'a Fleet,
    component: Component,
    template: PodTemplateSpec,
    children: &'a mut Children,
}

impl Builder<'_> {
    /// Only a label ties a child to its fleet. If the fleet were the owner, a deletion in the foreground
    /// would remove the pods without waiting for the hand-over. The operator's role is the owner, so that an
    /// uninstall leaves no pod running without its NetworkPolicy.
    fn metadata(&self) -> ObjectMeta {
        ObjectMeta {
            labels: Some(pod::labels(self.fleet, self.component)),
            owner_references: Some(self.store.fleet_role.as_slice().to_vec()),
            ..ObjectMeta::default()
        }
    }

    fn add_rights(&mut self) {
        let installation = &self.store.installation;
        let routes = read_rule("http.keda.sh", &["httpscaledobjects", "interceptorroutes"]);
        let slices = read_rule("discovery.k8s.io", &["endpointslices"]);
        let mut in_admin = vec![slices.clone()];
        let maps = read_rule("", &["configmaps"]);
        let is_interceptor = self.component == Component::Interceptor;
        let core =
            read_rule("", if is_interceptor { &["services", "configmaps", "pods"] } else { &["services"] });
        if is_interceptor && installation.records.is_some() {
            in_admin.push(maps);
        } else if is_interceptor && let Some(name) = &installation.host_ownership {
            in_admin.push(PolicyRule { resource_names: Some(vec![name.clone()]), ..maps });
        }
        let account = self.fleet.name_of(self.component);
        let tenant_role =
            ObjectKey::new(self.fleet.tenant(), &format!("{TENANT_ROLE_PREFIX}{}", account.name));
        self.add_role(tenant_role, vec![routes, core, slices], &account);
        self.add_role(account.clone(), in_admin, &account);
        let object = ServiceAccount { metadata: self.metadata(), ..ServiceAccount::default() };
        self.children.insert((Kind::ServiceAccount, account), Child::ServiceAccount(object.into()));
    }

    fn add_role(&mut self, key: ObjectKey, rules: Vec<PolicyRule>, account: &ObjectKey) {
        let role = Role { metadata: self.metadata(), rules: Some(rules) };
        let role_ref =
            RoleRef { api_group: Role::GROUP.into(), kind: "Role".into(), name: key.name.to_string() };
        let subject = Subject {
            api_group: None,
            kind: "ServiceAccount".into(),
            name: account.name.to_string(),
            namespace: Some(account.namespace.to_string()),
        };
        let binding = RoleBinding { metadata: self.metadata(), role_ref, subjects: Some(vec![subject]) };
        self.children.insert((Kind::Role, key.clone()), Child::Role(role.into()));
        self.children.insert((Kind::RoleBinding, key), Child::RoleBinding(binding.into()));
    }

    fn add_services(&mut self) {
        let fleet = self.fleet;
        if self.component == Component::Scaler {
            self.add_service(fleet.name_of(Component::Scaler), &["grpc", "metrics"], &[]);
            return;
        }
        self.add_service(fleet.proxy_service(), &["proxy", "proxy-tls"], &[]);
        self.add_service(fleet.child("interceptor-metrics"), &["metrics"], &[]);
        // By these labels, the shared scalers find the fleet's interceptors.
        let labels = [(PEER_LABEL, &*self.store.installation.admin_service), (SERVES_LABEL, fleet.tenant())];
        self.add_service(fleet.admin_service(), &["admin"], &labels);
    }

    /// The Service gets those of the named ports that the pods have. If they have none, no Service is added.
    fn add_service(&mut self, key: ObjectKey, port_names: &[&str], more_labels: &[(&str, &str)]) {
        let shared = self.store.admin.ports_of(&self.store.installation.proxy_service).unwrap_or_default();
        let offered = self.template.spec.as_ref().and_then(|pod| pod.containers.first()?.ports.as_ref());
        let ports = port_names.iter().filter_map(|&name| {
            let shared = shared.iter().find(|port| port.name.as_deref() == Some(name));
            Some(ServicePort {
                name: Some(name.into()),
                port: offered?.iter().find(|port| port.name.as_deref() == Some(name))?.container_port,
                target_port: Some(IntOrString::String(name.into())),
                app_protocol: shared.and_then(|port| port.app_protocol.clone()),
                ..ServicePort::default()
            })
        });
        let ports = Vec::from_iter(ports);
        if ports.is_empty() {
            return;
        }
        let mut metadata = self.metadata();
        metadata.labels.get_or_insert_default().extend(string_map(more_labels));
        let selector = Some(pod::selector(self.fleet, self.component));
        let spec = Some(ServiceSpec { selector, ports: Some(ports), ..ServiceSpec::default() });
        self.children
            .insert((Kind::Service, key), Child::Service(Service { metadata, spec, status: None }.into()));
    }

    fn add_deployment(&mut self) {
        let key = self.fleet.name_of(self.component);
        let selector = pod::label_selector(self.fleet, self.component);
        let rolling_update =
            Some(RollingUpdateDeployment { max_unavailable: Some(IntOrString::Int(0)), max_surge: None });
        let spec = DeploymentSpec {
            replicas: self.fleet.spec(self.component).replicas,
            selector: selector.clone(),
            strategy: Some(DeploymentStrategy { type_: Some("RollingUpdate".into()), rolling_update }),
            template: self.template.clone(),
            ..DeploymentSpec::default()
        };
        let deployment = Deployment { metadata: self.metadata(), spec: Some(spec), status: None };
        self.children.insert((Kind::Deployment, key.clone()), Child::Deployment(deployment.into()));

        let spec = PodDisruptionBudgetSpec {
            selector: Some(selector),
            max_unavailable: Some(IntOrString::Int(1)),
            ..PodDisruptionBudgetSpec::default()
        };
        let budget = PodDisruptionBudget { metadata: self.metadata(), spec: Some(spec), status: None };
        self.children.insert((Kind::PodDisruptionBudget, key), Child::PodDisruptionBudget(budget.into()));
    }
}

fn read_rule(group: &str, resources: &[&str]) -> PolicyRule {
    PolicyRule {
        api_groups: Some(vec![group.into()]),
        resources: Some(resources.iter().map(|&resource| resource.into()).collect()),
        verbs: vec!["list".into(), "watch".into()],
        ..PolicyRule::default()
    }
}

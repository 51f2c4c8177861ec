//! Builds the pod templates of a fleet.
//!
//! They are copies of the shared fleet's, so that TLS, timeouts and host ownership do not change for a tenant
//! at the hand-over, and so that an upgrade of the chart reaches every fleet.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{
        Container, ContainerPort, EnvVar, GRPCAction, HTTPGetAction, PodSpec, PodTemplateSpec, Probe,
        ResourceRequirements,
    },
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};

use crate::{
    model::{Component, FIELD_MANAGER, FLEET_LABEL, Fleet, string_map},
    store::Store,
};

/// A fleet's spec may not set these variables, because its Services and its isolation depend on them.
const RESERVED: [&str; 17] = [
    "WATCH_NAMESPACE",
    "KEDA_HTTP_WATCH_NAMESPACE",
    "KEDA_HTTP_ADMIN_NAMESPACE",
    "KEDA_HTTP_HOST_OWNERSHIP_CONFIG_MAP",
    "KEDA_HTTP_TENANT_RECORDS",
    "KEDA_HTTP_MTLS_CERT_DIR",
    "KEDA_HTTP_PROXY_PORT",
    "KEDA_HTTP_PROXY_TLS_ENABLED",
    "KEDA_HTTP_PROXY_TLS_PORT",
    "KEDA_HTTP_ADMIN_PORT",
    "KEDA_HTTP_SCALER_PORT",
    "KEDA_HTTP_SCALER_PEER_ADMIN_SERVICES",
    "KEDA_HTTP_SCALER_TARGET_ADMIN_NAMESPACE",
    "KEDA_HTTP_SCALER_TARGET_ADMIN_SERVICE",
    "KEDA_HTTP_SCALER_TARGET_ADMIN_PORT",
    "KEDA_HTTP_SCALER_WRITES",
    "OTEL_PROM_EXPORTER_PORT",
];

pub(super) fn selector(fleet: &Fleet, component: Component) -> BTreeMap<String, String> {
    string_map(&[(FLEET_LABEL, &fleet.key.name), ("app.kubernetes.io/component", component.as_str())])
}

pub(super) fn label_selector(fleet: &Fleet, component: Component) -> LabelSelector {
    LabelSelector { match_labels: Some(selector(fleet, component)), match_expressions: None }
}

pub(super) fn labels(fleet: &Fleet, component: Component) -> BTreeMap<String, String> {
    let mut labels = selector(fleet, component);
    labels.insert("app.kubernetes.io/name".into(), "http-add-on".into());
    labels.insert("app.kubernetes.io/managed-by".into(), FIELD_MANAGER.into());
    labels
}

/// An error is a fault in the fleet's spec.
pub(super) fn template(
    store: &Store,
    fleet: &Fleet,
    component: Component,
) -> Result<PodTemplateSpec, String> {
    let given = fleet.spec(component);
    let settings = given.settings.unwrap_or_default();
    if let Some(name) = RESERVED.iter().find(|name| settings.contains_key(**name)) {
        let field = component.as_str();
        return Err(format!("spec.{field}.settings.{name}: is set by the installation. Remove it."));
    }
    let mut template =
        shared_template(store, component).cloned().unwrap_or_else(|| default_template(component));
    let pod_labels = template.metadata.get_or_insert_default().labels.get_or_insert_default();
    pod_labels.extend(labels(fleet, component));
    // This label keeps the pods out of the shared fleet's selectors. Other objects do not get it, because an
    // Argo CD Application with the fleet's name would take them for its own, and might prune them.
    pod_labels.insert("app.kubernetes.io/instance".into(), fleet.key.name.to_string());

    let pod = template.spec.get_or_insert_default();
    pod.service_account = None;
    pod.service_account_name = Some(fleet.name_of(component).name.to_string());
    pod.node_selector = given.node_selector.or(pod.node_selector.take());
    pod.tolerations = given.tolerations.or(pod.tolerations.take());
    for constraint in pod.topology_spread_constraints.iter_mut().flatten() {
        constraint.label_selector = Some(label_selector(fleet, component));
    }
    // The copied affinities to other pods would select the shared fleet's pods.
    if let Some(affinity) = &mut pod.affinity {
        affinity.pod_affinity = None;
        affinity.pod_anti_affinity = None;
    }
    let Some(container) = pod.containers.first_mut() else { return Ok(template) };
    container.image = fleet.object.spec.image.clone().or(container.image.take());
    let resources = container.resources.get_or_insert_default();
    let overrides = given.resources.unwrap_or_default();
    resources.requests.get_or_insert_default().extend(overrides.requests.unwrap_or_default());
    resources.limits.get_or_insert_default().extend(overrides.limits.unwrap_or_default());

    container.env.get_or_insert_default().retain(|variable| variable.name != "KEDA_HTTP_WATCH_NAMESPACE");
    for (name, value) in &settings {
        set_variable(container, name, value);
    }
    set_variable(container, "WATCH_NAMESPACE", fleet.tenant());
    let installation = &store.installation;
    if component == Component::Scaler {
        // The shared scalers hear this fleet's interceptors too, and they write the routes' status.
        set_variable(container, "KEDA_HTTP_SCALER_WRITES", "false");
        container.env.get_or_insert_default().retain(|it| !it.name.starts_with("KEDA_HTTP_SCALER_SAVINGS_"));
        set_variable(container, "KEDA_HTTP_SCALER_TARGET_ADMIN_NAMESPACE", &installation.namespace);
        set_variable(container, "KEDA_HTTP_SCALER_TARGET_ADMIN_SERVICE", &fleet.admin_service().name);
        set_variable(container, "KEDA_HTTP_SCALER_PEER_ADMIN_SERVICES", &installation.admin_service);
    } else if let Some(rules) = &installation.host_ownership {
        set_variable(container, "KEDA_HTTP_HOST_OWNERSHIP_CONFIG_MAP", rules);
    }
    Ok(template)
}

fn set_variable(container: &mut Container, name: &str, value: &str) {
    let variables = container.env.get_or_insert_default();
    variables.retain(|variable| variable.name != name);
    variables.push(EnvVar { name: name.into(), value: Some(value.into()), value_from: None });
}

fn shared_template(store: &Store, component: Component) -> Option<&PodTemplateSpec> {
    let name = match component {
        Component::Interceptor => &store.installation.interceptor_deployment,
        Component::Scaler => &store.installation.scaler_deployment,
    };
    let template = &store.admin.deployment(name)?.spec.as_ref()?.template;
    // The add-on's Deployments have the same names, but their containers have no subcommand.
    let subcommand = template.spec.as_ref()?.containers.first()?.args.as_ref()?.first()?;
    (subcommand == component.as_str()).then_some(template)
}

/// An operator that was not installed by the chart may have no shared Deployment to copy.
fn default_template(component: Component) -> PodTemplateSpec {
    let mut container = match component {
        Component::Interceptor => default_interceptor(),
        Component::Scaler => default_scaler(),
    };
    container.name = component.as_str().into();
    container.image = Some(concat!("rouse:", env!("CARGO_PKG_VERSION")).into());
    container.args = Some(vec![component.as_str().into()]);
    container.readiness_probe.get_or_insert_default().period_seconds = Some(2);
    let security = container.security_context.get_or_insert_default();
    security.allow_privilege_escalation = Some(false);
    security.read_only_root_filesystem = Some(true);
    security.capabilities.get_or_insert_default().drop = Some(vec!["ALL".into()]);

    let mut pod = PodSpec { containers: vec![container], ..PodSpec::default() };
    pod.termination_grace_period_seconds = Some(45);
    let security = pod.security_context.get_or_insert_default();
    security.run_as_non_root = Some(true);
    security.seccomp_profile.get_or_insert_default().type_ = "RuntimeDefault".into();
    PodTemplateSpec { metadata: None, spec: Some(pod) }
}

fn default_interceptor() -> Container {
    let mut container = container(&[("proxy", 8080), ("admin", 9090), ("metrics", 2223)], "250m", "128Mi");
    set_variable(&mut container, "KEDA_HTTP_PROXY_PORT", "8080");
    set_variable(&mut container, "KEDA_HTTP_ADMIN_PORT", "9090");
    let probe = |path: &str| {
        let port = IntOrString::String("admin".into());
        let http_get = Some(HTTPGetAction { path: Some(path.into()), port, ..HTTPGetAction::default() });
        Some(Probe { http_get, ..Probe::default() })
    };
    Container { readiness_probe: probe("/readyz"), liveness_probe: probe("/livez"), ..container }
}

fn default_scaler() -> Container {
    let mut container = container(&[("grpc", 9090), ("metrics", 2223)], "50m", "32Mi");
    set_variable(&mut container, "KEDA_HTTP_SCALER_PORT", "9090");
    set_variable(&mut container, "KEDA_HTTP_SCALER_TARGET_ADMIN_PORT", "9090");
    let probe = |service: &str| {
        Some(Probe {
            grpc: Some(GRPCAction { port: 9090, service: Some(service.into()) }),
            ..Probe::default()
        })
    };
    Container { readiness_probe: probe("readiness"), liveness_probe: probe("liveness"), ..container }
}

fn container(ports: &[(&str, i32)], cpu: &str, memory: &str) -> Container {
    let port = |&(name, container_port): &(&str, i32)| ContainerPort {
        name: Some(name.into()),
        container_port,
        ..Default::default()
    };
    let amount = |resource: &str, amount: &str| (resource.to_owned(), Quantity(amount.into()));
    let requests = Some([amount("cpu", cpu), amount("memory", memory)].into());
    let limits = Some([amount("memory", "768Mi")].into());
    let resources = Some(ResourceRequirements { requests, limits, claims: None });
    Container { ports: Some(ports.iter().map(port).collect()), resources, ..Container::default() }
}

//! The pods of a fleet.
//!
//! They take after the shared fleet's, so that TLS, timeouts and host ownership do not change under
//! a tenant at the hand-over, and so that an upgrade of the chart reaches every fleet.

use k8s_openapi::api::core::v1::{Container, EnvVar, PodTemplateSpec};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    FLEET_LABEL,
    fleet::{Component, Fleet},
};
use crate::{FIELD_MANAGER, cache::Cache, children::Kind};

/// The fleet's Services and its isolation depend on these.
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

pub(super) fn check_settings(fleet: &Fleet, component: Component) -> Result<(), String> {
    let settings = fleet.spec(component).settings.unwrap_or_default();
    match RESERVED.iter().find(|name| settings.contains_key(**name)) {
        Some(name) => {
            Err(format!("spec.{}.settings.{name}: is set by the installation. Remove it.", component.word()))
        }
        None => Ok(()),
    }
}

pub(super) fn selector(fleet: &Fleet, component: Component) -> Value {
    json!({FLEET_LABEL: *fleet.key.name, "app.kubernetes.io/component": component.word()})
}

/// The instance and the manager keep the pods out of the shared fleet's selectors.
pub(super) fn labels(fleet: &Fleet, component: Component) -> [(String, String); 5] {
    let labels = [
        (FLEET_LABEL, &*fleet.key.name),
        ("app.kubernetes.io/component", component.word()),
        ("app.kubernetes.io/name", "http-add-on"),
        ("app.kubernetes.io/instance", &*fleet.key.name),
        ("app.kubernetes.io/managed-by", FIELD_MANAGER),
    ];
    labels.map(|(name, value)| (name.into(), value.into()))
}

pub(super) fn template(
    cache: &Cache,
    fleet: &Fleet,
    component: Component,
) -> serde_json::Result<PodTemplateSpec> {
    let (installation, given) = (&cache.installation, fleet.spec(component));
    let shared = match component {
        Component::Interceptor => &installation.interceptor_deployment,
        Component::Scaler => &installation.scaler_deployment,
    };
    let shared =
        cache.admin_object(Kind::Deployment, shared).map(|deployment| &deployment["spec"]["template"]);
    // The add-on's Deployments have the same names, and no subcommand.
    let shared = shared.filter(|pod| pod["spec"]["containers"][0]["args"][0] == component.word());
    let mut template = PodTemplateSpec::deserialize(shared.unwrap_or(&standard(component)))?;
    template.metadata.get_or_insert_default().labels.get_or_insert_default().extend(labels(fleet, component));

    let pod = template.spec.get_or_insert_default();
    (pod.service_account, pod.service_account_name) = (None, Some(fleet.name_of(component).name.to_string()));
    pod.node_selector = given.node_selector.or(pod.node_selector.take());
    pod.tolerations = given.tolerations.or(pod.tolerations.take());
    for constraint in pod.topology_spread_constraints.iter_mut().flatten() {
        constraint.label_selector =
            serde_json::from_value(json!({"matchLabels": selector(fleet, component)}))?;
    }
    // Terms about pods select the shared fleet's.
    if let Some(affinity) = &mut pod.affinity {
        (affinity.pod_affinity, affinity.pod_anti_affinity) = (None, None);
    }
    if let Some(container) = pod.containers.first_mut() {
        container.image = fleet.object.spec.image.clone().or(container.image.take());
        let (resources, changes) =
            (container.resources.get_or_insert_default(), given.resources.unwrap_or_default());
        resources.requests.get_or_insert_default().extend(changes.requests.unwrap_or_default());
        resources.limits.get_or_insert_default().extend(changes.limits.unwrap_or_default());
        container.env.get_or_insert_default().retain(|variable| variable.name != "KEDA_HTTP_WATCH_NAMESPACE");
        given.settings.iter().flatten().for_each(|(name, value)| set(container, name, value));
        set(container, "WATCH_NAMESPACE", fleet.tenant());
        match (component, &installation.host_ownership) {
            (Component::Interceptor, Some(rules)) => {
                set(container, "KEDA_HTTP_HOST_OWNERSHIP_CONFIG_MAP", rules)
            }
            (Component::Interceptor, None) => {}
            (Component::Scaler, _) => {
                // The shared scalers hear this fleet too, and do the writing.
                set(container, "KEDA_HTTP_SCALER_WRITES", "false");
                set(container, "KEDA_HTTP_SCALER_TARGET_ADMIN_NAMESPACE", &installation.namespace);
                set(container, "KEDA_HTTP_SCALER_TARGET_ADMIN_SERVICE", &fleet.admin_service().name);
                set(container, "KEDA_HTTP_SCALER_PEER_ADMIN_SERVICES", &installation.admin_service);
            }
        }
    }
    Ok(template)
}

fn set(container: &mut Container, name: &str, value: &str) {
    let variables = container.env.get_or_insert_default();
    variables.retain(|variable| variable.name != name);
    variables.push(EnvVar { name: name.into(), value: Some(value.into()), value_from: None });
}

/// For an operator that was not installed by the chart, and so may have no Deployment to go by.
fn standard(component: Component) -> Value {
    let variable = |name: &str, port: u16| json!({"name": name, "value": port.to_string()});
    let port = |name: &str, number: u16| json!({"name": name, "containerPort": number});
    let mut container = match component {
        Component::Interceptor => json!({
            "env": [variable("KEDA_HTTP_PROXY_PORT", 8080), variable("KEDA_HTTP_ADMIN_PORT", 9090)],
            "ports": [port("proxy", 8080), port("admin", 9090), port("metrics", 2223)],
            "readinessProbe": {"httpGet": {"path": "/readyz", "port": "admin"}, "periodSeconds": 2},
            "livenessProbe": {"httpGet": {"path": "/livez", "port": "admin"}},
            "resources": {"requests": {"cpu": "250m", "memory": "128Mi"}, "limits": {"memory": "768Mi"}},
        }),
        Component::Scaler => json!({
            "env": [variable("KEDA_HTTP_SCALER_PORT", 9090), variable("KEDA_HTTP_SCALER_TARGET_ADMIN_PORT", 9090)],
            "ports": [port("grpc", 9090), port("metrics", 2223)],
            "readinessProbe": {"grpc": {"port": 9090, "service": "readiness"}, "periodSeconds": 2},
            "livenessProbe": {"grpc": {"port": 9090, "service": "liveness"}},
            "resources": {"requests": {"cpu": "50m", "memory": "32Mi"}, "limits": {"memory": "768Mi"}},
        }),
    };
    container["name"] = component.word().into();
    container["image"] = concat!("rouse:", env!("CARGO_PKG_VERSION")).into();
    container["args"] = json!([component.word()]);
    container["securityContext"] = json!({"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}});
    let security = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
    json!({"spec": {"containers": [container], "securityContext": security, "terminationGracePeriodSeconds": 45}})
}

//! The objects that make up a fleet.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PodTemplateSpec;
use rouse_api::{
    ObjectKey,
    service::{PEER_LABEL, SERVES_LABEL},
};
use serde_json::{Value, json};

use super::{
    TENANT_ROLE_PREFIX,
    fleet::{Component, Fleet},
    pod,
};
use crate::{
    cache::Cache,
    children::{Family, Kind},
};

/// An error is a fault in the spec.
pub(super) fn build(cache: &Cache, fleet: &Fleet) -> Result<Family, String> {
    fleet.check_name()?;
    let mut family = Family::new();
    for component in Component::BOTH {
        pod::check_settings(fleet, component)?;
        let template = pod::template(cache, fleet, component).map_err(|error| error.to_string())?;
        let mut builder = Builder { cache, fleet, component, family: &mut family };
        builder.rights();
        builder.services(&template);
        builder.workload(template);
    }
    Ok(family)
}

struct Builder<'a> {
    cache: &'a Cache,
    fleet: &'a Fleet,
    component: Component,
    family: &'a mut Family,
}

impl Builder<'_> {
    /// Only a label ties a child to its fleet. If the fleet were its owner, a deletion in the foreground would
    /// remove the pods without waiting for the hand-over. The operator's role is, so that an uninstall leaves
    /// no pod running without its NetworkPolicy.
    fn add(&mut self, kind: Kind, key: ObjectKey, mut object: Value) -> &mut Value {
        let mut labels = BTreeMap::from(pod::labels(self.fleet, self.component));
        // An Argo CD Application with the fleet's name would take this label for its own, and might prune.
        labels.remove("app.kubernetes.io/instance");
        object["metadata"]["labels"] = json!(labels);
        object["metadata"]["ownerReferences"] = json!(self.cache.fleet_role.as_slice());
        self.family.entry((kind, key)).or_insert(object)
    }

    fn rights(&mut self) {
        let read = |group: &str, resources: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": ["list", "watch"]});
        let slices = read("discovery.k8s.io", &["endpointslices"]);
        let mut in_tenant = vec![read("http.keda.sh", &["httpscaledobjects", "interceptorroutes"])];
        let mut in_admin = vec![slices.clone()];
        match self.component {
            Component::Scaler => in_tenant.extend([read("", &["services"]), slices]),
            Component::Interceptor => {
                in_tenant.extend([read("", &["services", "configmaps"]), slices]);
                let installation = &self.cache.installation;
                if installation.records.is_some() {
                    in_admin.push(read("", &["configmaps"]));
                } else if let Some(name) = &installation.host_ownership {
                    let mut rule = read("", &["configmaps"]);
                    rule["resourceNames"] = json!([name]);
                    in_admin.push(rule);
                }
            }
        }
        let account = self.fleet.name_of(self.component);
        let tenant_role =
            ObjectKey::new(self.fleet.tenant(), &format!("{TENANT_ROLE_PREFIX}{}", account.name));
        for (role, rules) in [(tenant_role, in_tenant), (account.clone(), in_admin)] {
            let binding = json!({
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": *role.name},
                "subjects": [{"kind": "ServiceAccount", "name": *account.name, "namespace": *account.namespace}],
            });
            self.add(Kind::Role, role.clone(), json!({ "rules": rules }));
            self.add(Kind::RoleBinding, role, binding);
        }
        self.add(Kind::ServiceAccount, account, json!({}));
    }

    fn services(&mut self, template: &PodTemplateSpec) {
        let (fleet, installation) = (self.fleet, &self.cache.installation);
        if self.component == Component::Scaler {
            self.service(fleet.name_of(Component::Scaler), &["grpc", "metrics"], template);
            return;
        }
        self.service(fleet.proxy_service(), &["proxy", "proxy-tls"], template);
        self.service(fleet.child("interceptor-metrics"), &["metrics"], template);
        if let Some(admin) = self.service(fleet.admin_service(), &["admin"], template) {
            admin["metadata"]["labels"][PEER_LABEL] = installation.admin_service.clone().into();
            admin["metadata"]["labels"][SERVES_LABEL] = fleet.tenant().into();
        }
    }

    /// With those of the named ports that the pods have, if any.
    fn service(&mut self, key: ObjectKey, names: &[&str], template: &PodTemplateSpec) -> Option<&mut Value> {
        let shared = self.cache.admin_object(Kind::Service, &self.cache.installation.proxy_service);
        let shared_ports =
            || shared.and_then(|service| service["spec"]["ports"].as_array()).into_iter().flatten();
        let offered = template.spec.as_ref()?.containers.first()?.ports.as_ref()?;
        let ports = names.iter().filter_map(|&name| {
            let number = offered.iter().find(|port| port.name.as_deref() == Some(name))?.container_port;
            let protocol = shared_ports().find(|port| port["name"] == name).map(|port| &port["appProtocol"]);
            Some(json!({"name": name, "port": number, "targetPort": name, "appProtocol": protocol}))
        });
        let ports: Vec<_> = ports.collect();
        let spec = json!({"selector": pod::selector(self.fleet, self.component), "ports": ports});
        (!ports.is_empty()).then(|| self.add(Kind::Service, key, json!({ "spec": spec })))
    }

    fn workload(&mut self, template: PodTemplateSpec) {
        let key = self.fleet.name_of(self.component);
        let selector = json!({"matchLabels": pod::selector(self.fleet, self.component)});
        let deployment = json!({
            "replicas": self.fleet.spec(self.component).replicas,
            "selector": selector,
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0}},
            "template": template,
        });
        self.add(Kind::Deployment, key.clone(), json!({ "spec": deployment }));
        self.add(
            Kind::PodDisruptionBudget,
            key,
            json!({"spec": {"selector": selector, "maxUnavailable": 1}}),
        );
    }
}

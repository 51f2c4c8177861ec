//! Assesses the Services in manifests as the operator will, for `rouse check` and `rouse explain`.

use std::sync::Arc;

use kube::api::{DynamicObject, ObjectMeta};
use rouse_api::{
    ObjectKey,
    attach::{
        AWAKE, CHILD_LABEL, EARLY_RELEASE, IGNORE_OTHER_POLICIES, IngressBackend, LEARN_CHAINS, MAX_REPLICAS,
        Origin, PROTOCOL, Protocol, SLEEP_AFTER, SLEEP_LABEL, Settings, Workload, WorkloadKind,
    },
    route::{AWAKE_UNTIL, FieldFinding, Findings, Route, RouteKind, SLEEP_AT, decode_spec},
    scaled_object::ScaledObjectSpec,
};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{Assessor, Autoscaler, Interceptors, Inventory, Surroundings, route_spec};
use crate::{
    Finding,
    rules::scaled_object,
    snapshot::{NAMESPACE, SCALED_OBJECT, SERVICE, Snapshot},
};

pub struct Files<'a> {
    snapshot: &'a Snapshot,
    inventory: Inventory,
}

fn parse<T: DeserializeOwned>(object: &DynamicObject) -> Option<T> {
    serde_json::from_value(json!(object)).ok()
}

impl<'a> Files<'a> {
    /// NetworkPolicies are left out, because what they need depends on the install.
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut inventory = Inventory::default();
        for (key, namespace) in snapshot.all(NAMESPACE) {
            inventory.set_namespace(key.name.clone(), Some(namespace.metadata.clone()));
        }
        for (key, service) in snapshot.all(SERVICE) {
            inventory.set_service(key.clone(), parse(service));
        }
        for (key, ingress) in snapshot.all(("networking.k8s.io/v1", "Ingress")) {
            inventory.set_ingress(key.clone(), parse(ingress).as_ref().map(IngressBackend::all_of));
        }
        for kind in WorkloadKind::ALL {
            let resource = kind.resource();
            for (key, workload) in snapshot.all((&resource.api_version, &resource.kind)) {
                inventory.set_workload(kind, key, parse(workload).map(|it| Workload::new(kind, it)));
            }
        }
        Self { snapshot, inventory }
    }

    fn assessor(&self) -> Assessor<'_, Self> {
        Assessor { inventory: &self.inventory, surroundings: self }
    }

    /// Returns why a Service would be declined, unless it is not in the files.
    pub(crate) fn refusal(&self, service: &ObjectKey) -> Option<Finding> {
        self.assessor().assess(service).err().filter(|finding| finding.reason != "ServiceNotFound")
    }

    pub(crate) fn no_http_port(&self, route: &Route) -> Option<Finding> {
        let ports = self.assessor().assess(&route.target.service).ok()?.ports;
        crate::rules::route::no_http_port(route, ports.iter().map(|port| port.protocol == Protocol::Http))
    }

    /// A Service that is declined goes on working, so that is a warning. A setting that cannot be read is an error.
    pub fn review_service(&self, key: &ObjectKey) -> Findings {
        let mut review = Findings::default();
        review
            .errors
            .extend(self.inventory.service(key).and_then(|service| Settings::of(&service.metadata).err()));
        review
            .warnings
            .extend(self.inventory.service(key).into_iter().flat_map(|it| stray_keys(&it.metadata)));
        if review.errors.is_empty()
            && self.assessor().is_asked_for(key)
            && self.own_route(key).is_none()
            && let Some(finding) = self.refusal(key).filter(|finding| finding.reason != "InvalidSetting")
        {
            review.warn(
                format!("metadata.labels.{SLEEP_LABEL}"),
                format!("it will not be attached. {finding}"),
            );
        }
        review
    }

    pub fn review_namespace(&self, name: &str) -> Findings {
        let errors = self.inventory.namespace(name).and_then(|metadata| Settings::of(metadata).err());
        let warnings = self.inventory.namespace(name).into_iter().flat_map(stray_keys);
        Findings { errors: Vec::from_iter(errors), warnings: warnings.collect() }
    }
}

/// Returns the labels and annotations that look like settings for attaching, but that nothing reads.
fn stray_keys(metadata: &ObjectMeta) -> Vec<FieldFinding> {
    const ANNOTATIONS: [&str; 7] =
        [AWAKE, EARLY_RELEASE, IGNORE_OTHER_POLICIES, SLEEP_AFTER, MAX_REPLICAS, PROTOCOL, LEARN_CHAINS];
    let mut findings = Vec::new();
    for (place, map) in [("labels", &metadata.labels), ("annotations", &metadata.annotations)] {
        for name in map.iter().flat_map(|map| map.keys()).filter(|name| name.starts_with("http.keda.sh/")) {
            let message = match (place, name == SLEEP_LABEL, ANNOTATIONS.contains(&name.as_str())) {
                ("annotations", true, _) => "has no effect, because it has to be a label".into(),
                ("labels", _, true) => "has no effect, because it has to be an annotation".into(),
                _ if [AWAKE_UNTIL, SLEEP_AT].contains(&name.as_str()) => {
                    "has no effect, because it belongs on a route".into()
                }
                (_, false, false) => {
                    let mut known = ANNOTATIONS.into_iter().chain([SLEEP_LABEL]);
                    let Some(meant) = known.find(|known| strsim::damerau_levenshtein(known, name) <= 2)
                    else {
                        continue;
                    };
                    format!("is not known; did you mean {meant}?")
                }
                _ => continue,
            };
            findings.push(FieldFinding::new(format!("metadata.{place}.{name}"), message));
        }
    }
    findings
}

/// Adds the routes that the operator will write for labelled Services.
pub fn add_generated_routes(snapshot: &mut Snapshot) {
    let files = Files::new(snapshot);
    let assessor = files.assessor();
    let labelled = files
        .inventory
        .all_services()
        .filter(|key| assessor.is_asked_for(key) && files.own_route(key).is_none());
    let resource = RouteKind::InterceptorRoute.resource();
    let routes = Vec::from_iter(labelled.map(|key| {
        let admission = assessor.assess(key).ok();
        let origin = admission.as_ref().and_then(|it| it.workload).map(Origin::of_workload);
        let spec = route_spec(key, admission.as_ref().zip(origin.as_ref()));
        let mut route = DynamicObject::new(&files.route_name(key), &resource).within(&key.namespace);
        route.metadata.labels = Some([(CHILD_LABEL.into(), key.name.to_string())].into());
        route.data(json!({ "spec": spec }))
    }));
    for route in routes {
        snapshot.add((&resource.api_version, &resource.kind), route);
    }
}

impl Surroundings for Files<'_> {
    fn own_route(&self, service: &ObjectKey) -> Option<&Route> {
        let is_generated = |route: &Route| {
            let labels =
                self.snapshot.route_object(route.kind, &route.key).and_then(|it| it.metadata.labels.as_ref());
            labels.is_some_and(|labels| labels.contains_key(CHILD_LABEL))
        };
        let routes = self.snapshot.catalog.serving_routes().map(|route| &**route);
        routes.filter(|route| route.attaches(service) && !is_generated(route)).min_by_key(|route| &route.key)
    }

    fn route_name(&self, service: &ObjectKey) -> Arc<str> {
        let is_taken = self.snapshot.catalog.serving(service).is_some_and(|route| !route.attaches(service));
        let generated = if is_taken { rouse_api::attach::private_service(service) } else { service.clone() };
        self.own_route(service).map_or(generated.name, |route| route.key.name.clone())
    }

    fn route_with_rules(&self, _: &ObjectKey) -> Option<&Route> {
        None
    }

    fn autoscaler(&self, service: &ObjectKey, workload: &Workload) -> Option<Autoscaler> {
        self.snapshot.autoscalers_of(service, &workload.reference()).iter().find_map(|(kind, key)| {
            let name = key.name.clone();
            if *kind == scaled_object::Autoscaler::Hpa {
                return Some(Autoscaler::Hpa(name));
            }
            let Some(object) = self.snapshot.get(SCALED_OBJECT, key) else {
                return (!self.snapshot.catalog.serving(key)?.attach).then_some(Autoscaler::Route(name));
            };
            let spec: ScaledObjectSpec = decode_spec(object, drop).unwrap_or_default();
            Some(Autoscaler::ScaledObject(
                name,
                spec.triggers.iter().filter_map(|it| Some(it.route()?.1.into())).collect(),
            ))
        })
    }

    fn interceptors(&self) -> Option<Interceptors<'_>> {
        None
    }
}

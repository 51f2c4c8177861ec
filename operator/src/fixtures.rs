//! Builds stores from manifests, and fakes an API server, for the tests of every layer.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use http::{Request, Response};
use kube::{Client, client::Body};
use rouse_api::{
    ObjectKey,
    attach::{CHILD_LABEL, PODS_OF_LABEL, Workload},
    records::Record,
    registration,
    route::RouteKind,
    scaled_object::ScalerRef,
    service::Endpoints,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    config::{Attach, Installation, PortRange, Webhook},
    model::{
        AttachEvent, Change, Child, Event, Hpa, Key, Kind, PodSummary, RouteEntry,
        webhook_certificates::{self, Period},
    },
    store::{
        Store,
        watches::{policy_event, scaled_object_event, service_event},
    },
    write::{ChildWrites, Write},
};

pub(crate) const ROTATION: Duration = Duration::from_secs(3_600);
pub(crate) const WIDGETS: &str = "widgets.example.com";

/// The admin namespace is `rouse`. Every feature that needs no further objects is turned on.
pub(crate) fn installation() -> Installation {
    Installation {
        namespace: "rouse".into(),
        scaler: ScalerRef { address: "scaler.rouse:9090".into(), authentication: None },
        proxy_service: "proxy".into(),
        admin_service: "admin".into(),
        records: Some("rouse".into()),
        namespace_ports: PortRange { first: 2000, last: 2007 },
        fleets: true,
        ingress_services: true,
        duck_typing: true,
        diagnose_workloads: true,
        registrations: true,
        ..Installation::default()
    }
}

pub(crate) fn attaching() -> Installation {
    let attach = Attach { role: "attach".into(), ports: PortRange { first: 3000, last: 3007 } };
    Installation { attach: Some(attach), ..installation() }
}

pub(crate) fn store_of(installation: Installation, events: impl IntoIterator<Item = Event>) -> Store {
    let mut store = Store::new(installation);
    store.apply(Event::Several(events.into_iter().collect()));
    store
}

pub(crate) fn store_with(objects: &[Value]) -> Store {
    store_of(installation(), objects.iter().map(written))
}

pub(crate) fn key(text: &str) -> ObjectKey {
    ObjectKey::parse(text).unwrap()
}

/// Merges `patch` into `base` as a merge patch does, except that nulls are kept.
pub(crate) fn merged(mut base: Value, patch: Value) -> Value {
    let (true, Value::Object(fields)) = (base.is_object(), &patch) else { return patch };
    for (name, value) in fields {
        base[name] = merged(base[name].take(), value.clone());
    }
    base
}

/// `path` is `namespace/name`. The object's UID is `uid-` and its name.
pub(crate) fn object(kind: &str, path: &str, fields: Value) -> Value {
    let ObjectKey { namespace, name } = key(path);
    let metadata = json!({"namespace": namespace, "name": name, "uid": format!("uid-{name}"), "generation": 1, "resourceVersion": "7"});
    merged(json!({"kind": kind, "metadata": metadata}), fields)
}

/// The route leads to port 80 of the Service `web`, and its host is made of its name and namespace.
pub(crate) fn route(path: &str, spec: Value) -> Value {
    let defaults = json!({
        "target": {"service": "web", "port": 80},
        "rules": [{"hosts": [format!("{}.test", path.replace('/', "."))]}],
        "scalingMetric": {"concurrency": {"targetValue": 1}},
    });
    object("InterceptorRoute", path, json!({"spec": merged(defaults, spec)}))
}

pub(crate) fn service(path: &str) -> Value {
    object("Service", path, json!({"spec": {"selector": {"app": key(path).name}, "ports": [{"port": 80}]}}))
}

pub(crate) fn proxy_service() -> Value {
    let port = json!({"name": "proxy", "port": 8080, "targetPort": "proxy", "appProtocol": "http"});
    object("Service", "rouse/proxy", json!({"spec": {"ports": [port]}}))
}

/// Returns an ingress Service that belongs to the route `web`.
pub(crate) fn ingress_service(path: &str) -> Value {
    let metadata =
        json!({"labels": {"http.keda.sh/ingress-service": "true"}, "ownerReferences": owned_by_route()});
    object("Service", path, json!({"metadata": metadata, "spec": {"ports": [{"port": 8080}]}}))
}

pub(crate) fn owned_by_route() -> Value {
    json!([{"apiVersion": "http.keda.sh/v1beta1", "kind": "InterceptorRoute", "name": "web", "uid": "uid-web", "controller": true}])
}

/// Returns a slice of the admin namespace's Service, with one pod.
pub(crate) fn admin_slice(service: &str, is_ready: bool) -> Value {
    let fields = json!({
        "metadata": {"labels": {"kubernetes.io/service-name": service}},
        "addressType": "IPv4",
        "ports": [{"name": "proxy", "port": 8080, "protocol": "TCP"}],
        "endpoints": [{"addresses": ["127.0.0.1"], "conditions": {"ready": is_ready}, "nodeName": "node"}],
    });
    object("EndpointSlice", &format!("rouse/{service}-abc"), fields)
}

/// Returns a ScaledObject that scales the Deployment `web` on the route `web`.
pub(crate) fn scaled_object(path: &str, fields: Value) -> Value {
    let trigger = json!({"type": "external-push", "metadata": {"interceptorRoute": "web"}});
    let spec = json!({"scaleTargetRef": {"name": "web"}, "triggers": [trigger]});
    object("ScaledObject", path, merged(json!({ "spec": spec }), fields))
}

pub(crate) fn hpa(path: &str) -> Value {
    object(
        "HorizontalPodAutoscaler",
        path,
        json!({"spec": {"scaleTargetRef": {"kind": "Deployment", "name": "web"}}}),
    )
}

pub(crate) fn crashing_pod(path: &str, labels: Value) -> Value {
    let container = json!({
        "name": "app", "image": "", "imageID": "", "ready": false, "restartCount": 1,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": {"exitCode": 3}},
    });
    object("Pod", path, json!({"metadata": {"labels": labels}, "status": {"containerStatuses": [container]}}))
}

pub(crate) fn scalable_kind(spec: Value) -> Value {
    let defaults = json!({"apiVersion": "example.com/v1", "kind": "Widget"});
    object("ScalableKind", &format!("/{WIDGETS}"), json!({"spec": merged(defaults, spec)}))
}

pub(crate) fn webhook_secret(data: Value) -> Event {
    Event::WebhookSecret(decode(&object("Secret", "rouse/hook", json!({ "data": data }))))
}

/// The webhook's Secret is current at [`now`], and its configuration is still empty.
pub(crate) fn store_with_webhook(objects: &[Value]) -> Store {
    let webhook = Webhook { name: "hook".into(), rotation: ROTATION, ..Webhook::default() };
    let data =
        webhook_certificates::renew(&Default::default(), Period::at(now(), ROTATION), "hook.test").unwrap();
    let configuration = Event::WebhookConfiguration(Some(Box::default()));
    let events = objects.iter().map(written).chain([webhook_secret(json!(data)), configuration]);
    store_of(Installation { webhook: Some(webhook), ..installation() }, events)
}

pub(crate) fn now() -> SystemTime {
    SystemTime::UNIX_EPOCH + ROTATION * 500_000
}

pub(crate) fn record(record: Record) -> Event {
    let name = record.name("rouse").into();
    Event::Record(Some(record), name, Some("7".into()))
}

pub(crate) fn port_of(namespace: &str, port: u16) -> Event {
    let by_namespace = [(namespace.into(), port)].into();
    record(Record::Ports(rouse_api::records::NamespacePorts { by_namespace, last_given: Some(port) }))
}

/// Returns the event that the watches send when the object is written.
pub(crate) fn written(object: &Value) -> Event {
    event(object, true)
}

pub(crate) fn deleted(object: &Value) -> Event {
    event(object, false)
}

pub(crate) fn decode<T: DeserializeOwned>(object: &Value) -> T {
    serde_json::from_value(object.clone()).unwrap()
}

fn event(object: &Value, exists: bool) -> Event {
    let key = ObjectKey::of(&decode(&object["metadata"]));
    let it = exists.then_some(object);
    let is_admin = *key.namespace == *"rouse";
    let admin = |kind, object| Event::Admin((kind, key.clone()), object);
    let child = |kind, child| Event::Child((kind, key.clone()), child);
    let projected = |kind| child(kind, it.map(decode).map(Child::Projected));
    let labels = object["metadata"]["labels"].to_string();
    let mut events = match object["kind"].as_str().unwrap() {
        "InterceptorRoute" => {
            let kind = RouteKind::InterceptorRoute;
            vec![
                Event::Route((kind, key.clone()), it.map(|it| RouteEntry::new(kind, decode(it)))),
                projected(Kind::InterceptorRoute),
            ]
        }
        "Service" if is_admin => vec![admin(Kind::Service, it.map(decode).map(Child::Service))],
        "Service" => vec![service_event(true, key.clone(), it.map(decode))],
        "EndpointSlice" if is_admin => {
            vec![admin(Kind::EndpointSlice, it.map(decode).map(Child::EndpointSlice))]
        }
        "EndpointSlice" if labels.contains(PODS_OF_LABEL) => {
            vec![Event::Attach(AttachEvent::PrivateSlice(
                key.clone(),
                it.map(decode).and_then(Endpoints::from_object),
            ))]
        }
        "Deployment" | "StatefulSet" if object["spec"]["template"].is_object() && !is_admin => {
            let kind = decode(&object["kind"]);
            vec![Event::Attach(AttachEvent::Workload(
                kind,
                key.clone(),
                it.map(|it| Workload::new(kind, decode(it)).into()),
            ))]
        }
        "NetworkPolicy" if !is_admin || labels.contains(CHILD_LABEL) => {
            vec![policy_event(key.clone(), it.map(decode))]
        }
        "EndpointSlice" => vec![child(Kind::EndpointSlice, it.map(decode).map(Child::EndpointSlice))],
        "Deployment" => vec![
            admin(Kind::Deployment, it.map(decode).map(Child::Deployment)),
            child(Kind::Deployment, it.map(decode).map(Child::Deployment)),
        ],
        "Role" => vec![child(Kind::Role, it.map(decode).map(Child::Role))],
        "RoleBinding" => vec![child(Kind::RoleBinding, it.map(decode).map(Child::RoleBinding))],
        "ServiceAccount" => vec![child(Kind::ServiceAccount, it.map(decode).map(Child::ServiceAccount))],
        "PodDisruptionBudget" => {
            vec![child(Kind::PodDisruptionBudget, it.map(decode).map(Child::PodDisruptionBudget))]
        }
        "Pod" => vec![Event::Pod(key.clone(), it.map(decode).and_then(PodSummary::of))],
        "ScaledObject" => vec![scaled_object_event(&installation(), key.clone(), it.map(decode))],
        "HorizontalPodAutoscaler" => vec![Event::Hpa(key.clone(), it.map(|it| Hpa::new(&key, decode(it))))],
        "NetworkPolicy" => vec![Event::KedaPolicy(key.clone(), it.map(decode))],
        "HTTPScalingComponents" => vec![Event::Fleet(key.clone(), it.map(decode))],
        "ExternalScalerRegistration" => {
            let change = registration::Change::Registration(key.clone(), it.map(decode));
            vec![Event::Registration(change)]
        }
        "ScalableKind" => vec![Event::ScalableKind(key.name.clone(), it.map(decode))],
        "ScaleAdapter" => {
            vec![Event::Adapter(key.clone(), it.map(decode)), projected(Kind::ScaleAdapter)]
        }
        "Widget" => {
            let objects = vec![(key.clone(), it.map(decode))];
            vec![Event::ListedObjects { kind: WIDGETS.into(), objects, is_synced: true }]
        }
        other => panic!("no watch for {other}"),
    };
    if object["kind"] == "Service" && labels.contains("http.keda.sh/") {
        events.push(child(Kind::Service, it.map(decode).map(Child::Service)));
    }
    Event::Several(events)
}

/// Applies the event, and returns the names of the keys that it concerns. `None` stands for a resync.
pub(crate) fn concerned(
    mut store: Store,
    event: Option<Event>,
    concerns: fn(&Change, &Store) -> Vec<Key>,
) -> Vec<String> {
    let changes = event.map_or(vec![Change::Resync], |event| store.apply(event));
    let keys = changes.iter().flat_map(|change| concerns(change, &store));
    let mut names = Vec::from_iter(keys.map(|key| match key.controller() {
        (controller, Some(object)) => format!("{controller} {object}"),
        (controller, None) => controller.into(),
    }));
    names.sort_unstable();
    names.dedup();
    names
}

/// Describes each write in a line, such as `create Service shop/front`.
pub(crate) fn summary(writes: &ChildWrites) -> Vec<String> {
    let lines = writes.0.iter().map(|((kind, key), write)| {
        let verb = match write {
            Write::Create { .. } => "create",
            Write::Update(_) => "update",
            Write::Delete(_) => "delete",
            Write::Release(_) => "release",
        };
        format!("{verb} {kind:?} {key}")
    });
    lines.collect()
}

/// Returns the manifests that the writes apply, without their kinds and names.
pub(crate) fn manifests(writes: &ChildWrites) -> Vec<Value> {
    let applied = writes.0.iter().map(|(_, write)| match write {
        Write::Create { object, .. } | Write::Update(object) => object.clone(),
        _ => panic!("the write applies nothing"),
    });
    applied.collect()
}

/// Returns the objects that the API server has once it has accepted the writes.
pub(crate) fn stored(writes: &ChildWrites) -> Vec<Value> {
    let objects = writes.0.iter().zip(manifests(writes));
    objects.map(|(((kind, key), _), fields)| object(&format!("{kind:?}"), &key.to_string(), fields)).collect()
}

#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub(crate) time: Instant,
    pub(crate) method: String,
    pub(crate) uri: String,
    pub(crate) body: Value,
}

/// Returns a client whose API server answers as `respond` says, or never if that returns `None`. The list has
/// every call so far.
pub(crate) fn fake_api(
    respond: impl Fn(&Call) -> Option<(u16, Value)> + Clone + Send + 'static,
) -> (Client, Arc<Mutex<Vec<Call>>>) {
    let calls = Arc::new(Mutex::new(Vec::new()));
    let log = calls.clone();
    let server = tower::service_fn(move |request: Request<Body>| {
        let log = log.clone();
        let respond = respond.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default();
            let call = Call {
                time: Instant::now(),
                method: head.method.to_string(),
                uri: head.uri.to_string(),
                body,
            };
            log.lock().unwrap().push(call.clone());
            let Some((code, body)) = respond(&call) else { return std::future::pending().await };
            Ok::<_, Infallible>(
                Response::builder().status(code).body(Body::from(body.to_string().into_bytes())).unwrap(),
            )
        }
    });
    (Client::new(server, "rouse"), calls)
}

pub(crate) fn not_found() -> (u16, Value) {
    (404, json!({"kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404}))
}

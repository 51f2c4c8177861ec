use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use rouse_api::{
    attach::{ATTACHED, AttachedPort, Attachment, PODS_OF_LABEL, SLEEP_LABEL, listener_id},
    records::Record,
};
use serde_json::{Value, json};

use super::*;
use crate::{fixtures::*, model::Listeners, write::Write};

/// A store around the Service `shop/web`, with stand-ins for the API server and for the other reconcilers.
struct World {
    store: Store,
    objects: BTreeMap<String, Value>,
    now: Instant,
}

fn interceptors(pods: &[(&str, bool)]) -> Value {
    let endpoints =
        pods.iter().map(|(ip, is_ready)| json!({"addresses": [ip], "conditions": {"ready": is_ready}}));
    merged(admin_slice("admin", true), json!({"endpoints": Vec::from_iter(endpoints)}))
}

fn private_slice(ready_pods: usize) -> Value {
    let endpoints = vec![json!({"addresses": ["10.1.0.1"]}); ready_pods];
    let fields = json!({"metadata": {"labels": {PODS_OF_LABEL: "web"}}, "addressType": "IPv4", "endpoints": endpoints});
    object("EndpointSlice", "shop/web-rouse-abc", fields)
}

fn deployment(replicas: i32) -> Value {
    let template = json!({"metadata": {"labels": {"app": "web"}}});
    object("Deployment", "shop/web", json!({"spec": {"replicas": replicas, "template": template}}))
}

impl World {
    fn new() -> Self {
        let role =
            decode(&json!({"apiVersion": "v1", "kind": "ClusterRole", "name": "attach", "uid": "role"}));
        let store = store_of(attaching(), [Event::Attach(AttachEvent::Role(role))]);
        let mut world = Self { store, objects: BTreeMap::new(), now: Instant::now() };
        let fields = json!({"metadata": {"labels": {SLEEP_LABEL: "true"}}, "spec": {"ipFamilies": ["IPv4"]}});
        for object in [
            service("rouse/admin"),
            interceptors(&[("10.0.0.1", true), ("10.0.0.2", true)]),
            deployment(3),
            merged(service("shop/web"), fields),
        ] {
            world.write(object);
        }
        world
    }

    fn attached() -> Self {
        let mut world = Self::new();
        world.settle();
        world.write(private_slice(3));
        world.answer(&[("10.0.0.1", true), ("10.0.0.2", true)]);
        world.settle();
        world.set_key(true);
        assert_eq!((world.settle(), world.progress().verdict.reason), (vec![], "Reconciled"));
        world
    }

    fn write(&mut self, object: Value) {
        self.store.apply(written(&object));
        self.objects
            .insert(format!("{} {}", object["kind"], object["metadata"]["name"]).replace('"', ""), object);
    }

    /// A null in the patch removes a label, an annotation or a key of the selector.
    fn edit_service(&mut self, patch: Value) {
        self.write(rouse_testkit::manifests::merged(self.objects["Service web"].clone(), patch));
    }

    fn set_key(&mut self, is_set: bool) {
        let value = is_set.then_some("true");
        self.edit_service(
            json!({"metadata": {"annotations": {ATTACHED: value}}, "spec": {"selector": {ATTACHED: value}}}),
        );
    }

    fn answer(&mut self, pods: &[(&str, bool)]) {
        let ids = || {
            self.store
                .attachments
                .recorded
                .iter()
                .flat_map(|(key, it)| it.ports.iter().map(|port| listener_id(key, port)))
        };
        let answers = pods.iter().map(|&(ip, listens)| {
            ((ip.parse().unwrap(), String::new()), Listeners::Open(ids().filter(|_| listens).collect()))
        });
        self.store.apply(Event::Attach(AttachEvent::Listeners(answers.collect())));
    }

    fn progress(&self) -> &Progress {
        &self.store.attachments.progress[&key("shop/web")]
    }

    fn listed(&self) -> Vec<String> {
        let endpoints = self.objects["EndpointSlice web-rouse-ipv4"]["endpoints"].as_array().unwrap();
        endpoints
            .iter()
            .map(|it| format!("{} {}", it["addresses"][0].as_str().unwrap(), it["conditions"]["ready"]))
            .collect()
    }

    fn make(&mut self, writes: &ChildWrites) {
        for ((kind, key), write) in &writes.0 {
            match write {
                Write::Create { object: fields, .. } | Write::Update(fields) => {
                    self.write(object(&format!("{kind:?}"), &key.to_string(), fields.clone()));
                }
                _ => drop(
                    self.store
                        .apply(deleted(&self.objects.remove(&format!("{kind:?} {}", key.name)).unwrap())),
                ),
            }
        }
    }

    /// Reconciles until nothing more changes. Returns the writes in order, and then the step that is left to take.
    fn settle(&mut self) -> Vec<String> {
        let mut log = Vec::new();
        for _ in 0..20 {
            let Some(Plan { service, writes, step, progress, .. }) =
                plan(&self.store, &key("shop/web"), self.now)
            else {
                return log;
            };
            log.extend(summary(&writes));
            self.make(&writes);
            let ports =
                progress.iter().flat_map(|it| &it.ports).map(|port| AttachedPort { listener: 3000, ..*port });
            let attachment = Some(Attachment { route: "web".into(), ports: ports.collect() })
                .filter(|it| !it.ports.is_empty());
            let is_recorded = self.store.attachments.recorded.get(&service) == attachment.as_ref();
            let services = attachment.map(|it| (service.name.clone(), it)).into_iter().collect();
            self.store.apply(record(Record::Attachments { namespace: "shop".into(), services }));
            let changes =
                self.store.apply(Event::Attach(AttachEvent::Progress(service, progress.map(Box::new))));
            if writes.is_empty() && is_recorded && changes.is_empty() {
                log.extend(step.map(|step| match step {
                    Step::Divert(_) => "divert".into(),
                    Step::Wake(origin) => format!("wake to {}", origin.replicas),
                    Step::Undivert => "undivert".into(),
                    Step::Withdraw { writes, .. } => {
                        self.make(&writes);
                        "withdraw".into()
                    }
                }));
                return log;
            }
        }
        panic!("the plans do not settle: {log:?}");
    }
}

#[test]
fn the_selector_changes_last_and_only_then_may_the_workload_sleep() {
    let mut world = World::new();
    assert_eq!(world.settle(), ["create Service shop/web-rouse", "create InterceptorRoute shop/web"]);
    world.answer(&[("10.0.0.1", true), ("10.0.0.2", true)]);
    assert_eq!(world.settle(), [""; 0], "the private Service has no slice yet");
    world.write(private_slice(3));
    world.answer(&[("10.0.0.1", true), ("10.0.0.2", false)]);
    assert_eq!(world.settle(), [""; 0], "one interceptor does not listen yet");
    world.answer(&[("10.0.0.1", true), ("10.0.0.2", true)]);
    assert_eq!(world.settle(), ["create EndpointSlice shop/web-rouse-ipv4", "divert"]);
    assert!(world.progress().sleep_group.is_empty());
    world.set_key(true);
    world.settle();
    assert_eq!(world.progress().sleep_group, ["web".into()]);
    assert_eq!(world.objects["InterceptorRoute web"]["spec"]["workload"]["maxReplicas"], 3);
}

#[test]
fn a_write_that_slips_past_the_webhook_is_repeated_and_keeps_the_workload_awake() {
    let mut world = World::attached();
    world.edit_service(json!({"spec": {"selector": {ATTACHED: null}}}));
    assert_eq!(world.settle(), ["divert"]);
    assert!(world.progress().sleep_group.is_empty());
}

#[test]
fn giving_back_runs_in_reverse_whether_or_not_the_leader_changes_between_steps() {
    for forgets in [false, true] {
        let mut world = World::attached();
        let next = |world: &mut World, wait: u64| {
            if forgets {
                world.store.attachments.progress.clear();
            }
            let mut log = world.settle();
            if wait > 0 {
                assert_eq!(log, [""; 0], "nothing may happen before {wait} s have passed");
                world.now += Duration::from_secs(wait);
                log = world.settle();
            }
            log
        };
        world.write(deployment(0));
        world.write(private_slice(0));
        let generated = scaled_object("shop/web", json!({"metadata": {"ownerReferences": owned_by_route()}}));
        world.write(generated.clone());
        world.edit_service(json!({"metadata": {"labels": {SLEEP_LABEL: null}}}));
        assert_eq!(next(&mut world, 0), [""; 0], "KEDA could put the workload to sleep again");
        world.store.apply(deleted(&generated));
        assert_eq!(next(&mut world, 0), ["wake to 3"]);
        world.write(deployment(3));
        assert_eq!(next(&mut world, 0), [""; 0], "no pod is ready yet");
        world.write(private_slice(1));
        assert_eq!(next(&mut world, 0), ["undivert"]);
        world.set_key(false);
        assert_eq!(next(&mut world, 0), ["withdraw"]);
        assert_eq!(world.listed(), ["10.0.0.1 false", "10.0.0.2 false"]);
        assert_eq!(next(&mut world, 2), ["delete EndpointSlice shop/web-rouse-ipv4"]);
        assert!(!world.store.attachments.recorded.is_empty());
        assert_eq!(
            next(&mut world, 10),
            ["delete Service shop/web-rouse", "delete InterceptorRoute shop/web"]
        );
        assert!(world.store.attachments.recorded.is_empty() && world.store.attachments.progress.is_empty());
    }
}

#[test]
fn a_workload_that_never_starts_is_given_back_all_the_same() {
    let mut world = World::attached();
    world.write(private_slice(0));
    world.edit_service(json!({"metadata": {"labels": {SLEEP_LABEL: "false"}}}));
    assert_eq!(world.settle(), [""; 0]);
    world.now += Duration::from_secs(300);
    assert_eq!(world.settle(), ["undivert"]);
}

#[test]
fn a_new_interceptor_is_listed_once_it_listens_and_its_predecessor_serves_until_then() {
    let mut world = World::attached();
    world.write(interceptors(&[("10.0.0.1", false), ("10.0.0.3", true)]));
    world.settle();
    assert_eq!(world.listed(), ["10.0.0.1 true"]);
    world.answer(&[("10.0.0.3", true)]);
    world.settle();
    assert_eq!(world.listed(), ["10.0.0.1 false", "10.0.0.3 true"]);
    world.write(interceptors(&[("10.0.0.3", true), ("10.0.0.4", true)]));
    world.answer(&[("10.0.0.3", true), ("10.0.0.4", false)]);
    world.settle();
    assert_eq!(world.listed(), ["10.0.0.3 true"]);
}

#[test]
fn a_declined_service_gets_only_a_route_that_says_why() {
    let mut world = World::new();
    world.write(hpa("shop/web"));
    assert_eq!(world.settle(), ["create InterceptorRoute shop/web"]);
    assert!(world.objects["InterceptorRoute web"]["spec"]["workload"].is_null());
    let Verdict { reason, message, .. } = &world.progress().verdict;
    assert!(
        *reason == "OwnAutoscaler" && message.contains(r#""scalerAddress":"scaler.rouse:9090""#),
        "{message}"
    );
}

#[test]
fn a_database_first_sleeps_after_the_apps_that_may_be_connected_to_it_directly() {
    let mut world = World::attached();
    let api = |replicas: i32| {
        let template = json!({"metadata": {"labels": {"app": "api"}}});
        object("Deployment", "shop/api", json!({"spec": {"replicas": replicas, "template": template}}))
    };
    let namespace =
        ObjectMeta { labels: Some([(SLEEP_LABEL.into(), "true".into())].into()), ..Default::default() };
    world.store.apply(Event::Attach(AttachEvent::Namespace("shop".into(), Some(namespace.into()))));
    world.write(api(1));
    let spec = json!({"selector": {"app": "api"}, "ports": [{"port": 80}]});
    world.write(object("Service", "shop/api", json!({ "spec": spec })));
    let progress = plan(&world.store, &key("shop/api"), world.now).unwrap().progress;
    world.store.apply(Event::Attach(AttachEvent::Progress(key("shop/api"), progress.map(Box::new))));

    let ports = json!([{"name": "postgres", "port": 5432}]);
    world.edit_service(json!({"metadata": {"labels": {SLEEP_LABEL: null}}, "spec": {"ports": ports}}));
    world.settle();
    assert!(world.progress().sleep_group.is_empty());
    assert!(world.progress().verdict.message.contains("It first sleeps after Deployment api has"));

    let changes = world.store.apply(written(&api(0)));
    let concerned = Vec::from_iter(changes.iter().flat_map(|change| concerns(change, &world.store)));
    assert!(concerned.contains(&Key::Attachment(key("shop/web"))));
    world.settle();
    assert_eq!(world.progress().sleep_group, ["web".into()]);
}

#[test]
fn another_tenants_policy_concerns_a_service_only_until_it_is_attached() {
    let is_concerned = |world: &mut World, namespace: &str| {
        let spec = decode(&json!({"podSelector": {}, "policyTypes": ["Egress"]}));
        let event = AttachEvent::Policy(ObjectKey::new(namespace, "deny"), Some(Box::new(spec)));
        let changes = world.store.apply(Event::Attach(event));
        changes.iter().any(|change| !concerns(change, &world.store).is_empty())
    };
    let mut attaching = World::new();
    attaching.settle();
    assert!(is_concerned(&mut attaching, "other"));
    let mut attached = World::attached();
    assert_eq!(["other", "shop", "rouse"].map(|it| is_concerned(&mut attached, it)), [false, true, true]);
}

//! Starts the operator's watches, and turns what they see into events.
//!
//! Routes need only the add-on's rights and Services. Most other watches are optional, so that a missing
//! right breaks only the feature that needs it.

use std::sync::Arc;

use k8s_openapi::{
    api::{
        apps::v1::ReplicaSet,
        autoscaling::v2::HorizontalPodAutoscaler,
        core::v1::{Namespace, Pod, Service},
        discovery::v1::EndpointSlice,
        networking::v1::{Ingress, NetworkPolicy},
        rbac::v1::ClusterRole,
    },
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::{
    Client, Resource,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use rouse_api::{
    ObjectKey,
    attach::{CHILD_LABEL, IngressBackend, PODS_OF_LABEL, Workload, WorkloadKind},
    crd::{HTTPScalingComponents, ScalableKind},
    route::RouteKind,
    service::{Endpoints, INGRESS_SERVICE_LABEL},
};
use rouse_platform::{
    cluster::{Quota, Scope, Tenancy, Watch, registrations},
    source::Feed,
};
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::{
    config::{Certificates, Installation},
    model::{
        AttachEvent, Child, Event, FLEET_LABEL, Hpa, Kind, ObjectId, PROJECTED, PodSummary, Reload,
        RouteEntry, ServiceEntry, StoredScaledObject, TriggerType, has_label, is_foreign,
    },
};

const EXTERNAL_METRICS_API: &str = "v1beta1.external.metrics.k8s.io";
/// Network plugins enforce these kinds besides NetworkPolicies. Only their existence is read.
const OTHER_POLICIES: [(&str, &str, &str); 4] = [
    ("cilium.io", "v2", "CiliumNetworkPolicy"),
    ("cilium.io", "v2", "CiliumClusterwideNetworkPolicy"),
    ("crd.projectcalico.org", "v1", "NetworkPolicy"),
    ("crd.projectcalico.org", "v1", "GlobalNetworkPolicy"),
];

pub(crate) fn start(client: &Client, tenancy: &Tenancy, installation: &Installation) -> Feed<Event> {
    let admin = &Scope::namespace(&installation.namespace);
    let mut watches =
        Watches { feed: Feed::default(), client, installation, scope: &installation.scope, admin };
    watches.routes(tenancy);
    watches.autoscalers();
    watches.ingress_services();
    watches.fleets();
    if installation.diagnose_pods {
        watches.pods();
    }
    if installation.duck_typing {
        watches.duck_typing();
    }
    if installation.registrations {
        watches.registrations();
    }
    if let Some(webhook) = &installation.webhook {
        watches.named(&webhook.name, admin, |_, secret| Event::WebhookSecret(secret));
        watches.named(&webhook.name, &Scope::default(), |_, object| Event::WebhookConfiguration(object));
    }
    if let Some(attach) = &installation.attach {
        watches.attachments(&attach.role);
    }
    if let Some(selector) = &installation.keda_policies {
        watches.keda_policies(selector);
    }
    if let Some(certificates) = &installation.certificates {
        watches.certificates(certificates);
    }
    watches.feed
}

struct Watches<'a> {
    feed: Feed<Event>,
    client: &'a Client,
    installation: &'a Installation,
    scope: &'a Scope,
    admin: &'a Scope,
}

impl Watches<'_> {
    fn optional<K: Resource<DynamicType = ()>>(&self) -> Watch {
        Watch::of::<K>(self.client).optional()
    }

    fn optional_kind(&self, kind: Kind) -> Watch {
        Watch::new(self.client, kind.resource()).optional().quota(Quota::others())
    }

    /// Watches one object, so that the operator's rights need name no other.
    fn named<K>(&mut self, name: &str, scope: &Scope, convert: fn(ObjectKey, Option<Box<K>>) -> Event)
    where
        K: Resource<DynamicType = ()> + DeserializeOwned + 'static,
    {
        self.optional::<K>().named(name).feed(&mut self.feed, scope, convert);
    }

    fn children<K>(&mut self, kind: Kind, scope: &Scope, label: &str, wrap: fn(Arc<K>) -> Child)
    where
        K: Resource + DeserializeOwned + 'static,
    {
        let watch = self.optional_kind(kind).labels(label.into());
        watch.feed(&mut self.feed, scope, move |key, object| child_event((kind, key), object, wrap));
    }

    fn admin_objects<K: DeserializeOwned + 'static>(&mut self, kind: Kind, wrap: fn(Arc<K>) -> Child) {
        let convert = move |key, object: Option<Arc<K>>| Event::Admin((kind, key), object.map(wrap));
        self.optional_kind(kind).feed(&mut self.feed, self.admin, convert);
    }

    fn routes(&mut self, tenancy: &Tenancy) {
        for kind in RouteKind::ALL {
            let routes = Watch::new(self.client, kind.resource()).quota(Quota::routes());
            routes.feed(&mut self.feed, self.scope, move |key, object| {
                Event::Route((kind, key), object.map(|object| RouteEntry::new(kind, object)))
            });
        }
        let services = Watch::new(self.client, Kind::Service.resource()).quota(Quota::services());
        let attaches = self.installation.attach.is_some();
        services.feed(&mut self.feed, self.scope, move |key, service| service_event(attaches, key, service));

        tenancy.watch_records(&mut self.feed, self.client, Event::Record);
        tenancy.watch_host_ownership(&mut self.feed, self.client, Event::HostOwnership);
    }

    fn autoscalers(&mut self) {
        let installation = Arc::new(self.installation.clone());
        let watch = Watch::new(self.client, Kind::ScaledObject.resource()).quota(Quota::others());
        watch.feed(&mut self.feed, self.scope, move |key, it| scaled_object_event(&installation, key, it));
        if self.installation.diagnose_workloads || self.installation.attach.is_some() {
            let hpas = self.optional::<HorizontalPodAutoscaler>().quota(Quota::others());
            hpas.feed(&mut self.feed, self.scope, |key, object| {
                Event::Hpa(key.clone(), object.map(|object| Hpa::new(&key, object)))
            });
        }
    }

    fn pods(&mut self) {
        let pods = self.optional::<Pod>().fields("status.phase!=Succeeded,status.phase!=Failed");
        let pods = pods.quota(Quota::pods());
        pods.feed(&mut self.feed, self.scope, |key, pod| Event::Pod(key, pod.and_then(PodSummary::of)));
        self.optional::<ReplicaSet>().quota(Quota::pods()).feed(
            &mut self.feed,
            self.scope,
            |key, replica_set| {
                // No pod's name has a slash, so this key can stand for the pod that could not be created.
                let key = key.sibling(&format!("replicaset/{}", key.name));
                Event::Pod(key, replica_set.and_then(PodSummary::of_refused))
            },
        );
    }

    fn ingress_services(&mut self) {
        self.admin_objects(Kind::Service, Child::Service);
        self.admin_objects(Kind::EndpointSlice, Child::EndpointSlice);
        if self.installation.ingress_services {
            self.children(Kind::Service, self.scope, INGRESS_SERVICE_LABEL, Child::Service);
            self.children(Kind::EndpointSlice, self.scope, INGRESS_SERVICE_LABEL, Child::EndpointSlice);
        }
        let Some(name) = &self.installation.ingress_role else { return };
        let cluster_role = ApiResource::erase::<ClusterRole>(&());
        let resource = if self.scope.is_cluster_wide() { cluster_role } else { Kind::Role.resource() };
        let roles = Watch::new(self.client, resource.clone()).named(name).optional();
        roles.feed(&mut self.feed, self.scope, move |key, role: Option<DynamicObject>| {
            Event::IngressRole(key.namespace, role.and_then(|role| role.owner_ref(&resource)))
        });
    }

    fn fleets(&mut self) {
        if !self.scope.is_cluster_wide() {
            return;
        }
        // Fleets are watched even while they are turned off, so that their status can say so.
        let fleets = self.optional::<HTTPScalingComponents>().quota(Quota::others());
        fleets.feed(&mut self.feed, self.scope, Event::Fleet);
        if self.installation.fleets {
            self.admin_objects(Kind::Deployment, Child::Deployment);
            self.children(Kind::Role, self.scope, FLEET_LABEL, Child::Role);
            self.children(Kind::RoleBinding, self.scope, FLEET_LABEL, Child::RoleBinding);
            self.children(Kind::ServiceAccount, self.admin, FLEET_LABEL, Child::ServiceAccount);
            self.children(Kind::Service, self.admin, FLEET_LABEL, Child::Service);
            self.children(Kind::PodDisruptionBudget, self.admin, FLEET_LABEL, Child::PodDisruptionBudget);
            self.children(Kind::Deployment, self.admin, FLEET_LABEL, Child::Deployment);
        }
        if let Some(name) = &self.installation.fleet_role {
            self.named::<ClusterRole>(name, self.scope, |_, role| {
                Event::FleetRole(role.and_then(|it| it.owner_ref(&())))
            });
        }
    }

    fn duck_typing(&mut self) {
        let kinds = self.optional::<ScalableKind>();
        kinds.feed(&mut self.feed, &Scope::default(), |key, object| Event::ScalableKind(key.name, object));
        self.optional_kind(Kind::ScaleAdapter).feed(&mut self.feed, self.scope, Event::Adapter);
        for kind in [Kind::ScaleAdapter, Kind::InterceptorRoute, Kind::ScaledJob] {
            self.children(kind, self.scope, PROJECTED, Child::Projected);
        }
    }

    fn registrations(&mut self) {
        let admin = &self.installation.namespace;
        registrations::watch(&mut self.feed, self.client, self.scope, admin, Event::Registration);
        let jobs = self.optional_kind(Kind::ScaledJob);
        jobs.feed(&mut self.feed, self.scope, |key, job| triggers_event(Kind::ScaledJob, key, job.as_ref()));
    }

    /// None of these watches is optional, because a Service is safe to attach only if all that bears on it is known.
    fn attachments(&mut self, role: &str) {
        let client = self.client;
        let watch = |resource| Watch::new(client, resource).quota(Quota::others());
        Watch::of::<Namespace>(client).feed(&mut self.feed, self.scope, |key, object: Option<Namespace>| {
            Event::Attach(AttachEvent::Namespace(key.name, object.map(|it| Box::new(it.metadata))))
        });
        for kind in WorkloadKind::ALL {
            Watch::new(client, kind.resource()).quota(Quota::workloads()).feed(
                &mut self.feed,
                self.scope,
                move |key, object: Option<_>| {
                    Event::Attach(AttachEvent::Workload(
                        kind,
                        key,
                        object.map(|it| Box::new(Workload::new(kind, it))),
                    ))
                },
            );
        }
        watch(ApiResource::erase::<Ingress>(&())).feed(
            &mut self.feed,
            self.scope,
            |key, object: Option<Ingress>| {
                Event::Attach(AttachEvent::Ingress(key, object.as_ref().map(IngressBackend::all_of)))
            },
        );
        watch(Kind::NetworkPolicy.resource()).feed(&mut self.feed, self.scope, policy_event);
        for (group, version, kind) in OTHER_POLICIES {
            let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
            watch(resource).feed(&mut self.feed, self.scope, move |key, policy: Option<IgnoredAny>| {
                let key = key.sibling(&format!("{kind}.{group} {}", key.name));
                Event::Attach(AttachEvent::OtherPolicy(key, policy.is_some()))
            });
        }
        let private_slices = watch(Kind::EndpointSlice.resource()).labels(PODS_OF_LABEL.into());
        private_slices.feed(&mut self.feed, self.scope, |key, slice: Option<EndpointSlice>| {
            Event::Attach(AttachEvent::PrivateSlice(key, slice.and_then(Endpoints::from_object)))
        });
        self.children(Kind::Service, self.scope, PODS_OF_LABEL, Child::Service);
        self.children(Kind::EndpointSlice, self.scope, CHILD_LABEL, Child::EndpointSlice);
        self.children(Kind::InterceptorRoute, self.scope, CHILD_LABEL, Child::Projected);
        self.named::<ClusterRole>(role, self.scope, |_, role| {
            Event::Attach(AttachEvent::Role(role.and_then(|it| it.owner_ref(&()))))
        });
    }

    fn keda_policies(&mut self, selector: &str) {
        self.named::<APIService>(EXTERNAL_METRICS_API, &Scope::default(), |_, api| {
            Event::KedaNamespace(api.and_then(|api| api.spec?.service?.namespace))
        });
        let policies = self.optional::<NetworkPolicy>().labels(selector.into());
        policies.feed(&mut self.feed, self.admin, Event::KedaPolicy);
    }

    fn certificates(&mut self, config: &Certificates) {
        self.named(&config.authority, self.admin, |_, secret| Event::AuthoritySecret(secret));
        for holder in &config.holders {
            self.named(&holder.name, &Scope::namespace(&holder.namespace), Event::CertificateSecret);
        }
        for name in &config.api_services {
            self.named(name, &Scope::default(), Event::ApiService);
        }
        // The interceptors' own ScaledObject is in the admin namespace, which may be out of scope.
        if let Some(authentication) = config.authentication.clone()
            && !self.scope.includes(&self.installation.namespace)
        {
            self.optional_kind(Kind::ScaledObject).feed(&mut self.feed, self.admin, move |key, object| {
                reload_event(&authentication, key, object.as_ref())
            });
        }
    }
}

pub(crate) fn service_event(attaches: bool, key: ObjectKey, service: Option<Service>) -> Event {
    let attachable =
        attaches.then(|| Event::Attach(AttachEvent::Service(key.clone(), service.clone().map(Box::new))));
    Event::Several(
        attachable.into_iter().chain([Event::Service(key, service.map(ServiceEntry::new))]).collect(),
    )
}

/// Our own policies follow from the others, so they must not count among the reasons for themselves.
pub(crate) fn policy_event(key: ObjectKey, policy: Option<NetworkPolicy>) -> Event {
    let (ours, theirs) = match policy {
        Some(policy) if has_label(&policy.metadata, CHILD_LABEL) => (Some(policy), None),
        other => (None, other.and_then(|policy| policy.spec).map(Box::new)),
    };
    let child = child_event((Kind::NetworkPolicy, key.clone()), ours, Child::NetworkPolicy);
    Event::Several(vec![child, Event::Attach(AttachEvent::Policy(key, theirs))])
}

/// One watch of ScaledObjects serves every part of the store that reads them.
pub(crate) fn scaled_object_event(
    installation: &Installation,
    key: ObjectKey,
    object: Option<DynamicObject>,
) -> Event {
    let mut events = Vec::new();
    if let Some(Certificates { authentication: Some(authentication), .. }) = &installation.certificates {
        events.push(reload_event(authentication, key.clone(), object.as_ref()));
    }
    if installation.registrations {
        events.push(triggers_event(Kind::ScaledObject, key.clone(), object.as_ref()));
    }
    if installation.duck_typing {
        let projected = object.as_ref().filter(|object| has_label(&object.metadata, PROJECTED)).cloned();
        events.push(child_event((Kind::ScaledObject, key.clone()), projected, Child::Projected));
    }
    events.push(Event::ScaledObject(key, object.map(StoredScaledObject::new).map(Box::new)));
    Event::Several(events)
}

fn child_event<K: Resource>(id: ObjectId, mut object: Option<K>, wrap: fn(Arc<K>) -> Child) -> Event {
    // Managed fields are large, and `Authorship` reads only those of other writers.
    if let Some(entries) = object.as_mut().and_then(|object| object.meta_mut().managed_fields.as_mut()) {
        entries.retain(is_foreign);
    }
    Event::Child(id, object.map(Arc::new).map(wrap))
}

fn triggers_event(kind: Kind, key: ObjectKey, object: Option<&DynamicObject>) -> Event {
    Event::Triggers((kind, key), object.map(TriggerType::all_of).unwrap_or_default())
}

fn reload_event(authentication: &str, key: ObjectKey, object: Option<&DynamicObject>) -> Event {
    Event::ReloadNeeded(key, object.and_then(|object| Reload::of(object, authentication)))
}

//! Starts the operator's watches, and turns what they see into events.
//!
//! Routes need only the add-on's rights and Services. Most other watches are optional, so that a missing
//! right breaks only the feature that needs it.

use std::sync::Arc;

use k8s_openapi::{
    api::{
        apps::v1::ReplicaSet, autoscaling::v2::HorizontalPodAutoscaler, core::v1::Pod,
        networking::v1::NetworkPolicy, rbac::v1::ClusterRole,
    },
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::{
    Client, Resource,
    api::{ApiResource, DynamicObject},
};
use rouse_api::{
    ObjectKey,
    crd::{HTTPScalingComponents, ScalableKind},
    route::RouteKind,
    service::INGRESS_SERVICE_LABEL,
};
use rouse_platform::{
    cluster::{Quota, Scope, Tenancy, Watch, registrations},
    source::Feed,
};
use serde::de::DeserializeOwned;

use crate::{
    config::{Certificates, Installation},
    model::{
        Child, Event, FLEET_LABEL, Hpa, Kind, ObjectId, PROJECTED, PodSummary, Reload, RouteEntry,
        ServiceEntry, StoredScaledObject, TriggerType, has_label, is_foreign,
    },
};

const EXTERNAL_METRICS_API: &str = "v1beta1.external.metrics.k8s.io";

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
        services.feed(&mut self.feed, self.scope, |key, it| Event::Service(key, it.map(ServiceEntry::new)));

        tenancy.watch_records(&mut self.feed, self.client, Event::Record);
        tenancy.watch_host_ownership(&mut self.feed, self.client, Event::HostOwnership);
    }

    fn autoscalers(&mut self) {
        let installation = Arc::new(self.installation.clone());
        let watch = Watch::new(self.client, Kind::ScaledObject.resource()).quota(Quota::others());
        watch.feed(&mut self.feed, self.scope, move |key, it| scaled_object_event(&installation, key, it));
        if self.installation.diagnose_workloads {
            let hpas = self.optional::<HorizontalPodAutoscaler>().quota(Quota::others());
            hpas.feed(&mut self.feed, self.scope, |key, object| {
                Event::Hpa(key.clone(), object.map(|object| Hpa::new(&key, object)))
            });
        }
    }

    fn pods(&mut self) {
        let pods = self.optional::<Pod>().fields("status.phase!=Succeeded,status.phase!=Failed");
        pods.feed(&mut self.feed, self.scope, |key, pod| Event::Pod(key, pod.and_then(PodSummary::of)));
        self.optional::<ReplicaSet>().feed(&mut self.feed, self.scope, |key, replica_set| {
            // No pod's name has a slash, so this key can stand for the pod that could not be created.
            let key = key.sibling(&format!("replicaset/{}", key.name));
            Event::Pod(key, replica_set.and_then(PodSummary::of_refused))
        });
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
        let Some(webhook) = &self.installation.webhook else { return };
        self.named(&webhook.name, self.admin, |_, secret| Event::WebhookSecret(secret));
        self.named(&webhook.name, &Scope::default(), |_, object| Event::WebhookConfiguration(object));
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

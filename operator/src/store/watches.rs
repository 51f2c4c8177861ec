//! Starts the operator's watches, and turns what they see into events.
//!
//! Routes need only the add-on's rights and Services. Most other watches are optional, so that a missing
//! right breaks only the feature that needs it.

use std::sync::Arc;

use k8s_openapi::{
    api::{
        admissionregistration::v1::MutatingWebhookConfiguration,
        apps::v1::ReplicaSet,
        autoscaling::v2::HorizontalPodAutoscaler,
        core::v1::{Pod, Secret},
        networking::v1::NetworkPolicy,
        rbac::v1::ClusterRole,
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
    cluster::{Quota, Scope, Watch, registrations},
    source::Feed,
};
use serde::de::DeserializeOwned;

use crate::{
    config::{Certificates, Config, Installation},
    model::{
        CertificateEvent, Child, DuckEvent, Event, FLEET_LABEL, Hpa, Kind, ObjectId, PROJECTED, PodSummary,
        RegistrationEvent, Reload, RouteEntry, ServiceEntry, StoredScaledObject, TriggerType, has_label,
        keep_foreign_managers,
    },
};

const EXTERNAL_METRICS_API: &str = "v1beta1.external.metrics.k8s.io";

pub(crate) fn start(client: &Client, config: &Config, installation: &Installation) -> Feed<Event> {
    let admin = &Scope::namespace(&installation.namespace);
    let mut watches =
        Watches { feed: Feed::default(), client, installation, scope: &installation.scope, admin };
    watches.routes(config);
    watches.autoscalers();
    watches.ingress_services(config);
    watches.fleets(config);
    if config.diagnose_pods {
        watches.pods();
    }
    if installation.duck_typing {
        watches.duck_typing();
    }
    if installation.registrations {
        watches.registrations();
    }
    if let Some(selector) = &config.keda_policies {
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
        Watch::new(self.client, kind.resource()).optional()
    }

    fn children<K>(&mut self, kind: Kind, scope: &Scope, label: &str, wrap: fn(Arc<K>) -> Child)
    where
        K: Resource + DeserializeOwned + 'static,
    {
        let watch = self.optional_kind(kind).labels(label.into());
        watch.feed(&mut self.feed, scope, move |key, object| child_event((kind, key), object, wrap));
    }

    fn admin_objects<K: DeserializeOwned + 'static>(&mut self, kind: Kind, wrap: fn(Arc<K>) -> Child) {
        let watch = self.optional_kind(kind);
        watch
            .feed(&mut self.feed, self.admin, move |key, object| Event::Admin((kind, key), object.map(wrap)));
    }

    fn routes(&mut self, config: &Config) {
        for kind in RouteKind::ALL {
            let routes = Watch::new(self.client, kind.resource()).quota(Quota::routes());
            routes.feed(&mut self.feed, self.scope, move |key, object| {
                Event::Route((kind, key), object.map(|object| RouteEntry::new(kind, object)))
            });
        }
        let services = Watch::new(self.client, Kind::Service.resource()).quota(Quota::services());
        services.feed(&mut self.feed, self.scope, |key, it| Event::Service(key, it.map(ServiceEntry::new)));

        config.tenancy.watch_records(&mut self.feed, self.client, Event::Record);
        config.tenancy.watch_host_ownership(&mut self.feed, self.client, Event::HostOwnership);
    }

    fn autoscalers(&mut self) {
        let installation = Arc::new(self.installation.clone());
        let watch = Watch::new(self.client, Kind::ScaledObject.resource());
        watch.feed(&mut self.feed, self.scope, move |key, it| scaled_object_event(&installation, key, it));
        if self.installation.diagnose_workloads {
            self.optional::<HorizontalPodAutoscaler>().feed(&mut self.feed, self.scope, |key, object| {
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

    fn ingress_services(&mut self, config: &Config) {
        self.admin_objects(Kind::Service, Child::Service);
        self.admin_objects(Kind::EndpointSlice, Child::EndpointSlice);
        if self.installation.ingress_services {
            self.children(Kind::Service, self.scope, INGRESS_SERVICE_LABEL, Child::Service);
            self.children(Kind::EndpointSlice, self.scope, INGRESS_SERVICE_LABEL, Child::EndpointSlice);
        }
        let Some(name) = &config.ingress_role else { return };
        let cluster_role = ApiResource::erase::<ClusterRole>(&());
        let resource = if self.scope.is_cluster_wide() { cluster_role } else { Kind::Role.resource() };
        let roles = Watch::new(self.client, resource.clone()).named(name).optional();
        roles.feed(&mut self.feed, self.scope, move |key, role: Option<DynamicObject>| {
            Event::IngressRole(key.namespace, role.and_then(|role| role.owner_ref(&resource)))
        });
    }

    fn fleets(&mut self, config: &Config) {
        if !self.scope.is_cluster_wide() {
            return;
        }
        // Fleets are watched even while they are turned off, so that their status can say so.
        self.optional::<HTTPScalingComponents>().feed(&mut self.feed, self.scope, Event::Fleet);
        if self.installation.fleets {
            self.admin_objects(Kind::Deployment, Child::Deployment);
            self.children(Kind::Role, self.scope, FLEET_LABEL, Child::Role);
            self.children(Kind::RoleBinding, self.scope, FLEET_LABEL, Child::RoleBinding);
            self.children(Kind::ServiceAccount, self.admin, FLEET_LABEL, Child::ServiceAccount);
            self.children(Kind::Service, self.admin, FLEET_LABEL, Child::Service);
            self.children(Kind::PodDisruptionBudget, self.admin, FLEET_LABEL, Child::PodDisruptionBudget);
            self.children(Kind::Deployment, self.admin, FLEET_LABEL, Child::Deployment);
        }
        if let Some(name) = &config.fleet_role {
            self.optional::<ClusterRole>().named(name).feed(&mut self.feed, self.scope, |_, role| {
                Event::FleetRole(role.and_then(|role: ClusterRole| role.owner_ref(&())))
            });
        }
    }

    fn duck_typing(&mut self) {
        self.optional::<ScalableKind>().feed(&mut self.feed, &Scope::default(), |key, object| {
            Event::Duck(DuckEvent::ScalableKind(key.name, object))
        });
        let adapters = self.optional_kind(Kind::ScaleAdapter);
        adapters.feed(&mut self.feed, self.scope, |key, object| Event::Duck(DuckEvent::Adapter(key, object)));
        for kind in [Kind::ScaleAdapter, Kind::InterceptorRoute, Kind::ScaledJob] {
            self.children(kind, self.scope, PROJECTED, Child::Projected);
        }
    }

    fn registrations(&mut self) {
        let wrap = |change| Event::Registration(RegistrationEvent::Directory(change));
        registrations::watch(&mut self.feed, self.client, self.scope, &self.installation.namespace, wrap);
        let jobs = self.optional_kind(Kind::ScaledJob);
        jobs.feed(&mut self.feed, self.scope, |key, job| user_event(Kind::ScaledJob, key, job.as_ref()));
        let Some(webhook) = &self.installation.webhook else { return };
        self.optional::<Secret>().named(&webhook.name).feed(&mut self.feed, self.admin, |_, secret| {
            Event::Registration(RegistrationEvent::WebhookSecret(secret))
        });
        let configuration = self.optional::<MutatingWebhookConfiguration>().named(&webhook.name);
        configuration.feed(&mut self.feed, &Scope::default(), |_, object| {
            Event::Registration(RegistrationEvent::WebhookConfiguration(object))
        });
    }

    fn keda_policies(&mut self, selector: &str) {
        let metrics_api = self.optional::<APIService>().named(EXTERNAL_METRICS_API);
        metrics_api.feed(&mut self.feed, &Scope::default(), |_, api: Option<APIService>| {
            Event::KedaNamespace(api.and_then(|api| api.spec?.service?.namespace).map(Arc::from))
        });
        let policies = self.optional::<NetworkPolicy>().labels(selector.into());
        policies.feed(&mut self.feed, self.admin, Event::KedaPolicy);
    }

    fn certificates(&mut self, config: &Certificates) {
        self.optional::<Secret>().named(&config.authority).feed(&mut self.feed, self.admin, |_, secret| {
            Event::Certificate(CertificateEvent::Authority(secret))
        });
        for holder in &config.holders {
            let scope = Scope::namespace(&holder.namespace);
            self.optional::<Secret>().named(&holder.name).feed(&mut self.feed, &scope, |key, secret| {
                Event::Certificate(CertificateEvent::Holder(key, secret))
            });
        }
        for name in &config.api_services {
            self.optional::<APIService>().named(name).feed(&mut self.feed, &Scope::default(), |key, api| {
                Event::Certificate(CertificateEvent::ApiService(key, api))
            });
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
        events.push(user_event(Kind::ScaledObject, key.clone(), object.as_ref()));
    }
    if installation.duck_typing {
        let projected = object.as_ref().filter(|object| has_label(&object.metadata, PROJECTED)).cloned();
        events.push(child_event((Kind::ScaledObject, key.clone()), projected, Child::Projected));
    }
    events.push(Event::ScaledObject(key, object.map(StoredScaledObject::new).map(Box::new)));
    Event::Several(events)
}

fn child_event<K: Resource>(id: ObjectId, mut object: Option<K>, wrap: fn(Arc<K>) -> Child) -> Event {
    if let Some(object) = &mut object {
        keep_foreign_managers(object.meta_mut());
    }
    Event::Child(id, object.map(Arc::new).map(wrap))
}

fn user_event(kind: Kind, key: ObjectKey, object: Option<&DynamicObject>) -> Event {
    let triggers = object.map(TriggerType::all_of).unwrap_or_default();
    Event::Registration(RegistrationEvent::User((kind, key), triggers))
}

fn reload_event(authentication: &str, key: ObjectKey, object: Option<&DynamicObject>) -> Event {
    let reload = object.and_then(|object| Reload::of(object, authentication));
    Event::Certificate(CertificateEvent::ScaledObject(key, reload))
}

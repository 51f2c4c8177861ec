//! What the operator watches.

use std::sync::Arc;

use k8s_openapi::{
    api::{
        apps::v1::ReplicaSet, autoscaling::v2::HorizontalPodAutoscaler, core::v1 as core,
        rbac::v1::ClusterRole,
    },
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{
    Client, Resource,
    api::{ApiResource, DynamicObject},
};
use rouse_api::{
    ObjectKey,
    crd::HTTPScalingComponents,
    ownership::HostOwnership,
    records::Record,
    route::{Route, RouteKind},
    scaled_object,
    service::{INGRESS_SERVICE_LABEL, Service},
};
use rouse_platform::{
    cluster::{Quota, Scope, Watch, status::Verdict},
    source::Feed,
};
use tokio::time::Instant;

use super::{RouteEntry, ServiceEntry};
use crate::{
    Config, certificates,
    children::{Id, Kind, authorship},
    duck::{self, projection::PROJECTED},
    fleets::FLEET_LABEL,
    keda_pods,
    pods::Sighting,
    registrations,
    routes::StoredScaledObject,
    targets::{Examination, Hpa},
};

pub(crate) enum Event {
    Route(RouteKind, ObjectKey, Option<Box<RouteEntry>>),
    Service(ObjectKey, Option<ServiceEntry>),
    Pod(ObjectKey, Option<Box<Sighting>>),
    ScaledObject(ObjectKey, Option<Box<StoredScaledObject>>),
    Hpa(ObjectKey, Option<Hpa>),
    /// These HPAs, by us.
    Touched(Vec<ObjectKey>),
    /// The workload of this ScaledObject.
    Examined(ObjectKey, Box<Examination>),
    Duck(duck::Event),
    HostOwnership(Option<HostOwnership>),
    /// A ConfigMap of this name and version holds the record. Without a version, it was deleted.
    Record {
        record: Option<Record>,
        name: Arc<str>,
        version: Option<String>,
    },
    /// Whether this ingress Service's endpoints could be written, if that is known.
    Mirrored(ObjectKey, Option<Result<(), Verdict>>),
    Keda(keda_pods::Event),
    Certificate(certificates::Event),
    Registration(registrations::Event),
    Fleet(ObjectKey, Option<Box<HTTPScalingComponents>>),
    /// An object with one of our labels.
    Child(Id, Option<Box<DynamicObject>>),
    /// Any object of the admin namespace.
    Admin(Id, Option<Box<DynamicObject>>),
    /// The operator's own role in a namespace, or with an empty namespace its ClusterRole.
    OwnRole(Arc<str>, Option<OwnerReference>),
    FleetRole(Option<OwnerReference>),
}

/// Routes need only the add-on's rights and Services. Without the others, only what needs them fails.
pub(crate) fn feed(client: &Client, config: &Config) -> Feed<Event> {
    let (mut feed, scope) = (Feed::default(), &config.scope);
    let admin = &Scope::namespace(config.tenancy.admin_namespace(client));
    for kind in RouteKind::ALL {
        Watch::new(client, kind.resource()).quota(Quota::routes()).feed(
            &mut feed,
            scope,
            move |key, object: Option<DynamicObject>| {
                let entry = object.map(lean).map(|object| RouteEntry {
                    route: Route::from_object(kind, &object).map(Arc::new),
                    object,
                    edited_at: Instant::now(),
                });
                Event::Route(kind, key, entry.map(Box::new))
            },
        );
    }
    let services = Watch::of::<core::Service>(client).quota(Quota::services());
    services.feed(&mut feed, scope, |key, service: Option<core::Service>| {
        let entry = service.map(|mut service| ServiceEntry {
            is_over_quota: service.spec.is_none(),
            selector: service.spec.as_mut().and_then(|spec| spec.selector.take()).unwrap_or_default(),
            service: Service::from_object(service),
        });
        Event::Service(key, entry)
    });
    if config.diagnose_pods {
        let pods =
            Watch::of::<core::Pod>(client).fields("status.phase!=Succeeded,status.phase!=Failed").optional();
        pods.feed(&mut feed, scope, |key, pod| Event::Pod(key, pod.and_then(Sighting::of).map(Box::new)));
        Watch::of::<ReplicaSet>(client).optional().feed(&mut feed, scope, |key, replica_set| {
            // No pod's name has a slash, so this key stands for the pod that could not be made.
            let key = key.sibling(&format!("replicaset/{}", key.name));
            Event::Pod(key, replica_set.and_then(Sighting::of_refused).map(Box::new))
        });
    }
    Watch::new(client, scaled_object::resource()).feed(&mut feed, scope, |key, object| {
        Event::ScaledObject(key, object.map(StoredScaledObject::new).map(Box::new))
    });
    if config.diagnoses_workloads() {
        Watch::of::<HorizontalPodAutoscaler>(client).optional().feed(&mut feed, scope, |key, object| {
            let hpa = object.map(|object| Hpa::new(&key, &object));
            Event::Hpa(key, hpa)
        });
    }
    if config.runs_duck_typing() {
        duck::watch(&mut feed, client, scope);
    }
    config.tenancy.watch_host_ownership(&mut feed, client, Event::HostOwnership);
    config.tenancy.watch_records(&mut feed, client, |record, name, version| Event::Record {
        record,
        name,
        version,
    });
    keda_pods::watch(&mut feed, client, config);
    if let Some(certificates) = &config.certificates {
        certificates.watch(
            &mut feed,
            client,
            config.tenancy.admin_namespace(client),
            scope,
            Event::Certificate,
        );
    }

    if config.registrations().enabled {
        registrations::watch(&mut feed, client, config);
    }

    let mut watch = |kind: Kind, scope, label: Option<&str>| {
        let watch = Watch::new(client, kind.resource()).optional();
        let event = if label.is_some() { Event::Child } else { Event::Admin };
        let watch = label.map_or(watch.clone(), |label| watch.labels(label.into()));
        watch.feed(&mut feed, scope, move |key, object| {
            event((kind, key), object.map(authorship::keep_foreign_managers).map(Box::new))
        });
    };
    for kind in [Kind::Service, Kind::EndpointSlice] {
        watch(kind, admin, None);
        if config.runs_ingress_services() {
            watch(kind, scope, Some(INGRESS_SERVICE_LABEL));
        }
    }
    if config.runs_duck_typing() {
        Kind::PROJECTED.into_iter().for_each(|kind| watch(kind, scope, Some(PROJECTED)));
    }
    if config.runs_fleets() {
        watch(Kind::Deployment, admin, None);
        for kind in [Kind::ServiceAccount, Kind::Service, Kind::PodDisruptionBudget, Kind::Deployment] {
            watch(kind, admin, Some(FLEET_LABEL));
        }
        for kind in [Kind::Role, Kind::RoleBinding] {
            watch(kind, scope, Some(FLEET_LABEL));
        }
    }
    if scope.is_cluster_wide() {
        let fleets = Watch::of::<HTTPScalingComponents>(client).optional();
        fleets.feed(&mut feed, scope, Event::Fleet);
    }
    if let Some(name) = &config.own_role {
        let resource = if scope.is_cluster_wide() {
            ApiResource::erase::<ClusterRole>(&())
        } else {
            Kind::Role.resource()
        };
        let watch = Watch::new(client, resource.clone()).named(name).optional();
        watch.feed(&mut feed, scope, move |key, role: Option<DynamicObject>| {
            Event::OwnRole(key.namespace, role.and_then(|role| role.owner_ref(&resource)))
        });
    }
    if let Some(name) = &config.fleet_role {
        let watch = Watch::of::<ClusterRole>(client).named(name).optional();
        watch.feed(&mut feed, &Scope::default(), |_, role: Option<ClusterRole>| {
            Event::FleetRole(role.and_then(|role| role.owner_ref(&())))
        });
    }
    feed
}

fn lean(mut object: DynamicObject) -> DynamicObject {
    object.metadata.managed_fields = None;
    object
}

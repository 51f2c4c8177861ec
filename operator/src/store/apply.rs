//! Folds each event into the store, and reports what has changed.

use std::{collections::BTreeSet, mem, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use rouse_api::{ObjectKey, crd::HTTPScalingComponents, records::Record, route::Route};
use rouse_diagnosis::rules::pod::Health;
use tokio::time::Instant;

use super::{Store, in_namespace, index::set};
use crate::model::{Change, Event, Fleet, Kind, PodSummary, RouteEntry, RouteId, parent_of};

impl Store {
    pub(crate) fn apply(&mut self, event: Event) -> Vec<Change> {
        match event {
            Event::Synced => {
                self.is_synced = true;
                vec![Change::Synced]
            }
            Event::Several(events) => events.into_iter().flat_map(|event| self.apply(event)).collect(),
            Event::Route(id, entry) => self.set_route(id, entry),
            Event::Service(key, service) => {
                if service.is_none() {
                    self.start_histories.remove(&key);
                }
                set(&mut self.services, key.clone(), service);
                vec![Change::Service(key)]
            }
            Event::Pod(key, pod) => self.set_pod(key, pod),
            Event::ScaledObject(key, stored) => self.autoscalers.set_scaled_object(key, stored),
            Event::Hpa(key, hpa) => self.autoscalers.set_hpa(key, hpa),
            Event::HpasRefreshed(hpas) => {
                // An HPA that is not watched gets no entry, because no event would ever remove it.
                let watched = hpas.into_iter().filter(|key| self.autoscalers.hpas.contains_key(key));
                self.autoscalers.hpas_refreshed_at.extend(watched.map(|key| (key, Instant::now())));
                Vec::new()
            }
            Event::Examined(key, examination) => self.autoscalers.set_examination(key, examination),
            Event::HostOwnership(Some(rules)) => vec![Change::Routing(self.routing.set_ownership(rules))],
            Event::Record(record, name, version) => {
                set(&mut self.record_versions, name, version);
                record.map(|record| self.set_record(record)).into_iter().chain([Change::Record]).collect()
            }
            Event::Mirrored(service, result) => {
                let result =
                    result.filter(|_| self.children.get(&(Kind::Service, service.clone())).is_some());
                let before = set(&mut self.mirrored, service.clone(), result.clone());
                if before == result { Vec::new() } else { vec![Change::Mirrored(service)] }
            }
            Event::Attach(event) => {
                Vec::from_iter(self.attachments.apply(event, &self.installation.namespace))
            }
            Event::Fleet(key, object) => self.set_fleet(key, object),
            Event::Child(id, child) => {
                let is_deleted = child.is_none();
                let admin = &self.installation.namespace;
                let parent = child.as_ref().and_then(|child| parent_of(id.0, child.metadata(), admin));
                let parents = self.children.set(&id, parent.zip(child));
                vec![Change::Child { id, parents, is_deleted }]
            }
            Event::IngressRole(namespace, Some(role)) => {
                self.ingress_roles.insert(namespace, role);
                vec![Change::OwnerRole]
            }
            Event::FleetRole(Some(role)) => {
                self.fleet_role = Some(role);
                vec![Change::OwnerRole]
            }
            // The last version stays in force, so that a deletion lifts no rule and orphans no child.
            Event::HostOwnership(None) | Event::IngressRole(_, None) | Event::FleetRole(None) => Vec::new(),
            Event::KedaNamespace(namespace) => {
                self.discovered_keda_namespace = namespace;
                vec![Change::Keda]
            }
            Event::KedaPolicy(key, policy) => {
                set(&mut self.keda_policies, key, policy);
                vec![Change::Keda]
            }
            Event::Admin((kind, key), object) => {
                set(&mut self.admin.0, (kind, key.name), object);
                vec![Change::Admin(kind)]
            }
            Event::AuthoritySecret(secret) => {
                self.certificates.authority = secret;
                vec![Change::Certificates]
            }
            Event::CertificateSecret(key, secret) => {
                set(&mut self.certificates.holders, key, secret);
                vec![Change::Certificates]
            }
            Event::ApiService(key, service) => {
                let bundle = service.map(|it| it.spec.and_then(|spec| spec.ca_bundle).unwrap_or_default());
                set(&mut self.certificates.api_services, key, bundle);
                vec![Change::Certificates]
            }
            Event::ReloadNeeded(key, reload) => self.certificates.set_reload(key, reload),
            Event::CertificatesIssued(digest) => self.certificates.begin_reloads(digest),
            Event::Reloaded(key) => {
                self.certificates.pending_reloads.remove(&key);
                vec![Change::Certificates]
            }
            Event::Registration(change) => self.registrations.update_directory(change),
            Event::Triggers(user, triggers) => self.registrations.set_user(user, triggers),
            Event::TriggersRefused(user) => {
                if self.registrations.users.contains_key(&user) {
                    self.registrations.refused.insert(user);
                }
                Vec::new()
            }
            Event::WebhookSecret(secret) => {
                self.registrations.webhook_secret = secret;
                vec![Change::Registrations(None)]
            }
            Event::WebhookConfiguration(object) => {
                self.registrations.webhook_configuration = object;
                vec![Change::Registrations(None)]
            }
            Event::ScalableKind(name, object) => self.duck.set_kind(name, object),
            Event::ListedObjects { kind, objects, is_synced } => {
                self.duck.set_objects(kind, objects, is_synced)
            }
            Event::Adapter(key, adapter) => self.duck.set_adapter(key, adapter),
            Event::Reported(key, verdict) => {
                set(&mut self.duck.reported, key, verdict);
                Vec::new()
            }
        }
    }

    fn set_route(&mut self, id: RouteId, mut entry: Option<Box<RouteEntry>>) -> Vec<Change> {
        let (kind, key) = id.clone();
        if let Some((after, before)) = entry.as_mut().zip(self.routes.get(&id))
            && after.object.metadata.generation == before.object.metadata.generation
            && after.object.metadata.annotations == before.object.metadata.annotations
        {
            after.edited_at = before.edited_at;
        }
        let named_at = self.hosts_named_at(entry.as_deref());
        let written = Change::Route { key: key.clone(), is_deleted: entry.is_none() };
        let after = entry.as_ref().and_then(|entry| entry.route.clone().ok());
        set(&mut self.routes, id.clone(), entry);

        let before = self.routing.catalog.get(kind, &key).cloned();
        if !self.routing.catalog.set(kind, &key, after.clone()) {
            return vec![written];
        }
        self.routes_naming.replace(&id, &names_in(before.as_deref()), &names_in(after.as_deref()));
        let wake_with = Vec::from_iter(before.iter().chain(&after).flat_map(|it| &it.wake_with).cloned());
        let routing = Change::Routing(self.routing.refresh(&key, named_at));
        // Any route can bear on attaching the Services that lead to the same workloads as its own do.
        let named = before.iter().chain(&after).flat_map(|route| names_in(Some(route)));
        let attachable = named
            .flat_map(|name| self.attachments.inventory.services_beside(&name).into_iter().chain([name]));
        vec![written, routing, Change::Attachable(attachable.collect()), Change::RouteSpec { key, wake_with }]
    }

    /// A route in the first list that was never edited named its hosts at its creation. Any other does now.
    fn hosts_named_at(&self, entry: Option<&RouteEntry>) -> Timestamp {
        let metadata = entry.map(|entry| &entry.object.metadata);
        let unedited = metadata.filter(|it| !self.is_synced && it.generation == Some(1));
        unedited.and_then(|it| it.creation_timestamp.as_ref()).map_or_else(Timestamp::now, |time| time.0)
    }

    fn set_pod(&mut self, key: ObjectKey, pod: Option<Box<PodSummary>>) -> Vec<Change> {
        let before = self.unready_pods.remove(&key);
        let mut changes = Vec::new();
        if before != pod {
            let has_fault = before.iter().chain(&pod).any(|pod| pod.health.fault().is_some());
            for version in before.iter().chain(&pod) {
                let services = in_namespace(&self.services, &key.namespace);
                for (service, _) in services.filter(|(_, entry)| version.is_selected_by(&entry.selector)) {
                    let history = self.start_histories.entry(service.clone()).or_default();
                    if history.record(&version.health, Timestamp::now()) || has_fault {
                        changes.push(Change::ServicePods(service.clone()));
                    }
                }
            }
            if has_fault {
                changes.push(Change::PodFault(key.namespace.clone()));
            }
        }
        set(&mut self.unready_pods, key, pod.filter(|pod| !matches!(pod.health, Health::Ready(_))));
        changes
    }

    fn set_record(&mut self, record: Record) -> Change {
        let ports = match record {
            Record::Ports(ports) => ports,
            Record::Attachments { namespace, services } => {
                return self.attachments.set_record(&namespace, services);
            }
            Record::LastListener(port) => {
                self.attachments.last_listener = Some(port);
                return Change::Attachable(Vec::new());
            }
            claims => return Change::Routing(self.routing.set_record(claims)),
        };
        let before = mem::replace(&mut self.ports, ports).by_namespace;
        let after = &self.ports.by_namespace;
        let namespaces = before.keys().chain(after.keys());
        Change::Ports(namespaces.filter(|it| before.get(*it) != after.get(*it)).cloned().collect())
    }

    fn set_fleet(&mut self, key: ObjectKey, object: Option<Box<HTTPScalingComponents>>) -> Vec<Change> {
        let before = self.fleets.remove(&key);
        let after = object.map(|object| Fleet::new(*object, before.as_ref()));
        let tenants = BTreeSet::from_iter(before.iter().chain(&after).map(|it| Arc::from(it.tenant())));
        let mut changes = vec![Change::Fleet { key: key.clone(), tenants: tenants.clone() }];
        if before.as_ref().map(Fleet::destinations) != after.as_ref().map(Fleet::destinations) {
            changes.push(Change::HandOver(tenants.clone()));
        }
        set(&mut self.fleets, key, after);
        for tenant in &tenants {
            let is_exclusive = self.fleets_for(tenant).any(|it| it.object.exclusive_namespace().is_some());
            changes.push(Change::Routing(self.routing.set_exclusive(tenant, is_exclusive)));
        }
        changes
    }
}

/// Returns the Services and the other routes that a route names.
fn names_in(route: Option<&Route>) -> Vec<ObjectKey> {
    let Some(route) = route else { return Vec::new() };
    let destinations = [&route.target].into_iter().chain(route.cold_start.fallback.as_deref());
    destinations.map(|destination| &destination.service).chain(&route.wake_with).cloned().collect()
}

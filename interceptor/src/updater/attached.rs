//! Keeps the ports of attached Services in step with the admin namespace's records.
//!
//! The records alone decide which ports are served. A Service whose route is deleted or broken by an edit keeps its
//! traffic until the operator has given it back.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use rouse_api::{
    ObjectKey,
    attach::{Attachment, Attachments, listener_id},
    in_namespace,
};
use tokio::sync::watch;

use crate::http::routes::{LivePort, LivePorts, LiveRoute};

#[derive(Default)]
pub(crate) struct Attached {
    services: BTreeMap<ObjectKey, (Attachment, LivePorts)>,
    /// A route has two Services while it moves from one to the other.
    by_route: HashMap<ObjectKey, Vec<ObjectKey>>,
    pub(crate) ports: watch::Sender<LivePorts>,
}

/// What a new record asks of the updater.
#[derive(Default)]
pub(super) struct Edits {
    pub(super) routes_to_build: Vec<ObjectKey>,
    pub(super) retired: Vec<Arc<LiveRoute>>,
}

impl Attached {
    pub(super) fn set(&mut self, namespace: &str, mut recorded: Attachments, edits: &mut Edits) {
        let known = Vec::from_iter(in_namespace(&self.services, namespace).map(|(key, _)| key.clone()));
        for service in known {
            let after = recorded.remove(&service.name);
            if self.services.get(&service).map(|(before, _)| before) != after.as_ref() {
                self.replace(service, after, edits);
            }
        }
        for (name, attachment) in recorded {
            self.replace(ObjectKey::new(namespace, &name), Some(attachment), edits);
        }
    }

    fn replace(&mut self, service: ObjectKey, after: Option<Attachment>, edits: &mut Edits) {
        let mut unused = Vec::new();
        if let Some((before, ports)) = self.services.remove(&service) {
            let route = service.sibling(&before.route);
            let others = self.by_route.remove(&route).into_iter().flatten().filter(|other| *other != service);
            self.by_route.extend(
                Some(Vec::from_iter(others)).filter(|it| !it.is_empty()).map(|it| (route.clone(), it)),
            );
            edits.routes_to_build.push(route);
            unused = ports;
        }
        if let Some(after) = after {
            let ports = after.ports.iter().map(|spec| {
                let id = listener_id(&service, spec);
                let kept = unused.extract_if(.., |port| port.id == id).next();
                let port = kept.unwrap_or_else(|| Arc::new(LivePort::new(id, *spec)));
                port.spec.store(Arc::new(*spec));
                port
            });
            let ports = ports.collect();
            let route = service.sibling(&after.route);
            self.by_route.entry(route.clone()).or_default().push(service.clone());
            edits.routes_to_build.push(route);
            self.services.insert(service, (after, ports));
        }
        for port in unused {
            port.closed.cancel();
            edits.retired.extend(port.route.swap(None));
        }
    }

    /// Has listeners opened and closed. Call this once every port has its route.
    pub(super) fn publish(&self) {
        self.ports.send_replace(self.services.values().flat_map(|(_, ports)| ports).cloned().collect());
    }

    pub(super) fn ports_of_route(&self, route: &ObjectKey) -> Vec<(ObjectKey, Arc<LivePort>)> {
        let services = self.by_route.get(route).into_iter().flatten();
        services
            .flat_map(|service| self.ports_of(service).map(|port| (service.clone(), port.clone())))
            .collect()
    }

    pub(super) fn set_diverted(&self, service: &ObjectKey, is_diverted: bool) {
        self.ports_of(service).for_each(|port| port.is_diverted.store(is_diverted, Relaxed));
    }

    fn ports_of(&self, service: &ObjectKey) -> impl Iterator<Item = &Arc<LivePort>> + use<'_> {
        self.services.get(service).into_iter().flat_map(|(_, ports)| ports)
    }
}

//! What the admin namespace says about tenants: who owns which hosts and ports, and who has a fleet.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;
use rouse_api::{
    crd::HTTPScalingComponents,
    ownership::HostOwnership,
    records::{RECORD_LABEL, Record},
};

use super::{Scope, Watch};
use crate::{
    settings::{Configure, Settings},
    source::{Change, Feed},
};

#[derive(Clone, Debug)]
pub struct Tenancy {
    admin_namespace: Option<String>,
    pub host_ownership: Option<String>,
    /// The name of this install, which starts the name of each of its [`Record`]s.
    pub records: Option<String>,
}

impl Configure for Tenancy {
    fn read(settings: &mut Settings) -> Self {
        let help = "The admin namespace, where the components run. The pod's own if unset.";
        let admin_namespace = settings
            .variable("KEDA_HTTP_ADMIN_NAMESPACE", help)
            .alias("KEDA_HTTP_OPERATOR_NAMESPACE")
            .optional();
        let help = "A ConfigMap there that lists the hosts of each namespace.";
        let host_ownership = settings.variable("KEDA_HTTP_HOST_OWNERSHIP_CONFIG_MAP", help).optional();
        let help = "Starts the names of the ConfigMaps there that record hosts' first claims and namespaces' ports. \
                    Without it, hosts are shared and ingress Services lead to the shared ports.";
        let records = settings.variable("KEDA_HTTP_TENANT_RECORDS", help).optional();
        Self { admin_namespace, host_ownership, records }
    }
}

impl Tenancy {
    pub fn admin_namespace<'a>(&'a self, client: &'a Client) -> &'a str {
        self.admin_namespace.as_deref().unwrap_or(client.default_namespace())
    }

    /// Watches the admin's lists of hosts. Losing the ConfigMap must not lift the rules, so the feed is not synced
    /// until it exists, and on `None`, which means that it was deleted, the consumer keeps the last rules.
    pub fn watch_host_ownership<C: Send + 'static>(
        &self,
        feed: &mut Feed<C>,
        client: &Client,
        change: fn(Option<HostOwnership>) -> C,
    ) {
        let Some(name) = &self.host_ownership else { return };
        let scope = Scope::namespace(self.admin_namespace(client));
        let watch = Watch::of::<ConfigMap>(client).named(name).required();
        watch.feed(feed, &scope, move |_, map: Option<ConfigMap>| {
            change(map.map(|map| HostOwnership::from_data(&map.data.unwrap_or_default())))
        });
    }

    /// Passes `change` each record with its ConfigMap's name and, unless that was deleted, its version.
    pub fn watch_records<C: Send + 'static>(
        &self,
        feed: &mut Feed<C>,
        client: &Client,
        change: impl Fn(Option<Record>, Arc<str>, Option<String>) -> C + Clone + Send + Sync + 'static,
    ) {
        let Some(install) = self.records.clone() else { return };
        let scope = Scope::namespace(self.admin_namespace(client));
        let watch = Watch::of::<ConfigMap>(client).labels(format!("{RECORD_LABEL}={install}"));
        watch.feed(feed, &scope, move |key, map: Option<ConfigMap>| {
            let version = map.as_ref().and_then(|map| map.metadata.resource_version.clone());
            let data = map.map(|map| map.data.unwrap_or_default());
            change(Record::read(&install, &key.name, data.as_ref()), key.name, version)
        });
    }

    /// Watches the records, without the claims and the ports of namespaces that are not `served`. A tenant's fleet gets
    /// no other tenant's traffic, so other tenants' claims do not bind it.
    pub fn watch_records_of(&self, feed: &mut Feed<Change>, client: &Client, served: &Scope) {
        let served = served.clone();
        self.watch_records(feed, client, move |mut record, _, _| {
            match &mut record {
                Some(Record::Claims { namespace, .. } | Record::Attachments { namespace, .. })
                    if !served.includes(namespace) =>
                {
                    record = None
                }
                Some(Record::Ports(ports)) => ports.by_namespace.retain(|name, _| served.includes(name)),
                _ => {}
            }
            Change::Record(record)
        });
    }

    pub fn watch_exclusive_fleets(&self, feed: &mut Feed<Change>, client: &Client) {
        let scope = Scope::namespace(self.admin_namespace(client));
        let watch = Watch::of::<HTTPScalingComponents>(client).optional();
        watch.feed(feed, &scope, |key, fleet: Option<HTTPScalingComponents>| {
            Change::ExclusiveFleet(key, fleet.and_then(|fleet| fleet.exclusive_namespace().map(Arc::from)))
        });
    }
}

//! What the admin namespace says about tenants: who owns which hosts, and who has a fleet.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;
use rouse_api::{crd::HTTPScalingComponents, ownership::HostOwnership};

use super::{Scope, Watch};
use crate::{
    settings::{Configure, Settings},
    source::{Change, Feed},
};

#[derive(Clone, Debug)]
pub struct Tenancy {
    admin_namespace: Option<String>,
    pub host_ownership: Option<String>,
}

impl Configure for Tenancy {
    fn read(settings: &mut Settings) -> Self {
        let help = "The admin namespace, where the components run. The pod's own if unset.";
        let admin_namespace = settings
            .variable("KEDA_HTTP_ADMIN_NAMESPACE", help)
            .alias("KEDA_HTTP_OPERATOR_NAMESPACE")
            .optional();
        let help = "A ConfigMap there that lists the hosts of each namespace. Without it, any may claim any.";
        let host_ownership = settings.variable("KEDA_HTTP_HOST_OWNERSHIP_CONFIG_MAP", help).optional();
        Self { admin_namespace, host_ownership }
    }
}

impl Tenancy {
    pub fn admin_namespace<'a>(&'a self, client: &'a Client) -> &'a str {
        self.admin_namespace.as_deref().unwrap_or(client.default_namespace())
    }

    /// The feed is not synced until the ConfigMap exists, and `None` means that it has gone again.
    /// Either way, losing it must not lift the rules.
    pub fn watch_host_ownership<C: Send + 'static>(
        &self,
        feed: &mut Feed<C>,
        client: &Client,
        change: fn(Option<HostOwnership>) -> C,
    ) {
        let Some(name) = &self.host_ownership else { return };
        let scope = Scope::namespace(self.admin_namespace(client));
        Watch::of::<ConfigMap>(client).named(name).required().feed(
            feed,
            &scope,
            move |_, map: Option<ConfigMap>| {
                change(map.map(|map| HostOwnership::from_data(&map.data.unwrap_or_default())))
            },
        );
    }

    pub fn watch_exclusive_fleets(&self, feed: &mut Feed<Change>, client: &Client) {
        let scope = Scope::namespace(self.admin_namespace(client));
        let watch = Watch::of::<HTTPScalingComponents>(client).optional();
        watch.feed(feed, &scope, |key, fleet: Option<HTTPScalingComponents>| {
            Change::ExclusiveFleet(key, fleet.and_then(|fleet| fleet.exclusive_namespace().map(Arc::from)))
        });
    }
}

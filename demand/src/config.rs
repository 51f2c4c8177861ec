//! The settings that say which interceptors to listen to, and how.

use std::time::Duration;

use kube::Client;
use rouse_api::ObjectKey;
use rouse_platform::{
    cluster::{self, Scope},
    settings::{Configure, Settings},
    source::{Change, Feed},
    tls::mutual,
};

#[derive(Clone, Debug)]
pub struct Config {
    /// The endpoints of this Service are our own interceptors.
    pub admin_service: ObjectKey,
    /// The demand of the fleets behind these admin Services counts too.
    peers: Vec<String>,
    pub scope: Scope,
    pub mutual_tls: mutual::Config,
    pub(crate) admin_port: u16,
    pub(crate) poll_interval: Duration,
}

impl Config {
    /// Starts the watches that [`follow`](crate::follow) needs: routes, and the admin Services' endpoints.
    pub fn watch(&self, client: &Client) -> Feed<Change> {
        tracing::info!(namespaces = %self.scope, interceptors = %self.admin_service, "watching");
        let mut feed = Feed::default();
        cluster::watch_routes(&mut feed, client, &self.scope);
        cluster::watch_endpoints_of(&mut feed, client, &self.admin_service, &self.peers);
        feed
    }
}

impl Configure for Config {
    fn read(settings: &mut Settings) -> Self {
        let help = "Namespace of the interceptors' admin Service.";
        let namespace: String = settings.variable("KEDA_HTTP_SCALER_TARGET_ADMIN_NAMESPACE", help).required();
        let name: String =
            settings.variable("KEDA_HTTP_SCALER_TARGET_ADMIN_SERVICE", "Name of that Service.").required();
        let help = "The interceptors' admin port.";
        let admin_port = settings.variable("KEDA_HTTP_SCALER_TARGET_ADMIN_PORT", help).required();
        let help =
            "Admin Services of other fleets in that namespace whose demand counts too, separated by commas.";
        let peers = settings.variable("KEDA_HTTP_SCALER_PEER_ADMIN_SERVICES", help).or("");
        let help = "How often to poll an interceptor that has no demand stream, such as the add-on's.";
        let poll_interval: Duration = settings.variable("KEDA_HTTP_QUEUE_TICK_DURATION", help).or("500ms");
        if poll_interval.is_zero() {
            settings.problem("KEDA_HTTP_QUEUE_TICK_DURATION must be above zero");
        }
        Self {
            admin_service: ObjectKey::new(&namespace, &name),
            peers,
            scope: Scope::read(settings, None),
            mutual_tls: mutual::Config::read(settings),
            admin_port,
            poll_interval,
        }
    }
}

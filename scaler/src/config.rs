use std::time::Duration;

use rouse_api::ObjectKey;
use rouse_platform::{
    cluster::Scope,
    settings::{Configure, Settings},
    tls::mutual,
};

#[derive(Clone, Debug)]
pub struct Config {
    pub port: u16,
    /// The Service whose endpoints are the interceptors.
    pub admin_service: ObjectKey,
    /// The admin Services of other fleets, whose demand counts too.
    pub peers: Vec<String>,
    pub scope: Scope,
    pub(crate) mutual_tls: mutual::Config,
    pub(crate) writes: bool,
    pub(crate) bursts: bool,
    pub(crate) admin_port: u16,
    pub(crate) poll_interval: Duration,
}

impl Configure for Config {
    fn read(settings: &mut Settings) -> Self {
        let port =
            settings.variable("KEDA_HTTP_SCALER_PORT", "Port for KEDA's calls and gRPC health.").or("8080");
        let help = "Namespace of the interceptors' admin Service.";
        let namespace: String = settings.variable("KEDA_HTTP_SCALER_TARGET_ADMIN_NAMESPACE", help).required();
        let name: String =
            settings.variable("KEDA_HTTP_SCALER_TARGET_ADMIN_SERVICE", "Name of that Service.").required();
        let help = "The interceptors' admin port.";
        let admin_port = settings.variable("KEDA_HTTP_SCALER_TARGET_ADMIN_PORT", help).required();
        let help =
            "Admin Services of other fleets in that namespace whose demand counts too, separated by commas.";
        let peers = settings.variable("KEDA_HTTP_SCALER_PEER_ADMIN_SERVICES", help).or("");
        let help = "Competes for a Lease, whose holder records wakes and carries out bursts.";
        let writes = settings.variable("KEDA_HTTP_SCALER_WRITES", help).or("true");
        let bursts = settings
            .variable("KEDA_HTTP_SCALER_BURSTS", "Carries out bursts for routes that ask for them.")
            .or("true");
        let help = "Accepted and unused, as in the add-on.";
        settings.variable("KEDA_HTTP_SCALER_TARGET_ADMIN_DEPLOYMENT", help).optional::<String>();
        let help = "How often to poll an interceptor that has no demand stream, such as the add-on's.";
        let poll_interval: Duration = settings.variable("KEDA_HTTP_QUEUE_TICK_DURATION", help).or("500ms");
        if poll_interval.is_zero() {
            settings.problem("KEDA_HTTP_QUEUE_TICK_DURATION must be above zero");
        }
        let help = "Ignored: activity is pushed when it starts, not on a timer.";
        settings.variable("KEDA_HTTP_SCALER_STREAM_INTERVAL_MS", help).ignored();
        Self {
            port,
            admin_service: ObjectKey::new(&namespace, &name),
            peers,
            scope: Scope::read(settings, None),
            mutual_tls: mutual::Config::read(settings),
            writes,
            bursts,
            admin_port,
            poll_interval,
        }
    }
}

use std::time::Duration;

use rouse_api::ObjectKey;
use rouse_platform::settings::{Configure, Settings};

#[derive(Clone, Debug)]
pub struct Config {
    pub port: u16,
    /// The Service whose endpoints are the interceptors.
    pub admin_service: ObjectKey,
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
        let help = "Accepted and unused, as in the add-on.";
        settings.variable("KEDA_HTTP_SCALER_TARGET_ADMIN_DEPLOYMENT", help).optional::<String>();
        let help = "How often to poll an interceptor that has no demand stream, such as the add-on's.";
        let poll_interval: Duration = settings.variable("KEDA_HTTP_QUEUE_TICK_DURATION", help).or("500ms");
        if poll_interval.is_zero() {
            settings.problem("KEDA_HTTP_QUEUE_TICK_DURATION must be above zero");
        }
        let help = "Ignored: activity is pushed when it starts, not on a timer.";
        settings.variable("KEDA_HTTP_SCALER_STREAM_INTERVAL_MS", help).ignored();
        Self { port, admin_service: ObjectKey::new(&namespace, &name), admin_port, poll_interval }
    }
}

use std::time::Duration;

use rouse_api::scaled_object::ScalerRef;
use rouse_platform::{
    cluster::registrations,
    settings::{Configure, Settings},
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Config {
    pub(crate) enabled: bool,
    pub(crate) more_built_ins: Vec<String>,
    pub(crate) webhook: Option<Webhook>,
}

#[derive(Clone, Debug)]
pub(crate) struct Webhook {
    /// Of its MutatingWebhookConfiguration, its Service and its Secret.
    pub(super) name: String,
    pub(crate) port: u16,
    pub(super) rotation: Duration,
    pub(super) relay: ScalerRef,
}

impl Configure for Config {
    fn read(settings: &mut Settings) -> Self {
        let enabled = settings
            .variable("KEDA_HTTP_OPERATOR_REGISTRATIONS", "Keeps the status of scaler registrations.")
            .or("true");
        let help = "Turns the webhook on. Names its MutatingWebhookConfiguration, its Service and its Secret, \
                    which must exist and which it fills in.";
        let name: Option<String> = settings.variable("KEDA_HTTP_OPERATOR_WEBHOOK", help).optional();
        let port = settings
            .variable("KEDA_HTTP_OPERATOR_WEBHOOK_PORT", "The port behind that Service's 443.")
            .or("9443");
        let help =
            "How often it changes to a new certificate, unless the Secret has a `tls.crt` from elsewhere.";
        let rotation: Duration = settings.variable("KEDA_HTTP_OPERATOR_WEBHOOK_ROTATION", help).or("720h");
        let address: String = settings
            .variable("KEDA_HTTP_OPERATOR_RELAY_ADDRESS", "The `scalerAddress` that it writes into triggers.")
            .or("");
        let help = "The ClusterTriggerAuthentication with which KEDA calls the relay.";
        let authentication = settings.variable("KEDA_HTTP_OPERATOR_RELAY_AUTHENTICATION", help).optional();
        if name.is_some() && (address.is_empty() || !(1..=3_650 * 86_400).contains(&rotation.as_secs())) {
            settings.problem("KEDA_HTTP_OPERATOR_WEBHOOK needs KEDA_HTTP_OPERATOR_RELAY_ADDRESS, and a rotation from 1s to ten years");
        }
        let webhook = name.filter(|_| enabled).map(|name| Webhook {
            name,
            port,
            rotation,
            relay: ScalerRef { address, authentication },
        });
        Self { enabled, more_built_ins: registrations::read_more_built_ins(settings), webhook }
    }
}

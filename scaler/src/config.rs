//! The scaler's settings.

use rouse_platform::{
    net::ListenAddress,
    settings::{Configure, Settings},
};

#[derive(Clone, Debug)]
pub struct Config {
    pub port: u16,
    pub page_address: Option<ListenAddress>,
    pub interceptors: rouse_demand::Config,
    pub(crate) writes: bool,
    pub(crate) bursts: bool,
    pub(crate) direct_wake: bool,
    pub(crate) wake_parts: bool,
}

impl Configure for Config {
    fn read(settings: &mut Settings) -> Self {
        let port =
            settings.variable("KEDA_HTTP_SCALER_PORT", "Port for KEDA's calls and gRPC health.").or("8080");
        let help = "Where to serve the live page, which asks for no credentials, such as `127.0.0.1:9091`. Off if unset.";
        let page_address = settings.variable("KEDA_HTTP_SCALER_PAGE_ADDRESS", help).optional();
        let interceptors = rouse_demand::Config::read(settings);
        let help = "Competes for a Lease, whose holder records wakes and carries out bursts.";
        let writes = settings.variable("KEDA_HTTP_SCALER_WRITES", help).or("true");
        let bursts = settings
            .variable("KEDA_HTTP_SCALER_BURSTS", "Carries out bursts for routes that ask for them.")
            .or("true");
        let help = "Starts a workload when KEDA has not within 5 s, and grows it while KEDA does not poll.";
        let direct_wake = settings.variable("KEDA_HTTP_SCALER_DIRECT_WAKE", help).or("true");
        let help = "Reads the pod that ends a wake, and its Events, to record where the time went.";
        let wake_parts = settings.variable("KEDA_HTTP_SCALER_WAKE_PARTS", help).or("true");
        let help = "Accepted and unused, as in the add-on.";
        settings.variable("KEDA_HTTP_SCALER_TARGET_ADMIN_DEPLOYMENT", help).optional::<String>();
        let help = "Ignored: activity is pushed when it starts, not on a timer.";
        settings.variable("KEDA_HTTP_SCALER_STREAM_INTERVAL_MS", help).ignored();
        Self { port, page_address, interceptors, writes, bursts, direct_wake, wake_parts }
    }
}

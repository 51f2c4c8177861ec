//! The scaler's settings.

use std::time::Duration;

use rouse_diagnosis::savings::Prices;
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
    pub(crate) savings: Option<Savings>,
}

#[derive(Clone, Debug)]
pub(crate) struct Savings {
    /// The names of the records start with this.
    pub(crate) records: String,
    pub(crate) interval: Duration,
    pub(crate) prices: Option<Prices>,
}

impl Config {
    /// Returns whether the install gives the scaler the right to workloads' `/scale`.
    pub(crate) fn may_scale(&self) -> bool {
        self.bursts || self.direct_wake
    }
}

impl Savings {
    fn read(settings: &mut Settings) -> Option<Self> {
        let help = "Counts what sleeping saves, in ConfigMaps of the admin namespace whose names start with this. Off if unset.";
        let records = settings.variable("KEDA_HTTP_SCALER_SAVINGS_RECORDS", help).optional();
        let help =
            "How often those are written. A scaler that is killed loses at most this much of the figures.";
        let interval: Duration = settings.variable("KEDA_HTTP_SCALER_SAVINGS_INTERVAL", help).or("1m");
        if interval < Duration::from_secs(1) {
            settings.problem("KEDA_HTTP_SCALER_SAVINGS_INTERVAL must be at least 1s");
        }
        let help = "What an hour of a core, a GiB and a GPU costs, such as `cpu=0.03,memory=0.004,gpu=2.50,currency=EUR`.";
        let prices = settings.variable("KEDA_HTTP_SCALER_SAVINGS_PRICES", help).optional::<String>();
        let prices = prices.map(|text| text.parse()).transpose().unwrap_or_else(|error| {
            settings.problem(format!("KEDA_HTTP_SCALER_SAVINGS_PRICES: {error}"));
            None
        });
        Some(Self { records: records?, interval, prices })
    }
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
        let savings = Savings::read(settings);
        let help = "Accepted and unused, as in the add-on.";
        settings.variable("KEDA_HTTP_SCALER_TARGET_ADMIN_DEPLOYMENT", help).optional::<String>();
        let help = "Ignored: activity is pushed when it starts, not on a timer.";
        settings.variable("KEDA_HTTP_SCALER_STREAM_INTERVAL_MS", help).ignored();
        Self { port, page_address, interceptors, writes, bursts, direct_wake, wake_parts, savings }
    }
}

//! The flags, logging and telemetry that the commands for the long-running components share.

use std::{collections::HashMap, marker::PhantomData, time::Duration};

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, Id};
use futures::{FutureExt, future::join};
use rouse_platform::{
    cluster::{Access, STALENESS},
    settings::{self, Configure, Settings},
    shutdown,
    telemetry::{
        logging,
        metrics::{self, Exporters, Metric, Registry},
        traces::{self, Traces},
    },
};
use tokio_util::sync::CancellationToken;

/// A component's own settings, with what sets the component apart in the settings that all share.
pub(super) trait Component: Configure {
    /// The settings for how the component exports its telemetry.
    type Exports: Configure;
    const METRICS: &[Metric];
    /// The default of `--zap-devel`, which differs between the add-on's components.
    const ZAP_DEVEL_DEFAULT: &str = "false";

    fn metrics() -> impl Iterator<Item = Metric> {
        Self::METRICS.iter().copied().chain([STALENESS])
    }
}

pub(super) struct AllSettings<C: Component> {
    config: C,
    access: Access,
    exports: C::Exports,
    logging: logging::Config,
}

impl<C: Component> Configure for AllSettings<C> {
    fn read(settings: &mut Settings) -> Self {
        Self {
            config: C::read(settings),
            access: Access::read(settings),
            exports: C::Exports::read(settings),
            logging: logging::Config::read(settings, C::ZAP_DEVEL_DEFAULT),
        }
    }
}

pub(super) struct Started<C: Component> {
    pub(super) config: C,
    pub(super) exports: C::Exports,
    pub(super) registry: Registry,
    pub(super) shutdown: CancellationToken,
    pub(super) client: kube::Client,
}

/// The flags that `C`'s settings declare, and the values that were given for them.
pub(super) struct Flags<C>(HashMap<String, String>, PhantomData<C>);

impl<C: Component> Flags<C> {
    /// Reads the settings, starts logs and metrics, and connects to the cluster.
    pub(super) async fn start(self) -> anyhow::Result<Started<C>> {
        let (settings, warnings) = Settings::new(self.0, environment()).load::<AllSettings<C>>()?;
        let AllSettings { config, access, exports, logging } = settings;
        logging.install();
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
        for warning in warnings {
            tracing::warn!("{warning}");
        }
        let registry = Registry::install(C::metrics());
        let shutdown = shutdown::on_signal()?;
        Ok(Started { config, exports, registry, shutdown, client: access.connect().await? })
    }
}

pub(super) fn environment() -> HashMap<String, String> {
    std::env::vars_os()
        .map(|(name, value)| (name.display().to_string(), value.display().to_string()))
        .collect()
}

impl<C: Component> Args for Flags<C> {
    fn augment_args(command: Command) -> Command {
        let arguments = settings::describe::<AllSettings<C>>().into_iter().map(|setting| {
            let variable = setting.variable.map(|name| format!(" [env: {name}]"));
            let default = setting.default.map(|value| format!(" [default: {value}]"));
            let required = setting.required.then(|| " [required]".to_owned());
            let help = setting.help + &String::from_iter([variable, default, required].into_iter().flatten());
            let argument = Arg::new(&setting.flag).long(setting.flag).help(help).allow_negative_numbers(true);
            if setting.switch {
                argument.value_name("BOOL").num_args(0..=1).default_missing_value("true")
            } else {
                argument.value_name("VALUE")
            }
        });
        command.args(arguments).args_override_self(true).next_line_help(true)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<C> FromArgMatches for Flags<C> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |id: &Id| Some((id.to_string(), matches.get_one::<String>(id.as_str())?.clone()));
        Ok(Self(matches.ids().filter_map(given).collect(), PhantomData))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}

/// The settings for how the interceptor and the scaler export metrics and traces.
pub(super) struct Exports {
    pub(super) metrics: metrics::Config,
    traces: traces::Config,
}

impl Configure for Exports {
    fn read(settings: &mut Settings) -> Self {
        let exports =
            Self { metrics: metrics::Config::read(settings), traces: traces::Config::read(settings) };
        settings.variable("PROFILING_BIND_ADDRESS", PROFILER_HELP).ignored();
        let help = "Ignored: watches list again when they need to, not on a timer.";
        settings.variable("KEDA_HTTP_SCALER_CONFIG_MAP_INFORMER_RSYNC_PERIOD", help).ignored();
        exports
    }
}

pub(super) const PROFILER_HELP: &str = "Ignored: there is no Go profiler to serve. Use perf.";

impl Exports {
    /// Exports while `work` runs, and sends what is left when it ends.
    pub(super) async fn around(
        self,
        service: &'static str,
        registry: Registry,
        shutdown: CancellationToken,
        work: impl AsyncFnOnce(Option<traces::Tracer>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
        let metrics = Exporters::start(self.metrics, service, registry.clone())?;
        tokio::spawn(shutdown.cancelled_owned().map(move |()| registry.keep_everything()));
        let traces = Traces::start(self.traces, service)?;
        let result = work(traces.tracer()).await;
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, join(metrics.finish(), traces.finish())).await;
        result
    }
}

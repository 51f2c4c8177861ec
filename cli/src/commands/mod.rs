//! One module for each subcommand.

mod component;
mod crds;
mod interceptor;
mod metrics_api;
mod operator;
mod reference;
mod relay;
mod run;
mod scaler;

use std::{
    ffi::OsString,
    io::{self, Write},
};

use clap::{Parser, Subcommand};
use component::Flags;

use crate::local;

/// Lets any HTTP service on Kubernetes sleep at zero replicas, and wakes it on the first request.
#[derive(Parser)]
#[command(name = "rouse", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serves manifests on this machine, with local processes for pods
    Run(run::Arguments),
    /// Routes requests, and holds them while their workloads scale from zero
    Interceptor(Flags<interceptor::Settings>),
    /// Sums demand over the interceptors and serves it to KEDA
    Scaler(Flags<scaler::Settings>),
    /// Keeps routes' status and ScaledObjects up to date
    Operator(Flags<operator::Settings>),
    /// Passes KEDA's calls on to scalers that are registered by name
    Relay(Flags<relay::Settings>),
    /// Serves routes' figures and collectors to plain HPAs, as the external and custom metrics APIs
    MetricsApi(Flags<metrics_api::Settings>),
    /// Prints the CustomResourceDefinitions as YAML
    Crds,
    /// Prints one of the generated pages of the manual
    #[command(hide = true)]
    Reference { page: reference::Page },
    /// The app in the built-in example
    #[command(hide = true)]
    ExampleApp,
    /// Runs a command that ends when its parent does
    #[command(hide = true)]
    Tethered {
        #[arg(required = true, last = true)]
        command: Vec<OsString>,
    },
}

pub(crate) fn dispatch() -> anyhow::Result<()> {
    match Cli::parse_from(arguments()).command {
        Command::Run(arguments) => block_on(run::run(arguments)),
        Command::Interceptor(flags) => block_on(interceptor::run(flags)),
        Command::Scaler(flags) => block_on(scaler::run(flags)),
        Command::Operator(flags) => block_on(operator::run(flags)),
        Command::Relay(flags) => block_on(relay::run(flags)),
        Command::MetricsApi(flags) => block_on(metrics_api::run(flags)),
        Command::Crds => print(&crds::yaml()?),
        Command::Reference { page } => print(&reference::render(page)),
        Command::ExampleApp => block_on(local::example::serve()),
        Command::Tethered { command } => local::tether::exec(&command),
    }
}

/// Go takes `-zap-devel` for `--zap-devel`, so manifests written for the add-on may have either.
fn arguments() -> impl Iterator<Item = OsString> {
    let command = std::env::args_os().nth(1).unwrap_or_default();
    let is_component = matches!(command.to_str(), Some("interceptor" | "scaler" | "operator"));
    std::env::args_os().map(move |argument| match argument.as_encoded_bytes() {
        [b'-', b'a'..=b'z', b'a'..=b'z', ..] if is_component => format!("-{}", argument.display()).into(),
        _ => argument,
    })
}

/// One thread does all the control work. The interceptor starts more for requests.
fn block_on(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

/// A reader that stops early, such as `head`, is no error.
fn print(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

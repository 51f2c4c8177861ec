//! Parses the command line and runs the subcommand. Each larger subcommand has a module here.

mod check;
mod component;
mod control;
mod detach;
mod explain;
mod interceptor;
mod metrics_api;
mod operator;
mod reference;
mod relay;
mod run;
mod savings;
mod scaler;
mod status;

use std::{ffi::OsString, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};
use component::Flags;

use crate::{local, output::print};

/// Lets any HTTP service on Kubernetes sleep at zero replicas, and wakes it on the first request.
#[derive(Parser)]
#[command(
    name = "rouse",
    version,
    after_help = "Examples:
  rouse run                          Try it, with no cluster
  rouse check -f manifests/          Find mistakes before you apply
  rouse status -A                    See what is asleep and what is awake
  rouse wake shop --for 2h           Have an app ready for a demo
  rouse savings                      See what sleeping has saved
  rouse explain shop.example.com     Ask why an app does not wake, or never sleeps"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serves manifests on this machine, with local processes for pods
    Run(run::Arguments),
    /// Validates manifests without a cluster, each alone and all together
    Check(check::Arguments),
    /// Shows which route a URL or a Service takes, and what keeps its app from waking or sleeping
    Explain(explain::Arguments),
    /// Lists routes with their state, traffic and last wake
    Status(status::Arguments),
    /// Wakes apps, waits until they are ready, and keeps them awake for a while
    Wake(control::Wake),
    /// Sends apps to sleep now
    Sleep(control::Sleep),
    /// Shows what sleeping has saved, and which apps never sleep
    Savings(savings::Arguments),
    /// Gives attached Services back, and restores their workloads' replicas
    Detach(detach::Arguments),
    /// Routes requests, and holds them while their workloads scale from zero
    Interceptor(Flags<interceptor::Settings>),
    /// Sums demand over the interceptors and serves it to KEDA
    Scaler(Flags<rouse_scaler::Config>),
    /// Keeps routes' status and ScaledObjects up to date
    Operator(Flags<rouse_operator::Config>),
    /// Passes KEDA's calls on to scalers that are registered by name
    Relay(Flags<rouse_relay::Config>),
    /// Serves routes' figures and collectors to plain HPAs, as the external and custom metrics APIs
    MetricsApi(Flags<rouse_metrics_api::Config>),
    /// Prints the CustomResourceDefinitions as YAML
    Crds,
    /// Prints a shell's completions
    #[command(after_help = "Examples:
  source <(rouse completion bash)
  rouse completion fish > ~/.config/fish/completions/rouse.fish")]
    Completion { shell: clap_complete::Shell },
    /// Prints one of the generated pages of the manual
    #[command(hide = true)]
    Reference { page: reference::Page },
    /// Stops the operator and leaves every workload running. The chart runs this before an uninstall
    BeforeUninstall(detach::Uninstall),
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

pub(crate) fn dispatch() -> anyhow::Result<ExitCode> {
    let done = match Cli::parse_from(arguments()).command {
        Command::Check(arguments) => return check::run(arguments),
        Command::Explain(arguments) => return block_on(explain::run(arguments)),
        Command::Detach(arguments) => return block_on(detach::run(arguments)),
        Command::BeforeUninstall(arguments) => return block_on(detach::before_uninstall(arguments)),
        Command::Wake(arguments) => return block_on(control::wake(arguments)),
        Command::Sleep(arguments) => return block_on(control::sleep(arguments)),
        Command::Savings(arguments) => block_on(savings::run(arguments)),
        Command::Status(arguments) => block_on(status::run(arguments)),
        Command::Run(arguments) => block_on(run::run(arguments)),
        Command::Interceptor(flags) => block_on(interceptor::run(flags)),
        Command::Scaler(flags) => block_on(scaler::run(flags)),
        Command::Operator(flags) => block_on(operator::run(flags)),
        Command::Relay(flags) => block_on(relay::run(flags)),
        Command::MetricsApi(flags) => block_on(metrics_api::run(flags)),
        Command::Crds => print(&serde_saphyr::to_string_multiple(&rouse_api::crd::definitions())?).map(drop),
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "rouse", &mut script);
            print(&String::from_utf8(script)?).map(drop)
        }
        Command::Reference { page } => print(&reference::render(page)).map(drop),
        Command::ExampleApp => block_on(local::example::serve()),
        Command::Tethered { command } => local::tether::exec(&command),
    };
    done.map(|()| ExitCode::SUCCESS)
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
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.spawn(rouse_platform::allocator::release_periodically());
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

/// Users paste names from kubectl, which writes a Service as `service/NAME` or `svc/NAME`.
fn without_service_prefix(text: &str) -> &str {
    text.strip_prefix("service/").or(text.strip_prefix("svc/")).unwrap_or(text)
}

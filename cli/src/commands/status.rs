//! The flags of `rouse status`.

use rouse_platform::telemetry::logging;

use crate::{cluster, output::Format, status};

#[derive(clap::Args)]
#[command(
    after_help = "HELD, IN-FLIGHT and RATE come from a scaler, and need the right to port-forward to it.

Examples:
  rouse status -n shop
  rouse status -A --watch
  rouse status -o json | jq '.routes[] | select(.state == \"asleep\") | .name'"
)]
pub(super) struct Arguments {
    /// Without it, the context's
    #[arg(short, long, value_parser = cluster::namespace)]
    namespace: Option<String>,
    /// Every namespace, whatever --namespace says
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Goes on to print each row that changes. In JSON, that is one object a line
    #[arg(short, long)]
    watch: bool,
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    cluster: cluster::Flags,
}

pub(super) async fn run(
    Arguments { namespace, all_namespaces, watch, output, cluster }: Arguments,
) -> anyhow::Result<()> {
    logging::Config::QUIET.install();
    let cluster = cluster.connect().await?;
    let namespace = namespace.as_deref().unwrap_or(cluster.client.default_namespace());
    status::show(&cluster, Some(namespace).filter(|_| !all_namespaces), watch, output).await
}

//! The flags of `rouse status`.

use rouse_platform::telemetry::logging;

use crate::{output::Format, site, status};

#[derive(clap::Args)]
#[command(
    after_help = "HELD, IN-FLIGHT and RATE come from a scaler, and need the right to port-forward to it.

Examples:
  rouse status -n shop
  rouse status -A --watch
  rouse status -o json | jq '.routes[] | select(.state == \"asleep\") | .name'"
)]
pub(super) struct Arguments {
    /// Goes on to print each row that changes. In JSON, that is one object a line
    #[arg(short, long)]
    watch: bool,
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    site: site::Flags,
}

pub(super) async fn run(Arguments { watch, output, site }: Arguments) -> anyhow::Result<()> {
    logging::Config::QUIET.install();
    status::show(site.open().await?, watch, output).await
}

//! The flags of `rouse savings`.

use jiff::Timestamp;
use rouse_diagnosis::savings::{Prices, Since};

use crate::{cluster, output::print, savings};

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    Csv,
}

#[derive(clap::Args)]
#[command(after_help = "Takes the right to list ConfigMaps in Rouse's namespace.

Examples:
  rouse savings
  rouse savings --since 7d -n preview-42
  rouse savings --prices cpu=0.03,memory=0.004,gpu=2.50,currency=EUR -o csv")]
pub(super) struct Arguments {
    /// A time ago or a date, up to 90 days back. The whole of that day counts, in UTC
    #[arg(long, value_name = "WHEN", default_value = "30d", value_parser = |text: &str| Since::parse(text, Timestamp::now()))]
    since: Since,
    /// Without it, every namespace
    #[arg(short, long, value_parser = cluster::namespace)]
    namespace: Option<String>,
    /// Every namespace, whatever --namespace says
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// For an hour of one core, one GiB and one GPU. Without it, the chart's scaler.savings.prices
    #[arg(long, value_name = "cpu=N,memory=N,gpu=N,currency=C")]
    prices: Option<Prices>,
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    cluster: cluster::Flags,
}

pub(super) async fn run(
    Arguments { since, namespace, all_namespaces, prices, output, cluster }: Arguments,
) -> anyhow::Result<()> {
    let totals = savings::read(&cluster.connect().await?, since).await?;
    let report = totals.report(namespace.as_deref().filter(|_| !all_namespaces), prices);
    print(&match output {
        Format::Text => savings::to_text(&report),
        Format::Json => serde_json::to_string_pretty(&report)? + "\n",
        Format::Csv => report.to_csv()?,
    })
    .map(drop)
}

use std::path::PathBuf;

use anyhow::anyhow;
use rouse_platform::{net::ListenAddress, settings::Value, shutdown, telemetry::logging};

use super::component::environment;
use crate::local;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A manifest, or a directory of them. Changes are picked up. Without any, a built-in example is served
    #[arg(short = 'f', long = "filename", value_name = "FILE_OR_DIR")]
    paths: Vec<PathBuf>,
    /// Where to take requests
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    listen: String,
}

pub(super) async fn run(Arguments { paths, listen }: Arguments) -> anyhow::Result<()> {
    let mut listen = ListenAddress::parse(&listen).map_err(|error| anyhow!("--listen: {error}"))?;
    // Opening a laptop's processes to the network takes saying so, as in `0.0.0.0:8080`.
    listen.ip.get_or_insert(std::net::Ipv4Addr::LOCALHOST.into());
    logging::Config::QUIET.install();
    local::run(paths, listen, environment(), shutdown::on_signal()?).await
}

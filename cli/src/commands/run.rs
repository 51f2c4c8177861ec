//! The flags of `rouse run`, which starts local mode.

use std::path::PathBuf;

use anyhow::anyhow;
use rouse_platform::{net::ListenAddress, settings::Value, shutdown, telemetry::logging};

use super::component::environment;
use crate::local;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rouse run
  rouse run -f app.yaml --listen :3000 --page :3001")]
pub(super) struct Arguments {
    /// A manifest, or a directory of them. Changes are picked up. Without any, a built-in example is served
    #[arg(short = 'f', long = "filename", value_name = "FILE_OR_DIR")]
    paths: Vec<PathBuf>,
    /// Where to take requests
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    listen: String,
    /// Where to serve the live page. Without it, 127.0.0.1:19091, or any free port if that is in use
    #[arg(long, value_name = "ADDRESS")]
    page: Option<String>,
}

fn address(flag: &str, text: &str) -> anyhow::Result<ListenAddress> {
    let mut address = ListenAddress::parse(text).map_err(|error| anyhow!("{flag}: {error}"))?;
    // An address without an IP stays on loopback. Opening it to the network takes an explicit `0.0.0.0:8080`.
    address.ip.get_or_insert(std::net::Ipv4Addr::LOCALHOST.into());
    Ok(address)
}

pub(super) async fn run(Arguments { paths, listen, page }: Arguments) -> anyhow::Result<()> {
    let listen = address("--listen", &listen)?;
    let page = page.map(|page| address("--page", &page)).transpose()?;
    logging::Config::QUIET.install();
    local::run(paths, listen, page, environment(), shutdown::on_signal()?).await
}

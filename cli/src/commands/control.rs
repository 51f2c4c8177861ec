//! The flags and the exit code of `rouse wake` and `rouse sleep`.

use std::{process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
use rouse_platform::{settings::Value, telemetry::logging};

use crate::{
    control::{self, Goal},
    site,
};

#[derive(clap::Args)]
#[command(
    after_help = "Writes the annotation http.keda.sh/awake-until, so it takes the right to patch routes.

Examples:
  rouse wake shop --for 2h
  rouse wake -n preview-42 --all
  rouse wake -l team=checkout -A"
)]
pub(super) struct Wake {
    /// How long it stays awake once it is ready. After that it sleeps when it is idle, as usual
    #[arg(long = "for", value_name = "DURATION", default_value = "15m", value_parser = duration)]
    time: Duration,
    #[command(flatten)]
    apps: Apps,
}

#[derive(clap::Args)]
#[command(
    after_help = "Requests in flight finish first, and the next one wakes it again. Writes the annotation
http.keda.sh/sleep-at, so it takes the right to patch routes.

Examples:
  rouse sleep shop
  rouse sleep -n preview-42 --all
  rouse sleep -l team=checkout -A"
)]
pub(super) struct Sleep {
    #[command(flatten)]
    apps: Apps,
}

#[derive(clap::Args)]
struct Apps {
    /// A route, or an attached Service
    #[arg(value_name = "NAME", value_parser = name, conflicts_with_all = ["selector", "all", "all_namespaces"])]
    names: Vec<String>,
    /// The routes and the attached Services that have these labels, as for kubectl
    #[arg(short = 'l', long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    selector: Option<String>,
    /// Every route of the namespace
    #[arg(long)]
    all: bool,
    /// How long to wait for the outcome. With 0, the command only asks
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    site: site::Flags,
}

fn name(text: &str) -> Result<String, String> {
    Ok(super::without_service_prefix(text).into())
}

/// Reads a duration in Go's syntax, or a number of days.
fn duration(text: &str) -> Result<Duration, String> {
    match text.strip_suffix('d').and_then(|days| days.parse::<u16>().ok()) {
        Some(days) => Ok(Duration::from_hours(24 * u64::from(days))),
        None => Duration::parse(text).map_err(|_| "write a duration like 30m, 2h or 1d".into()),
    }
}

pub(super) async fn wake(Wake { time, apps }: Wake) -> Result<ExitCode> {
    ensure!(!time.is_zero(), "--for must be above zero");
    apps.pursue(Goal::Awake(time)).await
}

pub(super) async fn sleep(Sleep { apps }: Sleep) -> Result<ExitCode> {
    apps.pursue(Goal::Asleep).await
}

impl Apps {
    async fn pursue(self, goal: Goal) -> Result<ExitCode> {
        let Self { names, selector, all, timeout, site } = self;
        // A script's variable may be empty, which must not stand for a whole namespace.
        ensure!(all || selector.is_some() || !names.is_empty(), "name an app, or give --all or --selector");
        logging::Config::QUIET.install();
        let mut site = site.open().await?;
        let routes = control::choose(&site, &names, selector.as_deref()).await?;
        Ok(ExitCode::from(u8::from(!control::pursue(&mut site, routes, goal, timeout).await?)))
    }
}

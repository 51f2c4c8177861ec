//! `rouse interceptor` and the `rouse-interceptor` beside it.

use std::{fs, path::PathBuf};

use rouse_testkit::{cluster::process_of, process::built};
use tempfile::TempDir;

use crate::support::*;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A directory that holds only `rouse`.
fn installed_alone() -> Result<(TempDir, Command)> {
    let directory = TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?;
    let binary = directory.path().join("rouse");
    fs::hard_link(built("rouse")?, &binary)?;
    let mut command = Command::new(binary);
    command.arg("interceptor");
    Ok((directory, command))
}

/// Sends a request through the interceptor that `command` starts.
async fn serving(name: &str, command: Command) -> Result<Interceptor> {
    let (tenant, app) = (Tenant::new(name).await?, App::start("web").await?);
    tenant.routed("web", json!({}), &[app.address]).await?;
    let proxy = Interceptor::launch(&tenant, command, &[("-zap-encoder", "json")])?.ready().await?;
    assert_eq!(proxy.get("web", "/").await?.status, 200);
    assert!(proxy.process.output().starts_with('{'), "the flag was lost");
    Ok(proxy)
}

fn binary_of(proxy: &Interceptor) -> Result<PathBuf> {
    Ok(fs::read_link(format!("/proc/{}/exe", proxy.process.id()))?)
}

async fn failure_of(command: &mut Command) -> Result<String> {
    let output = soon("an exit", command.output()).await??;
    assert_eq!(output.status.code(), Some(1));
    Ok(String::from_utf8(output.stderr)?)
}

#[tokio::test]
async fn the_smaller_binary_takes_over_the_process_with_its_settings() -> Result<()> {
    let proxy = serving("handed-over", command(&["interceptor"])?).await?;
    assert_eq!(binary_of(&proxy)?, built("rouse-interceptor")?);
    assert!(proxy.process.line_with("starting").await?.contains("/rouse-interceptor\""));
    let variables = fs::read_to_string(format!("/proc/{}/environ", proxy.process.id()))?;
    assert!(variables.split('\0').any(|variable| variable == format!("ROUSE_HANDOVER_VERSION={VERSION}")));
    Ok(())
}

#[tokio::test]
async fn the_charts_interceptors_run_the_smaller_binary() -> Result<()> {
    let admin = Installation::admin().await?;
    let selector = "app.kubernetes.io/component%3Dinterceptor,app.kubernetes.io/instance%3Drouse";
    let pods = admin.items("api/v1", &format!("pods?labelSelector={selector}")).await?;
    let binary = fs::read_link(format!("/proc/{}/exe", process_of(pods.first().context("no pod")?)?))?;
    assert!(binary.ends_with("usr/local/bin/rouse-interceptor"), "{}", binary.display());
    Ok(())
}

#[tokio::test]
async fn rouse_serves_by_itself_when_it_is_alone_or_under_cargo_run() -> Result<()> {
    let (directory, alone) = installed_alone()?;
    let proxy = serving("alone", alone).await?;
    assert_eq!(binary_of(&proxy)?, directory.path().canonicalize()?.join("rouse"));

    let mut under_cargo = command(&["interceptor"])?;
    under_cargo.env("CARGO_PKG_NAME", "rouse");
    assert_eq!(binary_of(&serving("under-cargo", under_cargo).await?)?, built("rouse")?);
    Ok(())
}

#[tokio::test]
async fn rouse_under_both_names_hands_over_only_once() -> Result<()> {
    let (directory, command) = installed_alone()?;
    let second = directory.path().canonicalize()?.join("rouse-interceptor");
    fs::hard_link(built("rouse")?, &second)?;
    assert_eq!(binary_of(&serving("both-names", command).await?)?, second);
    Ok(())
}

#[tokio::test]
async fn a_binary_of_another_version_or_one_that_cannot_run_is_named() -> Result<()> {
    let mut stale = Command::new(built("rouse-interceptor")?);
    stale.args(["interceptor", "--flag-of-a-later-version"]).env("ROUSE_HANDOVER_VERSION", "99.0.0");
    let message = failure_of(&mut stale).await?;
    assert!(
        message.contains(&format!("99.0.0, but the rouse-interceptor beside it is {VERSION}")),
        "{message}"
    );

    let (directory, mut command) = installed_alone()?;
    fs::write(directory.path().join("rouse-interceptor"), "")?;
    let message = failure_of(&mut command).await?;
    assert!(message.contains("/rouse-interceptor; replace or remove it: Permission denied"), "{message}");
    Ok(())
}

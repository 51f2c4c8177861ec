//! Gives a whole cluster to a test that installs Rouse differently or breaks the control plane.

use std::{any::type_name_of_val, env};

use anyhow::{Context, Result, ensure};
use tokio::sync::Semaphore;

use super::{Keda, logs};
use crate::process::{Command, Process, built};

const MARKER: &str = "ROUSE_TEST_OWN_CLUSTER";
/// Only two such tests run at once, because each runs a whole control plane.
static AT_ONCE: Semaphore = Semaphore::const_new(2);

pub fn is_own_cluster() -> bool {
    env::var_os(MARKER).is_some()
}

/// Runs the calling test again beside a new cluster that has KEDA and nothing of Rouse, and there runs `body`. The body
/// must be a closure written in the test function, because the test's name is read from the closure's type.
pub async fn in_own_cluster(body: impl AsyncFnOnce() -> Result<()>) -> Result<()> {
    in_own_cluster_with(Keda::RealOrStandIn, body).await
}

pub async fn in_own_cluster_with(keda: Keda, body: impl AsyncFnOnce() -> Result<()>) -> Result<()> {
    if is_own_cluster() {
        return body().await;
    }
    let (_crate, path) = type_name_of_val(&body).split_once("::").context("the closure has no path")?;
    let (test, _) = path.split_once("::{{").context("the body is not a closure")?;
    let name = format!("own.{}", test.replace("::", "."));
    let _permit = AT_ONCE.acquire().await?;
    let mut command = Command::new(built("rouse-testkit")?);
    command.args(["with-cluster", "--without-crds", "--logs"]).arg(logs()?.join(&name)).env(MARKER, "1");
    command.arg(format!("--keda={keda:?}")).arg("--").arg(env::current_exe()?).args([
        "--exact",
        test,
        "--nocapture",
    ]);
    let mut process = Process::spawn(&mut command, logs()?.join(format!("{name}.log")))?;
    // Every wait inside has its own deadline.
    let status = process.ended().await?;
    ensure!(status.success() && process.output().contains(" 1 passed;"), "{}", process.output());
    Ok(())
}

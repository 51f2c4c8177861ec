//! A whole cluster for one test, for those that install Rouse differently or break the control plane.

use std::{any::type_name_of_val, env};

use anyhow::{Context, Result, ensure};
use tokio::sync::Semaphore;

use super::{Keda, logs};
use crate::process::{Command, Process, built};

const MARKER: &str = "ROUSE_TEST_OWN_CLUSTER";
/// Each is a control plane's worth of work.
static AT_ONCE: Semaphore = Semaphore::const_new(2);

pub fn is_own_cluster() -> bool {
    env::var_os(MARKER).is_some()
}

/// Runs the calling test again beside a new cluster that has KEDA and nothing of Rouse, and there
/// runs `body`. That must be a closure written in the test function, whose name it carries.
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
    let _turn = AT_ONCE.acquire().await?;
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

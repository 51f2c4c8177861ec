//! A pod from which requests are sent, as a user's would be.

use std::process::Stdio;

use rouse_testkit::peers::pod_client::FLOWING;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout},
};

use super::pod_spec;
use crate::support::*;

pub(super) const TRAEFIK: &str = "traefik.rouse-test-traefik:80";

pub(super) struct Client(Tenant);

impl Client {
    pub(super) async fn start(tenant: &Tenant) -> Result<Self> {
        tenant.apply("Pod", "client", json!({"spec": pod_spec(&["idle"], json!({}))})).await?;
        tenant.until("Pod", "client", "/status/phase", json!("Running")).await?;
        Ok(Self(tenant.clone()))
    }

    pub(super) fn run(&self, arguments: &[&str]) -> Command {
        let mut kubectl = Command::new("kubectl");
        kubectl.args(["exec", "--namespace", &self.0.namespace, "--stdin", "client", "--", "rouse-testkit"]);
        kubectl.args(arguments).stdin(Stdio::null()).kill_on_drop(true);
        kubectl
    }

    /// Sends these requests through Traefik at once. Each reply has `status`, `coldStart` and `body`.
    pub(super) async fn get(&self, host: &str, path: &str, count: usize) -> Result<Vec<Value>> {
        let printed = output_of(&mut self.run(&["get", TRAEFIK, host, path, &count.to_string()])).await?;
        printed.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
    }

    /// Starts steady load, and returns once requests are flowing through Traefik.
    pub(super) async fn load(&self, host: &str) -> Result<SteadyLoad> {
        self.load_at(TRAEFIK, host).await
    }

    pub(super) async fn load_at(&self, address: &str, host: &str) -> Result<SteadyLoad> {
        let mut kubectl = self.run(&["load", address, host]);
        let mut process =
            kubectl.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let mut lines = BufReader::new(process.stdout.take().context("no output")?).lines();
        if lines.next_line().await?.as_deref() != Some(FLOWING) {
            anyhow::bail!("the load did not start: {:?}", process.wait_with_output().await?);
        }
        Ok(SteadyLoad { host: host.into(), process, lines })
    }
}

pub(super) struct SteadyLoad {
    host: String,
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl SteadyLoad {
    /// Fails unless every request was answered by the app.
    pub(super) async fn finish(mut self) -> Result<()> {
        drop(self.process.stdin.take());
        let output = soon("the load to end", self.process.wait_with_output()).await??;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let count: usize = self.lines.next_line().await?.context("the load gave no count")?.parse()?;
        println!("{}: {count} requests, all answered", self.host);
        Ok(())
    }
}

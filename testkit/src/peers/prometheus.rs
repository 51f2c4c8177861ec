//! A real Prometheus.

use std::{fs, net::SocketAddr};

use anyhow::Result;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::http::get;
use crate::{
    environment::unused_ip,
    process::{Command, Process},
    wait::until_equal,
};

pub struct Prometheus {
    pub address: SocketAddr,
    process: Process,
    _directory: TempDir,
}

impl Prometheus {
    pub fn start(targets: &[SocketAddr], path: &str) -> Result<Self> {
        Self::with_rules(targets, path, &json!({}))
    }

    pub fn with_rules(targets: &[SocketAddr], path: &str, rules: &Value) -> Result<Self> {
        let directory = TempDir::new()?;
        let address = SocketAddr::new(unused_ip(), 9090);
        let job = json!({"job_name": "rouse", "scrape_interval": "2s", "metrics_path": path, "static_configs": [{"targets": targets}]});
        let config = json!({"global": {"evaluation_interval": "1s"}, "scrape_configs": [job], "rule_files": ["rules"]});
        fs::write(directory.path().join("config"), config.to_string())?;
        fs::write(directory.path().join("rules"), rules.to_string())?;
        let mut command = Command::new("prometheus");
        command.args([
            "--config.file=config",
            "--storage.tsdb.path=data",
            &format!("--web.listen-address={address}"),
        ]);
        let process = Process::spawn(command.current_dir(&directory), directory.path().join("log"))?;
        Ok(Self { address, process, _directory: directory })
    }

    /// Waits until `query` has one result.
    pub async fn finds(&mut self, query: &str) -> Result<()> {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let address = self.address;
        let path = format!("/api/v1/query?query={encoded}");
        let results = async || {
            Ok(get(address, "prometheus", &path).await?.json()?["data"]["result"].as_array().map(Vec::len))
        };
        self.process.while_running(until_equal(query, Some(1), results)).await
    }
}

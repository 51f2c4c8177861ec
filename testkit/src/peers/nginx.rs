//! An nginx with a configuration of its own.

use std::{fs, net::SocketAddr, path::Path};

use anyhow::Result;
use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::{
    process::{Command, Process},
    wait::eventually,
};

pub struct Nginx {
    pub process: Process,
    directory: TempDir,
}

impl Nginx {
    /// Starts nginx with `http` in its `http` block, which must listen on `address`. `launch` is the command `nginx`,
    /// or a wrapper whose last argument is `nginx`.
    pub async fn start(launch: Command, address: SocketAddr, connections: usize, http: &str) -> Result<Self> {
        Self::with_workers(launch, 1, address, connections, http).await
    }

    /// Several workers are children of `process`, and outlive it if it is killed.
    pub async fn with_workers(
        mut launch: Command,
        workers: u8,
        address: SocketAddr,
        connections: usize,
        http: &str,
    ) -> Result<Self> {
        let directory = TempDir::new()?;
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let has_master = if workers > 1 { "on" } else { "off" };
        let config = format!(
            "daemon off; master_process {has_master}; worker_processes {workers}; user root root; pid nginx.pid; error_log stderr;
             events {{ worker_connections {connections}; }}
             http {{ access_log off; root .; {temporary} {http} }}"
        );
        fs::write(directory.path().join("nginx.conf"), config)?;
        launch.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(directory.path());
        let mut process = Process::spawn(&mut launch, directory.path().join("nginx.log"))?;
        process
            .while_running(eventually("nginx to listen", async || Ok(TcpStream::connect(address).await?)))
            .await?;
        Ok(Self { process, directory })
    }

    /// Returns the directory that nginx serves files from.
    pub fn root(&self) -> &Path {
        self.directory.path()
    }
}

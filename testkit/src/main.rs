//! Runs a command beside the test cluster, and provides the programs that its pods need.

use std::{ffi::OsString, path::PathBuf, process::ExitCode};

use clap::Parser;
use rouse_testkit::{
    cluster,
    peers::{app, pod_client, scaler},
};

#[derive(Parser)]
enum Command {
    /// Starts the test cluster in namespaces of its own, and runs a command in them
    WithCluster {
        /// Where to keep the cluster's logs
        #[arg(long)]
        logs: PathBuf,
        /// Leaves Rouse's CRDs for a chart to install
        #[arg(long)]
        without_crds: bool,
        #[arg(long, default_value = "RealOrStandIn")]
        keda: cluster::Keda,
        #[arg(required = true, last = true)]
        command: Vec<OsString>,
    },
    /// Runs a control plane for the real node
    ControlPlane {
        #[arg(long)]
        logs: PathBuf,
    },
    /// Gives a command a pod's mounts
    EnterPod {
        #[arg(long)]
        root: PathBuf,
        /// The only files to show, in place of the machine's
        #[arg(long)]
        image: Option<PathBuf>,
        #[arg(long, num_args = 2, value_names = ["SOURCE", "TARGET"])]
        mount: Vec<PathBuf>,
        #[arg(required = true, last = true)]
        command: Vec<OsString>,
    },
    /// Serves HTTP on port 8080
    App,
    /// Serves KEDA's external scaler protocol on port 8080
    Scaler,
    /// Sends requests at once, and prints each reply as a line of JSON
    Get { address: String, host: String, path: String, count: usize },
    /// Prints whether a connection can be made within five seconds
    Connect { address: String },
    /// Sends steady load until its input is closed, and fails if any request did
    Load { address: String, host: String },
    /// Does nothing until it is told to stop
    Idle,
    /// Takes 256 MiB of memory, and ends
    Allocate,
}

fn main() -> anyhow::Result<ExitCode> {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    match Command::parse() {
        Command::WithCluster { logs, without_crds, keda, command } => {
            cluster::isolate()?;
            runtime()?.block_on(cluster::run(&logs, !without_crds, keda, &command))
        }
        Command::EnterPod { root, image, mount, command } => {
            cluster::enter_pod(&root, image.as_deref(), mount.as_chunks().0, &command)
        }
        Command::ControlPlane { logs } => runtime()?.block_on(cluster::run_control_plane(&logs)),
        Command::Get { address, host, path, count } => {
            runtime()?.block_on(pod_client::get(&address, &host, &path, count)).map(|()| ExitCode::SUCCESS)
        }
        Command::Connect { address } => {
            runtime()?.block_on(pod_client::connect(&address)).map(|()| ExitCode::SUCCESS)
        }
        Command::Load { address, host } => {
            runtime()?.block_on(pod_client::load(&address, &host)).map(|()| ExitCode::SUCCESS)
        }
        Command::Idle => runtime()?.block_on(pod_client::idle()).map(|()| ExitCode::SUCCESS),
        Command::Allocate => {
            std::hint::black_box(vec![1u8; 256 << 20]);
            Ok(ExitCode::SUCCESS)
        }
        Command::Scaler => runtime()?.block_on(scaler::serve_as_pod()).map(|()| ExitCode::SUCCESS),
        Command::App => runtime()?.block_on(app::serve_as_pod()).map(|()| ExitCode::SUCCESS),
    }
}

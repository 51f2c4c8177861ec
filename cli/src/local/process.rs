//! Runs one replica: starts its process, probes it, restarts it if it dies, and stops it.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    process::{ExitStatus, Stdio},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use http_body_util::Empty;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use rouse_api::{ObjectKey, service::PodState};
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::{
    net::TcpStream,
    process::Child,
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{manifests::Program, tether};
use crate::output::say;

const PROBE_INTERVAL: Duration = Duration::from_millis(10);
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
/// The user gets a hint about `$PORT` if a process is not ready after this long.
const SLOW_START: Duration = Duration::from_secs(10);
/// A process gets this long between leaving the endpoints and SIGTERM, to answer requests already sent.
const STOP_DELAY: Duration = Duration::from_millis(500);
const MIN_RESTART_PAUSE: Duration = Duration::from_millis(250);
const MAX_RESTART_PAUSE: Duration = Duration::from_secs(10);

pub(super) struct ReplicaEvent {
    pub(super) workload: ObjectKey,
    pub(super) number: u64,
    pub(super) address: SocketAddr,
    /// This is `None` once the process has ended or is about to be stopped.
    pub(super) state: Option<PodState>,
}

pub(super) struct Replica {
    workload: ObjectKey,
    number: u64,
    program: Arc<Program>,
    events: mpsc::Sender<ReplicaEvent>,
    /// This replica wakes the workload, so the user is told when it is ready.
    announce: bool,
}

impl Replica {
    pub(super) fn new(
        workload: ObjectKey,
        program: Arc<Program>,
        events: mpsc::Sender<ReplicaEvent>,
        announce: bool,
    ) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { workload, number: NEXT.fetch_add(1, Relaxed), program, events, announce }
    }

    pub(super) async fn run(self, stop: CancellationToken) {
        let mut pause = MIN_RESTART_PAUSE;
        while !stop.is_cancelled() {
            let started = Instant::now();
            let ending = match self.run_once(&stop).await {
                Ok(None) => return,
                Ok(Some(status)) => format!("ended ({status})"),
                Err(error) => format!("cannot start ({error})"),
            };
            if started.elapsed() > MAX_RESTART_PAUSE {
                pause = MIN_RESTART_PAUSE;
            }
            eprintln!("rouse: {}: its process {ending}; trying again in {pause:?}", self.workload);
            stop.run_until_cancelled(sleep(pause)).await;
            pause = MAX_RESTART_PAUSE.min(pause * 2);
        }
    }

    /// Returns the process's exit status, or `None` if it ended because `stop` was cancelled.
    async fn run_once(&self, stop: &CancellationToken) -> io::Result<Option<ExitStatus>> {
        // The kernel picks a free port, and this listener closes at once so that the process can bind it.
        let address = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let mut process = self.spawn(address.port())?;
        let serve = async {
            self.report(address, Some(PodState::Starting)).await;
            let started = Instant::now();
            let address = self.wait_until_ready(address.port()).await;
            if self.announce {
                say(format_args!("{} is awake after {} ms", self.workload, started.elapsed().as_millis()));
            }
            self.report(address, Some(PodState::Ready)).await;
            std::future::pending().await
        };
        let status = tokio::select! {
            status = process.child.wait() => Some(status),
            () = stop.cancelled() => None,
            never = serve => never,
        };
        self.report(address, None).await;
        if status.is_none() {
            if !self.events.is_closed() {
                sleep(STOP_DELAY).await;
            }
            process.signal(Signal::TERM);
            if timeout(self.program.grace, process.wait_for_group()).await.is_err() {
                process.signal(Signal::KILL);
                process.child.wait().await?;
            }
        }
        status.transpose()
    }

    fn spawn(&self, port: u16) -> io::Result<Process> {
        let (words, variables) = self.program.instantiate(port);
        let mut command = tether::command(&words)?;
        if let Some(directory) = &self.program.directory {
            std::fs::metadata(directory)
                .map_err(|error| io::Error::other(format!("workingDir {directory}: {error}")))?;
            command.current_dir(directory);
        }
        let child = command.envs(variables).stdin(Stdio::null()).process_group(0).spawn()?;
        Ok(Process { group: child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)), child })
    }

    async fn wait_until_ready(&self, port: u16) -> SocketAddr {
        let mut hint_at = Some(Instant::now() + SLOW_START);
        loop {
            // A server that binds "localhost" may get either family.
            for ip in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
                let address = SocketAddr::new(ip, port);
                if timeout(PROBE_TIMEOUT, self.probe(address)).await == Ok(true) {
                    return address;
                }
            }
            if hint_at.take_if(|at| *at <= Instant::now()).is_some() {
                let workload = &self.workload;
                eprintln!("rouse: {workload} is not ready yet. Does it listen on $PORT, which is {port}?");
            }
            sleep(PROBE_INTERVAL).await;
        }
    }

    async fn probe(&self, address: SocketAddr) -> bool {
        let Some(path) = &self.program.probe_path else { return TcpStream::connect(address).await.is_ok() };
        let Ok(url) = format!("http://{address}/{}", path.trim_start_matches('/')).parse() else {
            return false;
        };
        let client = Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>();
        client.get(url).await.is_ok_and(|response| response.status().as_u16() < 400)
    }

    async fn report(&self, address: SocketAddr, state: Option<PodState>) {
        // Sending fails only once local mode is shutting down.
        let event = ReplicaEvent { workload: self.workload.clone(), number: self.number, address, state };
        let _ = self.events.send(event).await;
    }
}

/// A process and its process group. Dropping this value kills whatever is left of the group.
struct Process {
    child: Child,
    group: Option<Pid>,
}

impl Process {
    /// Waits for the whole group, since a shell dies of SIGTERM at once while its server may be cleaning up.
    async fn wait_for_group(&mut self) {
        let _ = self.child.wait().await;
        while self.group.is_some_and(|group| test_kill_process_group(group).is_ok()) {
            sleep(PROBE_INTERVAL).await;
        }
    }

    fn signal(&self, signal: Signal) {
        // Signalling fails only when the group has no members left.
        if let Some(group) = self.group {
            let _ = kill_process_group(group, signal);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

//! Runs one replica: starts its process, probes it, restarts it if it dies, and stops it.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    process::{ExitStatus, Stdio},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::future::join_all;
use rouse_api::{ObjectKey, service::PodState};
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::{
    process::Child,
    sync::mpsc,
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{manifests::Program, output, probe, tether};
use crate::output::say;

const EXIT_CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// The last output of a process that has ended gets this long to be printed.
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(1);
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
        let (mut process, copies) = self.spawn(address.port())?;
        let serve = async {
            self.report(address, Some(PodState::Starting)).await;
            let started = Instant::now();
            let address =
                probe::until_ready(&self.workload, address.port(), self.program.probe.as_ref()).await;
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
        drop(process);
        let _ = timeout(OUTPUT_TIMEOUT, join_all(copies)).await;
        status.transpose()
    }

    /// Returns the process, and the tasks that copy its output.
    fn spawn(&self, port: u16) -> io::Result<(Process, [JoinHandle<()>; 2])> {
        let (words, variables) = self.program.instantiate(port);
        let mut command = tether::command(&words)?;
        if let Some(directory) = &self.program.directory {
            std::fs::metadata(directory)
                .map_err(|error| io::Error::other(format!("workingDir {directory}: {error}")))?;
            command.current_dir(directory);
        }
        let (stdout, copy_stdout) = output::prefixed(&self.workload, io::stdout())?;
        let (stderr, copy_stderr) = output::prefixed(&self.workload, io::stderr())?;
        // Python holds its output back when that is not a terminal.
        command.env("PYTHONUNBUFFERED", "1").envs(variables);
        let child = command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).process_group(0).spawn()?;
        let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        Ok((Process { child, group }, [copy_stdout, copy_stderr]))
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
            sleep(EXIT_CHECK_INTERVAL).await;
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

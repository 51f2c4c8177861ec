//! The request threads. Each has a runtime of its own, so that a request is served on one core from
//! start to end. Work stealing costs more in wake-ups and shared caches than it gains.

use std::{
    cell::Cell,
    io,
    num::NonZeroUsize,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use rouse_platform::allocator;
use tokio::{
    net::TcpStream,
    runtime::{Builder, Handle},
};
use tokio_util::sync::{CancellationToken, DropGuard};

/// A worker runs this many tasks between two polls of its sockets. A larger batch of writes wakes a peer less
/// often.
const EVENT_INTERVAL: u32 = 255;
/// A worker waits only this long for its blocking tasks, because a DNS lookup cannot be cancelled.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

thread_local! {
    static CURRENT: Cell<usize> = const { Cell::new(0) };
}

pub(crate) fn current() -> usize {
    CURRENT.get()
}

#[derive(Clone)]
pub(crate) struct Workers(Arc<[Worker]>);

struct Worker {
    runtime: Handle,
    load: Load,
}

/// Each connection holds a clone of its worker's load, so the reference count is the number of connections.
pub(crate) type Load = Arc<()>;

pub(crate) struct Threads {
    stop: DropGuard,
    handles: Vec<JoinHandle<()>>,
}

impl Workers {
    /// Starts a worker for each CPU that the process may use, which follows a container's limit.
    pub(crate) fn start() -> io::Result<(Self, Threads)> {
        let mut workers = Vec::new();
        let stop = CancellationToken::new();
        let mut threads = Threads { stop: stop.clone().drop_guard(), handles: Vec::new() };
        for number in 0..thread::available_parallelism().map_or(1, NonZeroUsize::get) {
            let runtime =
                Builder::new_current_thread().enable_all().event_interval(EVENT_INTERVAL).build()?;
            workers.push(Worker { runtime: runtime.handle().clone(), load: Arc::default() });
            let stop = stop.clone();
            threads.handles.push(thread::Builder::new().name("rouse-proxy".into()).spawn(move || {
                CURRENT.set(number);
                runtime.spawn(allocator::release_periodically());
                runtime.block_on(stop.cancelled());
                runtime.shutdown_timeout(STOP_TIMEOUT);
            })?);
        }
        Ok((Self(workers.into()), threads))
    }

    pub(crate) fn first(&self) -> &Handle {
        &self.0[0].runtime
    }

    /// Has the worker with the fewest connections serve this one.
    pub(crate) fn assign<F>(&self, stream: std::net::TcpStream, serve: impl FnOnce(TcpStream, Load) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let by_load = self.0.iter().min_by_key(|worker| Arc::strong_count(&worker.load));
        let Some(Worker { runtime, load }) = by_load else { return };
        // A socket stays with the runtime that registered it.
        let _entered = runtime.enter();
        match TcpStream::from_std(stream) {
            Ok(stream) => drop(runtime.spawn(serve(stream, load.clone()))),
            Err(error) => tracing::warn!(%error, "cannot hand a connection to a worker"),
        }
    }
}

impl Threads {
    /// Stops the workers, which drops their tasks and releases the counts that those hold.
    pub(crate) async fn finish(self) {
        drop(self.stop);
        let join = || self.handles.into_iter().for_each(|thread| drop(thread.join()));
        let _ = tokio::task::spawn_blocking(join).await;
    }
}

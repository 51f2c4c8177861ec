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

use tokio::{
    net::TcpStream,
    runtime::{Builder, Handle},
};
use tokio_util::sync::CancellationToken;

/// A worker runs this many tasks between two polls of its sockets. A larger batch of writes wakes a peer less
/// often.
const EVENT_INTERVAL: u32 = 255;
/// A worker waits only this long for its blocking tasks, because a DNS lookup cannot be cancelled.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

thread_local! {
    static CURRENT: Cell<usize> = const { Cell::new(0) };
}

/// Returns the number of the worker that is calling.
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
    stop: CancellationToken,
    threads: Vec<JoinHandle<()>>,
}

impl Workers {
    /// Starts a worker for each CPU that the process may use, which follows a container's limit.
    pub(crate) fn start() -> io::Result<(Self, Threads)> {
        let mut workers = Vec::new();
        let mut threads = Threads { stop: CancellationToken::new(), threads: Vec::new() };
        for number in 0..thread::available_parallelism().map_or(1, NonZeroUsize::get) {
            let runtime =
                Builder::new_current_thread().enable_all().event_interval(EVENT_INTERVAL).build()?;
            workers.push(Worker { runtime: runtime.handle().clone(), load: Arc::default() });
            let stop = threads.stop.clone();
            threads.threads.push(thread::Builder::new().name("rouse-proxy".into()).spawn(move || {
                CURRENT.set(number);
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
    pub(crate) fn assign<F>(&self, stream: TcpStream, serve: impl FnOnce(TcpStream, Load) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let number =
            (0..self.0.len()).min_by_key(|&number| Arc::strong_count(&self.0[number].load)).unwrap_or(0);
        let runtime = &self.0[number].runtime;
        let load = self.0[number].load.clone();
        // A socket stays with the runtime that registered it.
        let _entered = runtime.enter();
        match if number == current() { Ok(stream) } else { stream.into_std().and_then(TcpStream::from_std) } {
            Ok(stream) => drop(runtime.spawn(serve(stream, load))),
            Err(error) => tracing::warn!(%error, "cannot hand a connection to a worker"),
        }
    }
}

impl Threads {
    /// Stops the workers, which drops their tasks and releases the counts that those hold.
    pub(crate) async fn finish(mut self) {
        self.stop.cancel();
        let threads = std::mem::take(&mut self.threads);
        let _ =
            tokio::task::spawn_blocking(move || threads.into_iter().for_each(|thread| drop(thread.join())))
                .await;
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

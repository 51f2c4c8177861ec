//! Writes log lines from a thread of their own, so that a slow reader cannot stall requests.

use std::{
    io::{self, Write},
    sync::mpsc::{Receiver, SyncSender, sync_channel},
    thread,
    time::Duration,
};

use http::StatusCode;
use rouse_api::ObjectKey;
use tokio::sync::oneshot;

use super::metrics::DROPPED_LOG_LINES;

const CAPACITY: usize = 4_096;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) enum Line {
    Access(String),
    Failure {
        what: &'static str,
        route: ObjectKey,
        status: Option<StatusCode>,
        cause: String,
        suppressed: usize,
    },
}

pub(crate) struct LogQueue {
    lines: SyncSender<Box<Line>>,
    dropped: metrics::Counter,
}

impl LogQueue {
    /// The future waits for the last lines to be written, once the queue has been dropped.
    pub(crate) fn start() -> io::Result<(Self, impl Future<Output = ()>)> {
        let (lines, receiver) = sync_channel(CAPACITY);
        let (done, finished) = oneshot::channel::<()>();
        thread::Builder::new().name("rouse-log".into()).spawn(move || {
            write(&receiver);
            drop(done);
        })?;
        let flushed = async { drop(tokio::time::timeout(FLUSH_TIMEOUT, finished).await) };
        Ok((Self { lines, dropped: DROPPED_LOG_LINES.counter(&[]) }, flushed))
    }

    pub(super) fn push(&self, line: Line) {
        if self.lines.try_send(Box::new(line)).is_err() {
            self.dropped.increment(1);
        }
    }
}

fn write(lines: &Receiver<Box<Line>>) {
    let mut access = String::new();
    while let Ok(first) = lines.recv() {
        for line in [first].into_iter().chain(lines.try_iter().take(CAPACITY)) {
            match *line {
                Line::Access(line) => access += &line,
                Line::Failure { what, route, status, cause, suppressed } => {
                    let suppressed = (suppressed > 0).then_some(suppressed);
                    tracing::error!(%route, status = status.map(|it| it.as_u16()), cause, suppressed, "{what}");
                }
            }
        }
        // With standard output closed there is nowhere to complain to.
        let _ = io::stdout().write_all(std::mem::take(&mut access).as_bytes());
    }
}

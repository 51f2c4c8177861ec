//! Passes a process's output on, with the app's name before each line.

use std::io::{self, BufRead, BufReader, PipeWriter, Read, Write};

use rouse_api::ObjectKey;
use tokio::task::{JoinHandle, spawn_blocking};

/// A longer line is printed in pieces, so that output without line breaks cannot fill the memory.
const MAX_LINE_BYTES: u64 = 64 * 1024;

/// Returns the pipe to give to the process, and the task that ends once every copy of that has been closed.
pub(super) fn prefixed(
    app: &ObjectKey,
    mut to: impl Write + Send + 'static,
) -> io::Result<(PipeWriter, JoinHandle<()>)> {
    let name = if *app.namespace == *"default" { app.name.to_string() } else { app.to_string() };
    let (reader, writer) = io::pipe()?;
    let copy = spawn_blocking(move || {
        let mut reader = BufReader::new(reader);
        loop {
            let mut line = format!("{name} | ").into_bytes();
            if !matches!(reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line), Ok(1..)) {
                return;
            }
            if !line.ends_with(b"\n") {
                line.push(b'\n');
            }
            // Reading goes on if our own output is closed, or the process would block.
            let _ = to.write_all(&line);
        }
    });
    Ok((writer, copy))
}

//! Finds and reads manifests, and notices when they change.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::time::{Instant, sleep_until};

pub(crate) const EXAMPLE: &str = include_str!("../../../examples/hello.yaml");
const POLL_INTERVAL: Duration = Duration::from_millis(150);
const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Source {
    pub(crate) name: String,
    /// The file's text, or why it could not be read.
    pub(crate) text: Result<String, String>,
}

pub(crate) struct Files {
    paths: Vec<PathBuf>,
    pub(crate) sources: Vec<Source>,
    last_polled: Vec<Source>,
    next_poll: Instant,
}

impl Files {
    /// With no paths, the only source is the built-in example. The path `-` is standard input.
    pub(crate) fn read(mut paths: Vec<PathBuf>) -> Self {
        for path in paths.iter_mut().filter(|path| path.as_os_str() == "-") {
            *path = "/dev/stdin".into();
        }
        Self { sources: scan(&paths, &[]), paths, last_polled: Vec::new(), next_poll: Instant::now() }
    }

    /// Waits for a change that two polls agree on, so that no file is read half-saved. It is safe to cancel.
    pub(crate) async fn changed(&mut self) {
        loop {
            sleep_until(self.next_poll).await;
            self.next_poll = Instant::now() + POLL_INTERVAL;
            let current = scan(&self.paths, &self.sources);
            if current == self.last_polled && current != self.sources {
                self.sources = current;
                return;
            }
            self.last_polled = current;
        }
    }
}

fn scan(paths: &[PathBuf], earlier: &[Source]) -> Vec<Source> {
    if paths.is_empty() {
        return vec![Source { name: "the built-in example".into(), text: Ok(EXAMPLE.into()) }];
    }
    let source = |path: &Path, text: io::Result<String>| Source {
        name: path.display().to_string(),
        text: text.map_err(|error| error.to_string()),
    };
    let mut sources = Vec::new();
    for path in paths {
        // A pipe, as in `-f <(helm template ...)`, can be read only once.
        let is_pipe = path.exists() && !path.is_file() && !path.is_dir();
        match earlier.iter().find(|source| is_pipe && Path::new(&source.name) == path) {
            Some(piped) => sources.push(piped.clone()),
            None if path.is_dir() => match list(path) {
                Ok(files) => sources.extend(files.iter().map(|file| source(file, read(file)))),
                Err(error) => sources.push(source(path, Err(error))),
            },
            None => sources.push(source(path, read(path))),
        }
    }
    sources
}

/// Returns the manifests directly in a directory, as `kubectl apply -f` would choose them.
fn list(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let is_manifest = [".yaml", ".yml", ".json"].iter().any(|end| name.ends_with(end));
        if is_manifest && !name.starts_with('.') && path.is_file() {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)));
    }
    // A byte order mark switches this decoder to UTF-16, which PowerShell's `>` writes.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    // UTF-16 without that mark is valid UTF-8 that is full of zeros.
    if is_malformed || text.contains('\0') {
        return Err(io::Error::other("not UTF-8, nor UTF-16 with a byte order mark; save it as UTF-8"));
    }
    Ok(text.into_owned())
}

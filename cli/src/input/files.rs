//! Finds and reads manifests, and notices when they change.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::time::{Instant, sleep_until};

const POLL_INTERVAL: Duration = Duration::from_millis(150);
const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Source {
    pub(crate) name: String,
    /// The text, or why there is none.
    pub(crate) text: Result<String, String>,
}

pub(crate) struct Files {
    paths: Vec<PathBuf>,
    /// What the caller has, and what the last poll saw.
    delivered: Vec<Source>,
    seen: Vec<Source>,
    next_poll: Instant,
}

impl Files {
    /// Without paths, the built-in example.
    pub(crate) fn new(mut paths: Vec<PathBuf>) -> Self {
        paths.iter_mut().filter(|path| path.as_os_str() == "-").for_each(|path| *path = "/dev/stdin".into());
        Self { paths, delivered: Vec::new(), seen: Vec::new(), next_poll: Instant::now() }
    }

    pub(crate) fn read(&mut self) -> Vec<Source> {
        self.delivered = self.scan();
        self.delivered.clone()
    }

    /// Cancel-safe. Waits for two polls to agree, so that a file is not taken half-saved.
    pub(crate) async fn changed(&mut self) -> Vec<Source> {
        loop {
            sleep_until(self.next_poll).await;
            self.next_poll = Instant::now() + POLL_INTERVAL;
            let current = self.scan();
            let settled = std::mem::replace(&mut self.seen, current) == self.seen;
            if settled && self.seen != self.delivered {
                self.delivered = self.seen.clone();
                return self.seen.clone();
            }
        }
    }

    fn scan(&self) -> Vec<Source> {
        if self.paths.is_empty() {
            return vec![Source { name: "the built-in example".into(), text: Ok(super::EXAMPLE.into()) }];
        }
        let source = |path: &Path, text: io::Result<String>| Source {
            name: path.display().to_string(),
            text: text.map_err(|error| error.to_string()),
        };
        let mut sources = Vec::new();
        for path in &self.paths {
            // A pipe, as in `-f <(helm template ...)`, can be read only once.
            let is_pipe = path.exists() && !path.is_file() && !path.is_dir();
            let earlier = self.delivered.iter().find(|source| is_pipe && Path::new(&source.name) == path);
            match (earlier, path.is_dir().then(|| list(path))) {
                (Some(earlier), _) => sources.push(earlier.clone()),
                (_, Some(Ok(files))) => sources.extend(files.iter().map(|file| source(file, read(file)))),
                (_, Some(Err(error))) => sources.push(source(path, Err(error))),
                (_, None) => sources.push(source(path, read(path))),
            }
        }
        sources
    }
}

/// The manifests directly in a directory, as `kubectl apply -f` takes them.
fn list(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files =
        fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        !name.starts_with('.')
            && [".yaml", ".yml", ".json"].iter().any(|end| name.ends_with(end))
            && path.is_file()
    });
    files.sort();
    Ok(files)
}

fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)));
    }
    // PowerShell's `>` writes UTF-16.
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    // UTF-16 without its mark passes for UTF-8 that is full of zeros.
    text.filter(|text| !text.contains('\0'))
        .ok_or_else(|| io::Error::other("not UTF-8, nor UTF-16 with a byte order mark; save it as UTF-8"))
}

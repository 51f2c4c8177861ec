//! Reads certificates from disk, and again when they change.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use arc_swap::ArcSwap;
use rustls::{
    RootCertStore,
    crypto::aws_lc_rs,
    pki_types::{
        CertificateDer, PrivateKeyDer,
        pem::{self, PemObject},
    },
    server::{VerifierBuilderError, WebPkiClientVerifier, danger::ClientCertVerifier},
    sign::CertifiedKey,
};
use tokio_util::task::AbortOnDropHandle;

/// Polling sees the symlink swap of a Secret volume, which file notifications easily miss.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// Directories are searched to this depth, which also ends a loop of symbolic links.
const MAX_DEPTH: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {0}")]
    Read(PathBuf, #[source] io::Error),
    #[error("{0} is not the PEM that is expected there")]
    Pem(PathBuf, #[source] pem::Error),
    #[error("the key in {key} does not go with the certificate in {certificate}")]
    Pair { certificate: PathBuf, key: PathBuf, source: rustls::Error },
    #[error("the TLS settings cannot be used together")]
    Settings(#[from] rustls::Error),
    #[error("ca.crt holds no certificate authority")]
    NoAuthority(#[from] VerifierBuilderError),
}

/// Where certificates are kept.
#[derive(Clone, Debug, Default)]
pub struct Files {
    /// A certificate and its key.
    pub default_pair: Option<(PathBuf, PathBuf)>,
    /// Directories of further pairs: `x.crt` with `x.key`, or `x.pem` with `x-key.pem`.
    pub pair_directories: Vec<PathBuf>,
    /// Directories of certificate authorities.
    pub authority_directories: Vec<PathBuf>,
    pub authority_files: Vec<PathBuf>,
}

pub struct Material {
    /// The default pair comes first.
    pub pairs: Vec<Arc<CertifiedKey>>,
    pub authorities: Vec<CertificateDer<'static>>,
}

impl Material {
    /// Parses a certificate with its key, and authorities. Each PEM text comes with a name to use in errors.
    pub fn from_pem(
        pair: Option<[(&str, Vec<u8>); 2]>,
        authorities: Option<(&str, Vec<u8>)>,
    ) -> Result<Self, Error> {
        let file = |(name, bytes): (&str, Vec<u8>)| File { path: name.into(), bytes };
        let pairs = pair.map(|pair| pair.map(file).into()).into_iter().collect();
        let contents = Contents { pairs, authorities: authorities.map(file).into_iter().collect() };
        let material = contents.parse()?;
        match contents.authorities.first() {
            Some(file) if material.authorities.is_empty() => Err(file.invalid(pem::Error::NoItemsFound)),
            _ => Ok(material),
        }
    }

    pub fn roots(&self) -> RootCertStore {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.authorities.iter().cloned());
        roots
    }

    pub fn client_verifier(&self) -> Result<Arc<dyn ClientCertVerifier>, VerifierBuilderError> {
        let provider = aws_lc_rs::default_provider();
        WebPkiClientVerifier::builder_with_provider(self.roots().into(), provider.into()).build()
    }
}

#[derive(PartialEq, Eq)]
struct File {
    path: PathBuf,
    bytes: Vec<u8>,
}

#[derive(Default, PartialEq, Eq)]
struct Contents {
    pairs: Vec<(File, File)>,
    authorities: Vec<File>,
}

impl Files {
    /// Names the `tls.crt` and the `tls.key` of a Secret that is mounted at `directory`.
    pub(super) fn of_secret(directory: &Path) -> Self {
        Self { default_pair: Some((directory.join("tls.crt"), directory.join("tls.key"))), ..Self::default() }
    }

    pub fn load(self) -> Result<(Material, Watcher), Error> {
        let contents = self.read()?;
        Ok((contents.parse()?, Watcher { files: Arc::new(self), contents }))
    }

    fn read(&self) -> Result<Contents, Error> {
        let mut contents = Contents::default();
        let stored = list(&self.pair_directories, MAX_DEPTH)?;
        let pairs = stored.iter().filter_map(|certificate| {
            let name = certificate.to_str()?;
            let crt_key = name.strip_suffix(".crt").map(|stem| format!("{stem}.key"));
            let key = crt_key.or_else(|| name.strip_suffix(".pem").map(|stem| format!("{stem}-key.pem")))?;
            // A Secret's `ca.crt` has no key.
            stored.contains(&PathBuf::from(&key)).then(|| (certificate.clone(), key.into()))
        });
        for (certificate, key) in self.default_pair.clone().into_iter().chain(pairs) {
            contents.pairs.push((File::read(certificate)?, File::read(key)?));
        }
        let authorities = list(&self.authority_directories, MAX_DEPTH)?;
        for path in authorities.into_iter().chain(self.authority_files.clone()) {
            contents.authorities.push(File::read(path)?);
        }
        Ok(contents)
    }
}

/// Returns the files below `directories`, without the hidden copies that a volume mount keeps.
fn list(directories: &[PathBuf], depth: usize) -> Result<Vec<PathBuf>, Error> {
    let hidden = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let mut found = Vec::new();
    for directory in directories {
        let entries =
            fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let entries: Vec<PathBuf> = entries.map_err(|error| Error::Read(directory.clone(), error))?;
        let (below, files): (Vec<_>, _) =
            entries.into_iter().filter(|path| !hidden(path)).partition(|path| path.is_dir());
        found.extend(files);
        if depth > 0 {
            found.extend(list(&below, depth - 1)?);
        }
    }
    found.sort();
    Ok(found)
}

impl File {
    fn read(path: PathBuf) -> Result<Self, Error> {
        let bytes = fs::read(&path).map_err(|error| Error::Read(path.clone(), error))?;
        Ok(Self { path, bytes })
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, Error> {
        CertificateDer::pem_slice_iter(&self.bytes)
            .collect::<Result<_, _>>()
            .map_err(|error| self.invalid(error))
    }

    fn invalid(&self, error: pem::Error) -> Error {
        Error::Pem(self.path.clone(), error)
    }
}

impl Contents {
    fn parse(&self) -> Result<Material, Error> {
        let provider = aws_lc_rs::default_provider();
        let mut material = Material { pairs: Vec::new(), authorities: Vec::new() };
        for (certificate, key) in &self.pairs {
            let chain = certificate.certificates()?;
            if chain.is_empty() {
                return Err(certificate.invalid(pem::Error::NoItemsFound));
            }
            let secret = PrivateKeyDer::from_pem_slice(&key.bytes).map_err(|error| key.invalid(error))?;
            let pair = CertifiedKey::from_der(chain, secret, &provider).map_err(|source| Error::Pair {
                certificate: certificate.path.clone(),
                key: key.path.clone(),
                source,
            })?;
            material.pairs.push(Arc::new(pair));
        }
        for file in &self.authorities {
            material.authorities.extend(file.certificates()?);
        }
        Ok(material)
    }
}

pub struct Watcher {
    files: Arc<Files>,
    contents: Contents,
}

impl Watcher {
    /// Waits until the files have changed and are valid. An invalid change is logged and otherwise ignored.
    pub async fn changed(&mut self) -> Material {
        let mut reported = String::new();
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let files = self.files.clone();
            let Ok(read) = tokio::task::spawn_blocking(move || files.read()).await else { continue };
            if read.as_ref().is_ok_and(|contents| *contents == self.contents) {
                continue;
            }
            let error = match read.and_then(|contents| Ok((contents.parse()?, contents))) {
                Ok((material, contents)) => {
                    self.contents = contents;
                    tracing::info!("reloaded certificates");
                    return material;
                }
                Err(error) => error,
            };
            let cause = crate::describe(&error);
            if cause != reported {
                tracing::warn!(cause, "cannot reload certificates; keeping the ones in use");
                reported = cause;
            }
        }
    }
}

/// A value that is built from certificate files, and built again whenever they change.
#[derive(Debug)]
pub struct Reloading<T> {
    value: Arc<ArcSwap<T>>,
    _task: AbortOnDropHandle<()>,
}

impl<T: Send + Sync + 'static> Reloading<T> {
    pub fn start(files: Files, build: fn(Material) -> Result<T, Error>) -> Result<Self, Error> {
        let (material, mut watcher) = files.load()?;
        let value = Arc::new(ArcSwap::from_pointee(build(material)?));
        let shared = value.clone();
        let task = tokio::spawn(async move {
            loop {
                match build(watcher.changed().await).map_err(|error| crate::describe(&error)) {
                    Ok(built) => shared.store(Arc::new(built)),
                    Err(cause) => tracing::warn!(cause, "keeping the old certificates"),
                }
            }
        });
        Ok(Self { value, _task: AbortOnDropHandle::new(task) })
    }

    pub fn current(&self) -> Arc<T> {
        self.value.load_full()
    }
}

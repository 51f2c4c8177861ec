//! The flags and the exit code of `rouse explain`.

use std::{path::PathBuf, process::ExitCode};

use http::{HeaderName, HeaderValue, Method, Uri};

use crate::{
    cluster,
    input::{self, Files, Manifest, Problems},
    inspect::explain::Request,
    output::Format,
};

#[derive(clap::Args)]
#[command(after_help = "Sends no request. Exits with 1 if no route matches, or if a link is broken.

Examples:
  rouse explain https://shop.example.com/cart
  rouse explain postgres -n preview-42
  rouse explain shop.example.com/api -H 'X-Canary: 1' -f manifests/")]
pub(super) struct Arguments {
    /// Only its host and path matter. An attached Service is NAME, svc/NAME or NAME.NAMESPACE
    #[arg(value_parser = url)]
    url: Uri,
    /// One of the request's headers, as for curl
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE", value_parser = header)]
    headers: Vec<(HeaderName, HeaderValue)>,
    /// The request's method, as for curl
    #[arg(short = 'X', long = "request", default_value = "GET")]
    method: Method,
    /// The model that the request's body names
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Reads a manifest, a directory of them or standard input (-), and not the cluster
    #[arg(short = 'f', long = "filename", value_name = "FILE_OR_DIR")]
    paths: Vec<PathBuf>,
    /// Searches only this one. With files, it is for objects that name none
    #[arg(short, long, value_parser = cluster::namespace)]
    namespace: Option<String>,
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    cluster: cluster::Flags,
}

fn url(text: &str) -> Result<Uri, String> {
    let text = super::without_service_prefix(text);
    let has_scheme = text.split_once("://").is_some_and(|(scheme, _)| !scheme.contains('/'));
    let url = if has_scheme { text.parse::<Uri>() } else { format!("http://{text}").parse() };
    url.map_err(|error| format!("{error}; write it like shop.example.com/cart"))
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue), String> {
    let parsed =
        text.split_once(':').and_then(|(name, value)| Some((name.parse().ok()?, value.trim().parse().ok()?)));
    parsed.ok_or("write it like 'Name: value'".into())
}

pub(super) async fn run(
    Arguments { url, headers, method, model, paths, namespace, output, cluster }: Arguments,
) -> anyhow::Result<ExitCode> {
    let request = Request { url, headers: headers.into_iter().collect(), model, method };
    let explanation = if paths.is_empty() {
        request.in_cluster(&cluster.connect().await?, namespace.as_deref()).await?
    } else {
        let sources = Files::read(paths).sources;
        let mut problems = Vec::new();
        let namespace = namespace.as_deref().unwrap_or("default");
        let manifests = input::read(&sources, namespace, &mut problems);
        // A rule with a misspelt `hosts` would otherwise be taken for a catch-all.
        problems.extend(manifests.iter().flat_map(Manifest::misspellings));
        problems.extend(manifests.iter().filter_map(Manifest::missing_name));
        anyhow::ensure!(problems.is_empty(), Problems(problems));
        anyhow::ensure!(!manifests.is_empty(), "the files hold no object");
        request.in_files(&manifests, namespace)
    };
    output.print(&explanation)?;
    Ok(ExitCode::from(u8::from(!explanation.is_sound())))
}

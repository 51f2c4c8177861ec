//! The flags and the exit code of `rouse detach`, and of the chart's hook that runs before an uninstall.

use std::process::ExitCode;

use crate::{cluster, detach};

#[derive(clap::Args)]
#[command(
    after_help = "Removes the label too, or exempts the Service, so that it is not attached again. It needs no part of Rouse to be running.

Examples:
  rouse detach -n preview-42
  rouse detach -n shop postgres
  rouse detach -A"
)]
pub(super) struct Arguments {
    /// Without it, every attached Service of the namespace
    #[arg(value_parser = service, conflicts_with = "all_namespaces")]
    service: Option<String>,
    /// Without it, the context's
    #[arg(short, long, value_parser = cluster::namespace)]
    namespace: Option<String>,
    /// Every namespace, whatever --namespace says
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    #[command(flatten)]
    cluster: cluster::Flags,
}

fn service(text: &str) -> Result<String, String> {
    let name = super::without_service_prefix(text);
    cluster::namespace(name).map_err(|_| "it is not a Service's name".into())
}

pub(super) async fn run(
    Arguments { service, namespace, all_namespaces, cluster }: Arguments,
) -> anyhow::Result<ExitCode> {
    let cluster = cluster.connect().await?;
    let namespace = namespace.as_deref().unwrap_or(cluster.client.default_namespace());
    let namespace = Some(namespace).filter(|_| !all_namespaces);
    Ok(ExitCode::from(u8::from(!detach::for_good(&cluster, namespace, service.as_deref()).await?)))
}

#[derive(clap::Args)]
pub(super) struct Uninstall {
    /// The operator's Deployment, in --rouse-namespace or the context's namespace
    #[arg(value_parser = cluster::namespace)]
    operator: String,
    /// The namespaces that it serves, if not all
    #[arg(long, value_delimiter = ',', value_parser = cluster::namespace)]
    namespaces: Vec<String>,
    /// It attaches Services
    #[arg(long)]
    attaches: bool,
    #[command(flatten)]
    cluster: cluster::Flags,
}

pub(super) async fn before_uninstall(
    Uninstall { operator, namespaces, attaches, cluster }: Uninstall,
) -> anyhow::Result<ExitCode> {
    let cluster = cluster.connect().await?;
    let namespaces =
        if namespaces.is_empty() { vec![None] } else { namespaces.iter().map(|it| Some(&**it)).collect() };
    Ok(ExitCode::from(u8::from(!detach::uninstall::run(&cluster, &operator, &namespaces, attaches).await?)))
}

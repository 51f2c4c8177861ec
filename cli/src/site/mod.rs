//! The place whose routes `rouse status`, `wake` and `sleep` are about: a cluster, or a running `rouse run`.

mod local;
mod watched;

use std::{collections::HashSet, net::SocketAddr, time::Duration};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Service;
use kube::{
    ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
pub(crate) use local::DEFAULT_PAGE_ADDRESS;
use local::Local;
use rouse_api::{
    ObjectKey,
    attach::CHILD_LABEL,
    route::{AWAKE_UNTIL, RouteKind, SLEEP_AT},
};
use rouse_diagnosis::overview::RouteState;
use rouse_platform::{cluster::api, describe, net::ListenAddress, settings::Value};
use serde_json::json;
use watched::Watched;

use crate::cluster::{self, Cluster, NoKubeconfig, with_timeout};

#[derive(clap::Args)]
#[group(id = "site")]
pub(crate) struct Flags {
    /// Without it, the context's
    #[arg(short, long, value_parser = cluster::namespace)]
    namespace: Option<String>,
    /// Every namespace, whatever --namespace says
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Asks the `rouse run` whose live page is here. Without a kubeconfig, that is the default
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, require_equals = true, default_missing_value = DEFAULT_PAGE_ADDRESS, value_parser = page_address)]
    local: Option<SocketAddr>,
    #[command(flatten)]
    cluster: cluster::Flags,
}

fn page_address(text: &str) -> Result<SocketAddr, String> {
    let ListenAddress { ip, port } =
        ListenAddress::parse(text.trim_start_matches("http://").trim_end_matches('/'))?;
    Ok(SocketAddr::new(ip.unwrap_or(std::net::Ipv4Addr::LOCALHOST.into()), port))
}

pub(crate) struct Site {
    /// This is `None` for every namespace.
    pub(crate) namespace: Option<String>,
    source: Source,
}

enum Source {
    Cluster(Box<Cluster>, Box<Watched>),
    Local(Box<Local>),
}

/// The values of a route's two annotations. `None` removes one.
#[derive(Clone, Copy)]
pub(crate) struct Annotations {
    pub(crate) awake_until: Option<Timestamp>,
    pub(crate) sleep_at: Option<Timestamp>,
}

impl Flags {
    pub(crate) async fn open(self) -> Result<Site> {
        let Self { namespace, all_namespaces, local, cluster } = self;
        let in_local_mode = |address| Site {
            namespace: namespace.clone().filter(|_| !all_namespaces),
            source: Source::Local(Box::new(Local::new(address))),
        };
        if let Some(address) = local {
            return Ok(in_local_mode(address));
        }
        let cluster = match cluster.connect().await {
            Err(error) if error.is::<NoKubeconfig>() => {
                let site = in_local_mode(DEFAULT_PAGE_ADDRESS.parse()?);
                return if site.states().await.is_ok() { Ok(site) } else { Err(error) };
            }
            cluster => cluster?,
        };
        let namespace = namespace.unwrap_or_else(|| cluster.client.default_namespace().into());
        let namespace = Some(namespace).filter(|_| !all_namespaces);
        let watched = Watched::load(&cluster, namespace.as_deref()).await?;
        Ok(Site { namespace, source: Source::Cluster(Box::new(cluster), Box::new(watched)) })
    }
}

impl Site {
    /// Returns the routes in order of namespace and name. Their traffic may be missing.
    pub(crate) async fn states(&self) -> Result<Vec<RouteState>> {
        match &self.source {
            Source::Cluster(_, watched) => Ok(watched.states(&Default::default())),
            Source::Local(local) => local.states(self.namespace.as_deref()).await,
        }
    }

    /// Returns the routes with their traffic, or else with the reason why that is missing.
    pub(crate) async fn states_with_traffic(&self) -> Result<(Vec<RouteState>, Option<String>)> {
        match &self.source {
            Source::Cluster(cluster, watched) if !watched.is_empty() => {
                let traffic = cluster.traffic(self.namespace.as_deref()).await;
                let warning = traffic.as_ref().err().map(|error| describe(&**error));
                Ok((watched.states(&traffic.unwrap_or_default()), warning))
            }
            _ => Ok((self.states().await?, None)),
        }
    }

    /// Takes in changes for this long.
    pub(crate) async fn follow_for(&mut self, time: Duration) {
        match &mut self.source {
            Source::Cluster(_, watched) => {
                _ = tokio::time::timeout(time, watched.follow_until(|_| false)).await
            }
            Source::Local(_) => tokio::time::sleep(time).await,
        }
    }

    /// Keeps the routes that have these labels, or that attach a Service which has them.
    pub(crate) async fn select(&self, routes: &mut Vec<RouteState>, selector: &str) -> Result<()> {
        let Source::Cluster(cluster, _) = &self.source else {
            bail!("local mode knows no labels; give names, or --all")
        };
        let namespace = self.namespace.as_deref();
        let labelled = || ListParams::default().labels(selector);
        let mut selected = HashSet::new();
        for kind in RouteKind::ALL {
            let found = cluster.list(&kind.resource(), namespace, labelled()).await?;
            // The route that a label makes has none of its Service's labels, so `tier!=db` would always take it.
            let own = found.iter().filter(|route| !route.labels().contains_key(CHILD_LABEL));
            selected.extend(own.map(|route| ObjectKey::of(&route.metadata)));
        }
        let services = cluster.list_typed::<Service>(namespace, labelled()).await?;
        let services =
            HashSet::<_>::from_iter(services.iter().map(|service| ObjectKey::of(&service.metadata)));
        routes.retain(|route| {
            let key = route.key();
            selected.contains(&key)
                || route.attaches.as_ref().is_some_and(|name| services.contains(&key.sibling(name)))
        });
        Ok(())
    }

    pub(crate) async fn annotate(&self, route: &RouteState, annotations: Annotations) -> Result<()> {
        match &self.source {
            Source::Local(local) => local.annotate(&route.key(), annotations).await,
            Source::Cluster(cluster, _) => {
                let kind = RouteKind::ALL.into_iter().find(|kind| kind.to_string() == route.kind);
                let routes =
                    api(&cluster.client, &kind.context("its kind is unknown")?.resource(), &route.namespace);
                let annotations =
                    json!({AWAKE_UNTIL: annotations.awake_until, SLEEP_AT: annotations.sleep_at});
                let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
                with_timeout(routes.patch(&route.name, &PatchParams::default(), &patch)).await.map(drop)
            }
        }
    }
}

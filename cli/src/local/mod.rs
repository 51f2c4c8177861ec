//! Local mode: the real interceptor and scaler, with files in the API server's place and processes
//! in the place of pods.

mod autoscaler;
pub(crate) mod example;
mod manifests;
mod process;
mod publisher;
pub(crate) mod tether;
mod workload;

use std::{
    collections::HashMap,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use anyhow::{Context, ensure};
use manifests::Manifests;
use publisher::Publisher;
use rouse_interceptor::Listeners;
use rouse_platform::{
    net::{ListenAddress, Listener},
    settings::Settings,
    source::Feed,
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tonic::transport::Endpoint;
use workload::Workloads;

use crate::{
    input::{Files, Source},
    output::say,
};

/// This many reports from processes may wait for the main loop.
const EVENT_BACKLOG: usize = 64;

pub(crate) async fn run(
    paths: Vec<PathBuf>,
    listen: ListenAddress,
    page: ListenAddress,
    environment: HashMap<String, String>,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let mut files = Files::read(paths);
    let manifests = load(&files.sources)?;
    let loopback = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let proxy = Listener::bind("requests", listen).context("choose another address with --listen")?;
    let admin = Listener::bind("the admin port", loopback)?;
    let grpc = Listener::bind("the scaler", loopback)?;
    let flags = component_flags(proxy.address(), admin.address());
    let interceptor_config = Settings::new(flags.clone(), environment.clone()).load()?.0;
    let scaler_config = Settings::new(flags, environment).load()?.0;

    let mut interceptor_feed = Feed::default();
    let mut scaler_feed = Feed::default();
    let listener = Listener::bind("the live page", page).context("choose another address with --page")?;
    let mut page = rouse_scaler::Page { listener, feed: Feed::default() };
    let producers = [&mut interceptor_feed, &mut scaler_feed, &mut page.feed].map(Feed::producer);
    let mut publisher = Publisher::new(producers, admin.address());
    let (events, mut replica_events) = mpsc::channel(EVENT_BACKLOG);
    let scaler = Endpoint::try_from(format!("http://{}", grpc.address()))?.connect_lazy();
    let mut workloads = Workloads::new(scaler, events);
    say(manifests.welcome(proxy.address()));
    say(format_args!("Watch it at http://{}/", page.listener.address()));

    let listeners = Listeners { proxy, proxy_tls: None, admin };
    let interceptor_config = rouse_interceptor::Config::for_local_mode(interceptor_config);
    let unlisted = Box::pin(async {});
    // A process is published without a pod's name, so none is ever watched.
    let no_pods = Box::new(|_: &_| Default::default());
    let interceptor = rouse_interceptor::run(
        interceptor_config,
        listeners,
        interceptor_feed,
        None,
        shutdown,
        unlisted,
        no_pods,
    );
    let scaler =
        rouse_scaler::run(scaler_config, grpc, scaler_feed, Some(page), None, None, CancellationToken::new());
    let follow_changes = async {
        let mut loaded = Some(manifests);
        loop {
            if let Some(manifests) = loaded.take() {
                for warning in &manifests.warnings {
                    eprintln!("warning: {warning}");
                }
                workloads.update(&manifests);
                publisher.set_manifests(manifests).await;
            }
            tokio::select! {
                Some(event) = replica_events.recv() => publisher.set_replica(event).await,
                () = files.changed() => match load(&files.sources) {
                    Ok(manifests) => {
                        say(format_args!("Reloaded: {} route(s)", manifests.routes.len()));
                        loaded = Some(manifests);
                    }
                    Err(problems) => eprintln!("rouse: {problems}\nThe last good routes stay in use."),
                },
            }
        }
    };
    let result = tokio::select! {
        result = interceptor => result.map_err(Into::into),
        result = scaler => result.map_err(Into::into),
        never = follow_changes => never,
    };
    drop(replica_events);
    workloads.stop().await;
    result
}

/// Refuses manifests without a route, since they were probably emptied by accident.
fn load(sources: &[Source]) -> anyhow::Result<Manifests> {
    let manifests = manifests::load(sources)?;
    ensure!(!manifests.routes.is_empty(), "the manifests hold no HTTPScaledObject or InterceptorRoute");
    Ok(manifests)
}

/// The environment still sets timeouts and the like. These flags override it where local mode must decide.
fn component_flags(proxy: SocketAddr, admin: SocketAddr) -> HashMap<String, String> {
    let flags = [
        ("proxy-port", proxy.port().to_string()),
        ("admin-port", admin.port().to_string()),
        ("proxy-tls-enabled", "false".into()),
        ("direct-pod-routing", "true".into()),
        ("shutdown-delay", "0s".into()),
        ("drain-timeout", "3s".into()),
        ("scaler-target-admin-namespace", "local".into()),
        ("scaler-target-admin-service", "interceptor".into()),
        ("scaler-target-admin-port", admin.port().to_string()),
    ];
    flags.into_iter().map(|(flag, value)| (flag.to_owned(), value)).collect()
}

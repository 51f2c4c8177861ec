//! Local mode: the real interceptor and scaler, with files in the API server's place and processes
//! in the place of pods.

mod autoscaler;
pub(crate) mod example;
mod manifests;
mod output;
mod probe;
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
use rouse_scaler::Command;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tonic::transport::Endpoint;
use workload::Workloads;

use crate::{
    input::{Files, Source},
    output::say,
    site::DEFAULT_PAGE_ADDRESS,
};

/// This many reports from processes, and as many commands, may wait for the main loop.
const EVENT_BACKLOG: usize = 64;

pub(crate) async fn run(
    paths: Vec<PathBuf>,
    listen: ListenAddress,
    page: Option<ListenAddress>,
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
    let usual_page: SocketAddr = DEFAULT_PAGE_ADDRESS.parse()?;
    let listener = match page {
        Some(page) => Listener::bind("the live page", page).context("choose another address with --page")?,
        None => Listener::bind("the live page", usual_page)
            .or_else(|_| Listener::bind("the live page", loopback))?,
    };
    let (commands, mut given_commands) = mpsc::channel(EVENT_BACKLOG);
    let mut page = rouse_scaler::Page { listener, feed: Feed::default(), commands: Some(commands) };
    let producers = [&mut interceptor_feed, &mut scaler_feed, &mut page.feed].map(Feed::producer);
    let mut publisher = Publisher::new(producers, admin.address());
    let (events, mut replica_events) = mpsc::channel(EVENT_BACKLOG);
    let scaler = Endpoint::try_from(format!("http://{}", grpc.address()))?.connect_lazy();
    let mut workloads = Workloads::new(scaler, events);
    say(manifests.welcome(proxy.address()));
    let address = page.listener.address();
    let flag = if address == usual_page { "--local".into() } else { format!("--local={address}") };
    say(format_args!("Watch it at http://{address}/, or with: rouse status {flag}"));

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
        shutdown.clone(),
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
                Some(command) = given_commands.recv() => match command {
                    Command::Annotate { route, awake_until, sleep_at } => {
                        publisher.annotate(&route, awake_until, sleep_at).await;
                    }
                    Command::Sleep(route, sleep) => {
                        for workload in publisher.record_sleep(&route, sleep).await {
                            workloads.skip_cooldown(&workload);
                        }
                    }
                },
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
    let announce_stop = async {
        shutdown.cancelled().await;
        say("Stopping. Open requests get 3 s to finish, and then the processes are ended.");
        std::future::pending().await
    };
    let result = tokio::select! {
        biased;
        never = announce_stop => never,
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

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
    collections::{BTreeMap, HashMap},
    fmt::Display,
    io::Write,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use anyhow::{Context, ensure};
use manifests::Manifests;
use publisher::Publisher;
use rouse_api::ObjectKey;
use rouse_interceptor::Listeners;
use rouse_platform::{
    net::{ListenAddress, Listener},
    settings::Settings,
    source::Feed,
};
use tokio::sync::{mpsc, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::transport::Endpoint;

use crate::input::{Files, Source};

/// Reports from processes that may wait for the main loop.
const EVENT_BACKLOG: usize = 64;

pub(crate) async fn run(
    paths: Vec<PathBuf>,
    [listen, page]: [ListenAddress; 2],
    environment: HashMap<String, String>,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let mut files = Files::new(paths);
    let manifests = load(&files.read())?;
    let loopback = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let proxy = Listener::bind("requests", listen).context("choose another address with --listen")?;
    let (admin, grpc) =
        (Listener::bind("the admin port", loopback)?, Listener::bind("the scaler", loopback)?);
    let settings = component_settings(environment, proxy.address(), admin.address());
    let (interceptor_config, scaler_config) = (settings().load()?.0, settings().load()?.0);

    let (mut interceptor_feed, mut scaler_feed) = (Feed::default(), Feed::default());
    let listener = Listener::bind("the live page", page).context("choose another address with --page")?;
    let mut page = rouse_scaler::Page { listener, feed: Feed::default() };
    let producers = [&mut interceptor_feed, &mut scaler_feed, &mut page.feed].map(Feed::producer);
    let mut publisher = Publisher::new(producers, admin.address());
    let (events, mut replica_events) = mpsc::channel(EVENT_BACKLOG);
    let scaler = Endpoint::try_from(format!("http://{}", grpc.address()))?.connect_lazy();
    let mut workloads = Workloads::new(workload::Context { scaler, events, tasks: TaskTracker::new() });
    say(manifests.welcome(proxy.address()));
    say(format_args!("Watch it at http://{}/", page.listener.address()));

    let listeners = Listeners { proxy, proxy_tls: None, admin };
    let interceptor_config = rouse_interceptor::Config::for_local_mode(interceptor_config);
    let interceptor = rouse_interceptor::run(interceptor_config, listeners, interceptor_feed, None, shutdown);
    let scaler =
        rouse_scaler::run(scaler_config, grpc, scaler_feed, Some(page), None, None, CancellationToken::new());
    let follow = async {
        let mut loaded = Some(manifests);
        loop {
            if let Some(manifests) = loaded.take() {
                manifests.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
                workloads.update(&manifests);
                publisher.set_manifests(manifests).await;
            }
            tokio::select! {
                Some(event) = replica_events.recv() => publisher.set_replica(event).await,
                sources = files.changed() => match load(&sources) {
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
        never = follow => never,
    };
    drop(replica_events);
    workloads.stop().await;
    result
}

/// Files without a route are more likely emptied by accident than meant.
fn load(sources: &[Source]) -> anyhow::Result<Manifests> {
    let manifests = manifests::load(sources)?;
    ensure!(!manifests.routes.is_empty(), "the manifests hold no HTTPScaledObject or InterceptorRoute");
    Ok(manifests)
}

/// The environment still sets timeouts and the like. Where things listen is ours to say.
fn component_settings(
    environment: HashMap<String, String>,
    proxy: SocketAddr,
    admin: SocketAddr,
) -> impl Fn() -> Settings {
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
    let flags: HashMap<_, _> = flags.into_iter().map(|(flag, value)| (flag.to_owned(), value)).collect();
    move || Settings::new(flags.clone(), environment.clone())
}

/// Prints a line for the user. A closed output must not keep us from stopping our processes.
fn say(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

/// A task for each workload in the manifests.
struct Workloads {
    specs: BTreeMap<ObjectKey, watch::Sender<manifests::Workload>>,
    context: workload::Context,
}

impl Workloads {
    fn new(context: workload::Context) -> Self {
        Self { specs: BTreeMap::new(), context }
    }

    fn update(&mut self, manifests: &Manifests) {
        self.specs.retain(|key, _| manifests.workloads.contains_key(key));
        for (key, spec) in &manifests.workloads {
            let sender = self.specs.entry(key.clone()).or_insert_with(|| {
                let (sender, receiver) = watch::channel(spec.clone());
                self.context.tasks.spawn(workload::run(key.clone(), receiver, self.context.clone()));
                sender
            });
            sender.send_if_modified(|current| std::mem::replace(current, spec.clone()) != *spec);
        }
    }

    async fn stop(self) {
        drop(self.specs);
        self.context.tasks.close();
        self.context.tasks.wait().await;
    }
}

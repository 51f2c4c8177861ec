//! One tenant, or its clients, asks for ten times what fits in a small interceptor.

mod clients;
mod objects;

use rouse_testkit::{memory_limit::MemoryLimit, peers::http::get, process::built};
use tokio::sync::{Mutex, MutexGuard};

use crate::support::*;

const MEMORY_LIMIT: usize = 64 << 20;
const DESCRIPTORS: usize = 8_192;

/// A loud tenant with an app `web`, a second tenant's warm app under load, and a third's sleeping app.
struct Fixture {
    proxy: Interceptor,
    loud: Tenant,
    warm: Tenant,
    asleep: Tenant,
    load: Load,
    apps: [App; 2],
    limit: MemoryLimit,
    /// These tests take turns, because each needs thousands of sockets and most of a core.
    _turn: MutexGuard<'static, ()>,
}

impl Fixture {
    async fn start(name: &str, descriptors: usize) -> Result<Self> {
        Self::with_settings(name, descriptors, &[]).await
    }

    async fn with_settings(name: &str, descriptors: usize, settings: &[(&str, &str)]) -> Result<Self> {
        static TURN: Mutex<()> = Mutex::const_new(());
        let turn = TURN.lock().await;
        let loud = Tenant::new(name).await?;
        let warm = Tenant::new(&format!("{name}-warm")).await?;
        let asleep = Tenant::new(&format!("{name}-asleep")).await?;
        let apps = [App::start("loud").await?, App::start("warm").await?];
        loud.routed("web", json!({}), &[apps[0].address]).await?;
        loud.routed("asleep", json!({}), &[]).await?;
        warm.routed("web", json!({}), &[apps[1].address]).await?;
        asleep.routed("web", json!({}), &[]).await?;
        let limit = MemoryLimit::new(MEMORY_LIMIT)?;
        let proxy = start_under(&limit, descriptors, &loud, settings).await?;
        let load = Load::start(proxy.address, &warm.host("web")).await?;
        Ok(Self { proxy, loud, warm, asleep, load, apps, limit, _turn: turn })
    }

    /// Checks, while the flood goes on, that the process lives and that neither other tenant has noticed.
    async fn check_others_unharmed(self) -> Result<()> {
        self.finish().await.map(drop)
    }

    /// Makes the checks of [`Self::check_others_unharmed`], and returns the apps, which go on running.
    async fn finish(mut self) -> Result<[App; 2]> {
        let address = self.proxy.address;
        let admin = self.proxy.admin;
        let checks = async {
            assert_eq!(get(admin, "admin", "/livez").await?.status, 200);
            assert_eq!(get(address, &self.warm.host("web"), "/").await?.status, 200);
            let wake = async {
                let route = format!("{}/web", self.asleep.namespace);
                let held =
                    async || Ok(get(admin, "admin", "/queue").await?.json()?[&route]["Concurrency"].take());
                until_equal("a held request", 1, held).await?;
                self.asleep.wake("web").await
            };
            let host = self.asleep.host("web");
            let (reply, _app) = tokio::try_join!(get(address, &host, "/"), wake)?;
            assert_eq!((reply.status, reply.header("x-keda-http-cold-start")), (200, Some("true")));
            self.load.finish().await
        };
        self.proxy.process.while_running(checks).await?;
        check_peak_and_stop(self.proxy, &self.limit).await?;
        Ok(self.apps)
    }
}

/// Checks the peak memory and stops the proxy. Without a cgroup, the peak shows whether one would have killed it.
async fn check_peak_and_stop(mut proxy: Interceptor, limit: &MemoryLimit) -> Result<()> {
    let peak = kibibytes(&proxy, "VmHWM")? - kibibytes(&proxy, "RssFile")?;
    println!("{peak} KiB at the peak, under a limit that is {}", limit.kind());
    assert!(peak << 10 < MEMORY_LIMIT);
    proxy.process.signal(Signal::KILL)?;
    proxy.process.ended().await.map(drop)
}

async fn start_under(
    limit: &MemoryLimit,
    descriptors: usize,
    loud: &Tenant,
    settings: &[(&str, &str)],
) -> Result<Interceptor> {
    let mut command = limit.command();
    command.args(["prlimit", &format!("--nofile={descriptors}")]).arg(built("rouse")?).arg("interceptor");
    // A test that has a cluster to itself may use any namespace of it.
    let is_alone = rouse_testkit::cluster::is_own_cluster();
    let namespaces =
        if is_alone { String::new() } else { format!("{0},{0}-warm,{0}-asleep", loud.namespace) };
    Interceptor::launch(loud, command, &[settings, &[("WATCH_NAMESPACE", &namespaces)]].concat())?
        .ready()
        .await
}

fn kibibytes(proxy: &Interceptor, field: &str) -> Result<usize> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", proxy.process.id()))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).context("no such field")?;
    Ok(line.trim_matches([':', '\t', ' ', 'k', 'B']).parse()?)
}

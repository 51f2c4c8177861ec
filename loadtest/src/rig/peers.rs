//! Other proxies, doing the interceptor's job and tuned as an ingress would be: they route by host, set
//! the same forwarding headers, and keep their connections.

use std::{
    env, fs,
    net::SocketAddr,
    path::{self, PathBuf},
};

use anyhow::{Result, ensure};
use rouse_testkit::peers::nginx::Nginx;
use serde_json::json;

use super::{GRPC_HOST, Namespace, Proxy, Rig, WARM_HOST, on_core, unused_addresses};

pub(crate) const NGINX: &str = "nginx";
pub(crate) const HAPROXY: &str = "HAProxy";

/// A run can do without these peers. nginx is not among them, because the targets refer to it.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Peer {
    Haproxy,
    Traefik,
    AddOn,
}

fn is_installed(program: &str) -> bool {
    let is_there = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .any(|directory| directory.join(program).is_file());
    if !is_there {
        eprintln!("{program} is not on the PATH, and is left out");
    }
    is_there
}

/// Returns the path of the add-on's interceptor, if it is named and wanted.
pub(crate) fn add_on_binary(left_out: &[Peer]) -> Result<Option<PathBuf>> {
    let named = env::var_os("ADD_ON_INTERCEPTOR").filter(|binary| !binary.is_empty());
    let Some(binary) = named.filter(|_| !left_out.contains(&Peer::AddOn)) else { return Ok(None) };
    let binary = path::absolute(binary)?;
    ensure!(binary.is_file(), "ADD_ON_INTERCEPTOR names {}, which is not a file", binary.display());
    Ok(Some(binary))
}

impl Rig {
    pub(crate) async fn start_peers(&self, namespace: &Namespace) -> Result<Vec<Proxy>> {
        let mut peers = vec![self.nginx().await?];
        let is_wanted = |peer| !self.left_out.contains(&peer);
        if is_wanted(Peer::Haproxy) && is_installed("haproxy") {
            peers.push(self.haproxy().await?);
        }
        if is_wanted(Peer::Traefik) && is_installed("traefik") {
            peers.push(self.traefik().await?);
        }
        if let Some(binary) = add_on_binary(&self.left_out)? {
            peers.push(self.start_add_on(&binary, namespace).await?);
        }
        Ok(peers)
    }

    async fn nginx(&self) -> Result<Proxy> {
        let [plain, http2, tls] = unused_addresses();
        let Self { backend, grpc_backend, .. } = self;
        let headers = |module: &str| {
            let values = [
                ("Host", "$host"),
                ("X-Forwarded-For", "$proxy_add_x_forwarded_for"),
                ("X-Forwarded-Host", "$host"),
                ("X-Forwarded-Proto", "$scheme"),
            ];
            values.map(|(name, value)| format!("{module}_set_header {name} {value};")).concat()
        };
        let proxy_headers = headers("proxy");
        let grpc_headers = headers("grpc");
        let pem = self.file("tls.pem");
        let pem = pem.display();
        let config = format!(
            "keepalive_requests 100000000;
             upstream backend {{ server {backend}; keepalive 200; keepalive_requests 100000000; }}
             upstream grpc {{ server {grpc_backend}; keepalive 200; keepalive_requests 100000000; }}
             server {{
               listen {plain} backlog=4096 reuseport; listen {http2} http2 reuseport; listen {tls} ssl reuseport;
               ssl_certificate {pem}; ssl_certificate_key {pem}; ssl_protocols TLSv1.3;
               server_name {WARM_HOST};
               location / {{
                 proxy_pass http://backend; proxy_http_version 1.1; proxy_set_header Connection \"\";
                 proxy_buffer_size 16k; proxy_buffers 8 16k; {proxy_headers}
               }}
             }}
             server {{ listen {http2}; server_name {GRPC_HOST}; location / {{ grpc_pass grpc://grpc; {grpc_headers} }} }}"
        );
        // nginx needs its directory only to start.
        let process =
            Nginx::with_workers(on_core(self.proxy_cores(), "nginx"), self.workers, plain, 8_192, &config)
                .await?
                .process;
        Proxy { name: NGINX, process, plain, http2, tls: Some(tls) }.until_serving().await
    }

    async fn haproxy(&self) -> Result<Proxy> {
        let [plain, tls] = unused_addresses();
        let Self { backend, grpc_backend, workers, .. } = self;
        let config = format!(
            "global
               nbthread {workers}
               maxconn 4096
             defaults
               mode http
               timeout connect 5s
               timeout client 60s
               timeout server 60s
               http-reuse always
             frontend traffic
               bind {plain}
               bind {tls} ssl crt tls.pem
               option forwardfor
               http-request set-header X-Forwarded-Host %[req.hdr(host)]
               http-request set-header X-Forwarded-Proto %[ssl_fc,iif(https,http)]
               use_backend %[req.hdr(host)]
             backend {WARM_HOST}
               server pod {backend}
             backend {GRPC_HOST}
               server pod {grpc_backend} proto h2\n"
        );
        fs::write(self.file("haproxy.cfg"), config)?;
        self.peer(HAPROXY, &["haproxy", "-db", "-f", "haproxy.cfg"], plain, tls).await
    }

    pub(super) async fn tcp_haproxy(&self) -> Result<Option<Proxy>> {
        if self.left_out.contains(&Peer::Haproxy) || !is_installed("haproxy") {
            return Ok(None);
        }
        let [plain] = unused_addresses();
        let config = format!(
            "global
               nbthread 1
               maxconn 8192
             listen relay
               mode tcp
               timeout connect 5s
               timeout client 60s
               timeout server 60s
               bind {plain}
               server pod {}\n",
            self.backend
        );
        fs::write(self.file("haproxy-tcp.cfg"), config)?;
        self.peer(HAPROXY, &["haproxy", "-db", "-f", "haproxy-tcp.cfg"], plain, plain).await.map(Some)
    }

    async fn traefik(&self) -> Result<Proxy> {
        let [plain, tls] = unused_addresses();
        let router = |host, service, entry| json!({"rule": format!("Host(`{host}`)"), "service": service, "entryPoints": [entry]});
        let mut routers = json!({"warm": router(WARM_HOST, "warm", "plain"), "grpc": router(GRPC_HOST, "grpc", "plain"), "tls": router(WARM_HOST, "warm", "tls")});
        routers["tls"]["tls"] = json!({});
        let service = |url: String| json!({"loadBalancer": {"servers": [{"url": url}]}});
        let services = json!({"warm": service(format!("http://{}", self.backend)), "grpc": service(format!("h2c://{}", self.grpc_backend))});
        let certificates = json!({"certificates": [{"certFile": "tls.crt", "keyFile": "tls.key"}]});
        let routes = json!({"http": {"routers": routers, "services": services}, "tls": certificates});
        fs::write(self.file("routes.yaml"), routes.to_string())?;
        let command = [
            "traefik",
            "--global.checkNewVersion=false",
            "--providers.file.filename=routes.yaml",
            &format!("--entryPoints.plain.address={plain}"),
            &format!("--entryPoints.tls.address={tls}"),
        ];
        self.peer("Traefik", &command, plain, tls).await
    }

    async fn peer(
        &self,
        name: &'static str,
        command: &[&str],
        plain: SocketAddr,
        tls: SocketAddr,
    ) -> Result<Proxy> {
        let process = self.spawn(on_core(self.proxy_cores(), command[0]).args(&command[1..]))?;
        Proxy { name, process, plain, http2: plain, tls: Some(tls) }.until_serving().await
    }
}

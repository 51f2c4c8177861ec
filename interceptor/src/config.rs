//! The interceptor's settings.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use ipnet::IpNet;
use rouse_api::duration::positive;
use rouse_platform::{
    destination::Destination,
    settings::{Configure, Settings},
    tls,
};

/// Ingress controllers and load balancers inside a network have addresses in these ranges.
const DEFAULT_TRUSTED_PROXIES: &str =
    "127.0.0.0/8,10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,100.64.0.0/10,::1,fc00::/7";

#[derive(Clone, Debug)]
pub struct Ports {
    pub(crate) proxy: u16,
    pub(crate) proxy_tls: Option<u16>,
    pub(crate) admin: u16,
    /// The caller serves this port, and says which it is so that no route can lead there.
    pub metrics: Option<u16>,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub ports: Ports,
    /// The pods of this namespace may learn from the admin port who has called a route.
    pub admin_namespace: Option<String>,
    pub(crate) clients: Clients,
    pub(crate) hold: Hold,
    pub(crate) upstream: Upstream,
    pub(crate) tls: Tls,
    pub(crate) drain: Drain,
}

#[derive(Clone, Debug)]
pub(crate) struct Clients {
    pub(crate) timeout: Duration,
    pub(crate) idle_timeout: Duration,
    pub(crate) request_timeout: Duration,
    trusted: Vec<IpNet>,
    pub(crate) proxy_protocol: bool,
    pub(crate) health_path: Option<String>,
    pub(crate) cold_start_header: bool,
    pub(crate) access_log: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Hold {
    pub(crate) timeout: Option<Duration>,
    pub(crate) max_pending: usize,
    pub(crate) budget_bytes: Option<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct Upstream {
    pub(crate) direct: bool,
    pub(crate) early_release: bool,
    pub(crate) external_names: bool,
    pub(crate) allowed_destinations: Vec<Destination>,
    /// In local mode the apps are on loopback, and whoever writes the routes owns the machine.
    pub(crate) is_local: bool,
    pub(crate) connect_timeout: Duration,
    pub(crate) response_header_timeout: Duration,
    pub(crate) max_idle: usize,
    pub(crate) max_idle_per_pod: usize,
    pub(crate) http_proxy: String,
    pub(crate) https_proxy: String,
    pub(crate) no_proxy: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Tls {
    pub(crate) files: tls::Files,
    pub(crate) policy: tls::Policy,
    pub(crate) skip_verify: bool,
    pub(crate) admin: tls::mutual::Config,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Drain {
    pub(crate) delay: Duration,
    pub(crate) timeout: Option<Duration>,
}

impl Config {
    pub fn for_local_mode(mut self) -> Self {
        self.upstream.is_local = true;
        self
    }
}

impl Configure for Config {
    fn read(settings: &mut Settings) -> Self {
        let ports = Ports::read(settings);
        Self {
            admin_namespace: None,
            clients: Clients::read(settings),
            hold: Hold::read(settings),
            upstream: Upstream::read(settings),
            tls: Tls::read(settings, ports.proxy_tls.is_some()),
            drain: Drain::read(settings),
            ports,
        }
    }
}

impl Ports {
    fn read(settings: &mut Settings) -> Self {
        let proxy = settings.variable("KEDA_HTTP_PROXY_PORT", "Port for traffic.").required();
        let help = "Port for probes, `/queue` and the demand stream.";
        let admin = settings.variable("KEDA_HTTP_ADMIN_PORT", help).required();
        let tls: bool =
            settings.variable("KEDA_HTTP_PROXY_TLS_ENABLED", "Also takes traffic over TLS.").or("false");
        let tls_port = settings.variable("KEDA_HTTP_PROXY_TLS_PORT", "Port for traffic over TLS.").or("8443");
        Self { proxy, proxy_tls: tls.then_some(tls_port), admin, metrics: None }
    }

    pub(crate) fn contains(&self, port: u16) -> bool {
        port == self.proxy || Some(port) == self.proxy_tls || self.is_admin(port)
    }

    pub(crate) fn is_admin(&self, port: u16) -> bool {
        port == self.admin || Some(port) == self.metrics
    }
}

impl Clients {
    fn read(settings: &mut Settings) -> Self {
        let help = "Limit on a whole exchange, holding and streaming included. `0s` is unlimited.";
        let request_timeout = settings.variable("KEDA_HTTP_REQUEST_TIMEOUT", help).or("0s");
        let help = "How long a client may take over a request head, and how long an upload or a \
                    download may make no progress.";
        let timeout: Duration = settings.variable("KEDA_HTTP_CLIENT_TIMEOUT", help).or("60s");
        // A server that closes before its load balancer does races with it. Google's waits 600 s.
        let help = "How long a client's connection stays open between requests.";
        let idle_timeout: Duration = settings.variable("KEDA_HTTP_CLIENT_IDLE_TIMEOUT", help).or("620s");
        if timeout.is_zero() || idle_timeout.is_zero() {
            settings.problem("KEDA_HTTP_CLIENT_TIMEOUT and KEDA_HTTP_CLIENT_IDLE_TIMEOUT must be above zero");
        }
        let help =
            "Networks whose `X-Forwarded-*` and `X-Real-IP` headers are passed on, separated by commas.";
        let trusted = settings.variable("KEDA_HTTP_TRUSTED_PROXIES", help).or(DEFAULT_TRUSTED_PROXIES);
        let help = "Lets those networks name their client by the PROXY protocol, in version 1 or 2.";
        let proxy_protocol = settings.variable("KEDA_HTTP_PROXY_PROTOCOL", help).or("false");
        let help =
            "A path on the traffic ports that answers like `/readyz`, for any host, and wakes nothing.";
        let health_path: Option<String> = settings.variable("KEDA_HTTP_PROXY_HEALTH_PATH", help).optional();
        if health_path.as_ref().is_some_and(|path| !path.starts_with('/')) {
            settings.problem("KEDA_HTTP_PROXY_HEALTH_PATH must start with a slash");
        }
        let help = "Adds `X-KEDA-HTTP-Cold-Start` to responses.";
        let cold_start_header = settings.variable("KEDA_HTTP_ENABLE_COLD_START_HEADER", help).or("true");
        let help = "Writes an access log in the combined format to standard output.";
        let access_log = settings.variable("KEDA_HTTP_LOG_REQUESTS", help).or("false");
        Self {
            timeout,
            idle_timeout,
            request_timeout,
            trusted,
            proxy_protocol,
            health_path,
            cold_start_header,
            access_log,
        }
    }

    pub(crate) fn trusts(&self, peer: IpAddr) -> bool {
        self.trusted.iter().any(|network| network.contains(&peer))
    }
}

impl Hold {
    fn read(settings: &mut Settings) -> Self {
        let help = "How long to hold a request while no pod is ready. Unset is 10m and `0s` unlimited; \
                    either is 30s on a route with a fallback.";
        let timeout = settings.variable("KEDA_HTTP_READINESS_TIMEOUT", help).optional();
        let help = "Most requests held for one route. 0 is unlimited.";
        let max_pending = settings.variable("KEDA_HTTP_COLD_START_MAX_PENDING_REQUESTS", help).or("10000");
        let help = "Memory that all held requests may take together. Half the memory limit if unset.";
        let budget_bytes = settings.variable("KEDA_HTTP_HOLD_BUDGET_BYTES", help).optional();
        let timeout = deprecated(settings, "KEDA_CONDITION_WAIT_TIMEOUT").or(timeout);
        Self { timeout, max_pending, budget_bytes }
    }
}

impl Upstream {
    fn read(settings: &mut Settings) -> Self {
        let help = "How long to wait for response headers once a request is sent. `0s` is unlimited.";
        let header_timeout = settings.variable("KEDA_HTTP_RESPONSE_HEADER_TIMEOUT", help).or("300s");
        let old_header_timeout = deprecated(settings, "KEDA_RESPONSE_HEADER_TIMEOUT");
        let help = "Limit on one attempt to connect.";
        let connect_timeout = settings.variable("KEDA_HTTP_CONNECT_TIMEOUT", help).or("500ms");
        let help = "Dials pods. `false` dials `service.namespace`, for meshes.";
        let direct = settings.variable("KEDA_HTTP_DIRECT_POD_ROUTING", help).or("true");
        let help =
            "Runs a starting pod's probes while requests wait for it. That needs the right to watch pods.";
        let early_release = settings.variable("KEDA_HTTP_EARLY_RELEASE", help).or("true");
        let help = "Lets routes lead to ExternalName Services.";
        let external_names = settings.variable("KEDA_HTTP_ALLOW_EXTERNAL_NAMES", help).or("true");
        let help = "Host names, `*.suffix` and CIDR ranges that an ExternalName may lead to, besides public \
                    addresses and its own namespace.";
        let allowed_destinations = settings.variable("KEDA_HTTP_ALLOWED_DESTINATIONS", help).or("");
        let help = "Most idle HTTP/1 connections to all pods. 0 leaves only the budget's limit.";
        let max_idle = settings.variable("KEDA_HTTP_MAX_IDLE_CONNS", help).or("1000");
        let help = "Most idle HTTP/1 connections to one pod. 0 is 2.";
        let max_idle_per_pod = settings.variable("KEDA_HTTP_MAX_IDLE_CONNS_PER_HOST", help).or("200");
        let mut egress = |name, alias, help| settings.variable(name, help).alias(alias).or("");
        let help = "A proxy to tunnel through when dialling a name. Pods are dialled directly.";
        Self {
            direct,
            early_release,
            external_names,
            allowed_destinations,
            is_local: false,
            connect_timeout,
            response_header_timeout: old_header_timeout.unwrap_or(header_timeout),
            max_idle,
            max_idle_per_pod,
            http_proxy: egress("HTTP_PROXY", "http_proxy", help),
            https_proxy: egress("HTTPS_PROXY", "https_proxy", "The same for TLS."),
            no_proxy: egress("NO_PROXY", "no_proxy", "Names that bypass those proxies."),
        }
    }
}

impl Tls {
    fn read(settings: &mut Settings, listening: bool) -> Self {
        let help = "The default certificate, with its chain.";
        let certificate: PathBuf =
            settings.variable("KEDA_HTTP_PROXY_TLS_CERT_PATH", help).or("/certs/tls.crt");
        let key: PathBuf = settings.variable("KEDA_HTTP_PROXY_TLS_KEY_PATH", "Its key.").or("/certs/tls.key");
        let help = "Directories of certificates to choose from by SNI, separated by commas: \
                    `x.crt` with `x.key`, or `x.pem` with `x-key.pem`.";
        let stores: Vec<PathBuf> = settings.variable("KEDA_HTTP_PROXY_TLS_CERT_STORE_PATHS", help).or("");
        let help = "Directories of further authorities to trust upstream, separated by commas.";
        let files = tls::Files {
            authority_directories: settings.variable("KEDA_HTTP_TLS_CA_DIRS", help).or(""),
            default_pair: listening.then_some((certificate, key)),
            pair_directories: if listening { stores } else { Vec::new() },
            ..tls::Files::default()
        };
        let skip_verify = settings.variable("KEDA_HTTP_TLS_SKIP_VERIFY", "Accepts any upstream certificate.");
        let skip_verify = skip_verify.alias("KEDA_HTTP_PROXY_TLS_SKIP_VERIFY").or("false");
        Self {
            files,
            skip_verify,
            policy: tls::Policy::read(settings),
            admin: tls::mutual::Config::read(settings),
        }
    }
}

impl Drain {
    fn read(settings: &mut Settings) -> Self {
        let help = "How long to keep accepting after SIGTERM, while load balancers learn of it.";
        let delay = settings.variable("KEDA_HTTP_SHUTDOWN_DELAY", help).or("5s");
        let help = "How long requests then get to finish. `0s` is unlimited.";
        Self { delay, timeout: positive(settings.variable("KEDA_HTTP_DRAIN_TIMEOUT", help).or("30s")) }
    }
}

/// Reads an older name of a timeout, which as in the add-on wins over the new one when it is positive.
fn deprecated(settings: &mut Settings, name: &'static str) -> Option<Duration> {
    let help = "An older name for the timeout above, and wins over it when positive.";
    settings.variable(name, help).optional().and_then(positive)
}

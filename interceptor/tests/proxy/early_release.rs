//! Held requests go to a pod that passes its probes, while its EndpointSlice still lists it as starting.

use std::net::SocketAddr;

use rouse_api::probes::Pod;
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    time::Instant,
};

use crate::fixture::*;

/// The route `web` has one starting pod, whose app listens. The test answers its probes, on a port of their own.
struct Start {
    tenant: Tenant,
    proxy: Interceptor,
    app: App,
    probes: TcpListener,
}

impl Start {
    async fn new(namespace: &str) -> Result<Self> {
        let (tenant, proxy) = cold(namespace, json!({}), &[]).await?;
        let app = start_app("web").await?;
        let probes = TcpListener::bind(SocketAddr::new(app.address.ip(), 0)).await?;
        let pod = json!({"name": "web-1", "uid": "first"});
        let endpoint =
            json!({"addresses": [app.address.ip()], "conditions": {"ready": false}, "targetRef": pod});
        let ports = json!([{"name": "http", "port": app.address.port()}]);
        tenant.patch("EndpointSlice", "web-ipv4", json!({"ports": ports, "endpoints": [endpoint]})).await?;
        Ok(Self { tenant, proxy, app, probes })
    }

    fn http(&self, path: &str, fields: Value) -> Result<Value> {
        let get = json!({"httpGet": {"port": self.probes.local_addr()?.port(), "path": path}, "timeoutSeconds": 120});
        Ok(merged(get, fields))
    }

    fn run_container(&self, container: Value, restarts: u8) -> Result<()> {
        let status = json!({"name": "app", "state": {"running": {}}, "restartCount": restarts});
        let pod = json!({
            "metadata": {"uid": "first"},
            "spec": {"containers": [merged(json!({"name": "app"}), container)]},
            "status": {"podIPs": [{"ip": self.app.address.ip()}], "containerStatuses": [status]},
        });
        self.tenant.pod.send_replace(serde_json::from_value::<Pod>(pod)?.verdict());
        Ok(())
    }

    async fn next_probe(&self) -> Result<(TcpStream, String)> {
        let (mut stream, _) = soon("a probe", self.probes.accept()).await??;
        let head = read_until(&mut stream, "\r\n\r\n").await?;
        Ok((stream, head))
    }

    /// Returns the head of the probe that it has answered.
    async fn answer(&self, status: u16) -> Result<String> {
        let (mut stream, head) = self.next_probe().await?;
        stream.write_all(format!("HTTP/1.1 {status} Any\r\nContent-Length: 0\r\n\r\n").as_bytes()).await?;
        Ok(head)
    }

    async fn until_watches(&self, count: usize) -> Result<()> {
        until_equal("the watches on the pod", count, async || Ok(self.tenant.pod.receiver_count())).await
    }

    /// Waits until a request is held, and so no longer goes to the pod.
    async fn until_withdrawn(&self) -> Result<()> {
        self.tenant.route("web", json!({"timeouts": {"readiness": "1ms"}})).await?;
        self.proxy.until_status("web", "/", 504).await
    }
}

#[tokio::test]
async fn requests_are_released_once_the_startup_probe_and_enough_readiness_probes_in_a_row_have_passed()
-> Result<()> {
    let start = Start::new("early").await?;
    let headers = json!([{"name": "Host", "value": "inside"}, {"name": "Accept", "value": ""}, {"name": "X-Key", "value": "1"}]);
    let readiness =
        start.http("/ready", json!({"httpGet": {"httpHeaders": headers}, "successThreshold": 2}))?;
    let startup = start.http("/started", json!({"initialDelaySeconds": 1}))?;
    let began = Instant::now();
    start.run_container(json!({"startupProbe": startup, "readinessProbe": readiness}), 0)?;
    let held = start.proxy.begin("GET", "web", "/", "");
    for status in [503, 200] {
        assert!(start.answer(status).await?.starts_with("GET /started "));
        assert!(began.elapsed().as_secs() >= 1);
    }
    // The kubelet would follow the redirect.
    for status in [200, 500, 200, 302, 204] {
        let head = start.answer(status).await?;
        assert!(head.starts_with("GET /ready ") && !head.contains("Accept"), "{head}");
        assert!(
            ["Host: inside", "X-Key: 1", "User-Agent: kube-probe/"].iter().all(|line| head.contains(line)),
            "{head}"
        );
    }
    let (mut last, _) = start.next_probe().await?;
    assert_eq!(start.app.requests(), 0);
    last.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await?;
    assert_eq!(held.await??.header("x-keda-http-cold-start"), Some("true"));

    start.answer(503).await?;
    start.until_withdrawn().await?;
    start.until_watches(0).await
}

#[tokio::test]
async fn the_kubelet_wins_if_it_does_not_agree_in_time() -> Result<()> {
    let start = Start::new("overruled").await?;
    let probe = json!({"tcpSocket": {"port": start.app.address.port()}, "periodSeconds": 1});
    start.run_container(json!({ "readinessProbe": probe }), 0)?;
    assert_eq!(start.proxy.get("web", "/").await?.status, 200);
    start.until_withdrawn().await?;
    start.until_watches(0).await
}

#[tokio::test]
async fn a_container_that_starts_again_has_to_pass_again() -> Result<()> {
    let start = Start::new("restarted").await?;
    let container = json!({"startupProbe": start.http("/", json!({}))?});
    start.run_container(container.clone(), 0)?;
    let held = start.proxy.begin("GET", "web", "/", "");
    start.answer(200).await?;
    assert_eq!(held.await??.status, 200);
    start.run_container(container, 1)?;
    start.until_withdrawn().await?;
    start.tenant.route("web", json!({"coldStart": {"maxPendingRequests": 5}})).await?;
    let answered = until_equal("an answer", 200, async || Ok(start.proxy.get("web", "/").await?.status));
    let probed = async {
        loop {
            start.answer(200).await?;
        }
    };
    tokio::select! {
        result = answered => result,
        result = probed => result,
    }
}

#[tokio::test]
async fn a_pod_is_watched_only_while_a_request_of_a_route_that_wants_that_is_held() -> Result<()> {
    let start = Start::new("early-off").await?;
    let held = start.proxy.begin("GET", "web", "/", "");
    start.until_watches(1).await?;
    held.abort();
    start.until_watches(0).await?;

    start.run_container(json!({}), 0)?;
    start
        .tenant
        .route("patient", json!({"target": {"service": "web"}, "timeouts": {"readiness": "1500ms"}}))
        .await?;
    let annotations = json!({"metadata": {"annotations": {"http.keda.sh/early-release": "false"}}});
    start.tenant.patch("InterceptorRoute", "patient", annotations).await?;
    start.tenant.route("later", json!({})).await?;
    start.proxy.until_concurrency("later", 0).await?;
    assert_eq!((start.proxy.get("patient", "/").await?.status, start.tenant.pod.receiver_count()), (504, 0));
    assert_eq!(start.proxy.get("web", "/").await?.status, 200);
    assert_eq!(start.proxy.get("patient", "/").await?.status, 504);
    Ok(())
}

#[tokio::test]
async fn probes_over_grpc_and_https_pass_only_when_the_pod_says_so() -> Result<()> {
    use rouse_api::probes::Action;
    use rouse_platform::probe::passes;

    let listener = TcpListener::bind(unused_address()).await?;
    let address = listener.local_addr()?;
    let (reporter, health) = tonic_health::server::health_reporter();
    let incoming = tonic::transport::server::TcpIncoming::from(listener);
    tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(health, incoming));
    reporter.set_service_status("down", tonic_health::ServingStatus::NotServing).await;
    for (service, expected) in [("", true), ("down", false), ("unknown", false)] {
        let action = Action::Grpc { service: service.into() };
        assert_eq!(passes(&action, TcpStream::connect(address).await?).await, expected, "{service}");
    }

    let identity = rouse_testkit::pki::Authority::new("unknown")?.issue(&["other.test"])?;
    let secure = App::start_at("web", unused_address(), Some(identity.acceptor()?)).await?;
    for tls in [true, false] {
        let action = Action::Http { tls, path: "/".into(), headers: Vec::new() };
        assert_eq!(passes(&action, TcpStream::connect(secure.address).await?).await, tls);
    }
    Ok(())
}

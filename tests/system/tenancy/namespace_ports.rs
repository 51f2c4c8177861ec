//! An ingress Service leads to its own namespace's routes, and to no others.

use std::{net::SocketAddr, sync::Arc};

use rouse_testkit::{
    peers::http::get,
    pki::{Authority, provider},
};
use tokio::net::TcpStream;

use crate::{operator::tenant, support::*};

const WIRED: [&str; 3] = ["Wired", "True", "Reconciled"];

#[tokio::test]
async fn each_previews_ingress_service_reaches_its_own_api_and_no_other_namespace() -> Result<()> {
    let rouse = Installation::get().await?;
    let previews = [tenant("pr-1").await?, tenant("pr-7").await?];
    for preview in &previews {
        let rules = json!([{"hosts": ["api", format!("api.{}", preview.namespace)]}]);
        preview.answering_route("web", rules, json!({"ingressService": {"name": "api"}})).await?;
        condition(preview, IR, "web", WIRED).await?;
    }
    for (preview, other) in [(&previews[1], "api.pr-1"), (&previews[0], "api.pr-7")] {
        rouse.until_answer(&format!("api.{}", preview.namespace), "/", &preview.namespace).await?;
        let service = preview.address_of("api").await?;
        for address in preview.pods_behind("api").await?.into_iter().chain([service]) {
            assert_eq!(get(address, "api:8080", "/").await?.text(), preview.namespace);
            assert_eq!(get(address, other, "/").await?.status, 404);
        }
    }
    rouse.until_answer("api", "/", "pr-1").await?;
    let message = condition(&previews[1], IR, "web", READY).await?;
    assert!(message.contains("Another namespace claimed host api first"), "{message}");

    // The port closes with the namespace's last ingress Service.
    let pod = previews[1].pods_behind("api").await?[0];
    previews[1].patch(IR, "web", json!({"spec": {"ingressService": null}})).await?;
    until_equal("the port to close", true, async || Ok(TcpStream::connect(pod).await.is_err())).await?;
    condition(&previews[1], IR, "web", ["Ready", "False", "HostClaimed"]).await.map(drop)
}

#[tokio::test]
async fn a_namespace_has_a_port_for_tls_too_and_is_told_when_no_port_is_left() -> Result<()> {
    in_own_cluster(async || {
        let authority = Authority::new("ports")?;
        let identity = authority.issue(&["front.test"])?;
        let secret = json!({"stringData": {"tls.crt": identity.certificate, "tls.key": identity.key}});
        Tenant::new("rouse").await?.apply("Secret", "keda-tls-certs", secret).await?;
        // The range takes in the shared port for TLS, which no namespace may be given.
        let values = json!({"interceptor": {"tls": {"enabled": true}}, "ingressServices": {"ports": {"first": 8442, "last": 8445}}});
        Release::install("rouse", "rouse", values).await?;
        let shop = Tenant::new("shop").await?;
        let blog = Tenant::new("blog").await?;
        let wire = async |tenant: &Tenant| {
            let rules = json!([{"hosts": [tenant.host("web")]}]);
            tenant.answering_route("web", rules, json!({"ingressService": {"name": "front"}})).await
        };
        wire(&shop).await?;
        condition(&shop, IR, "web", WIRED).await?;
        wire(&blog).await?;
        condition(&blog, IR, "web", ["Wired", "False", "NoPortLeft"]).await?;
        assert_eq!(blog.pods_behind("front").await?, []);

        let address = SocketAddr::new(shop.address_of("front").await?.ip(), 8443);
        let config = rustls::ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let config = Arc::new(config.with_root_certificates(authority.roots()?).with_no_client_auth());
        let stream = TcpStream::connect(address).await?;
        let stream = tokio_rustls::TlsConnector::from(config).connect("front.test".try_into()?, stream).await?;
        let mut connection = Connection::over(stream, false).await?;
        for (tenant, status) in [(&shop, 200), (&blog, 404)] {
            let request = Request::get("/").header("host", tenant.host("web")).body(full(""))?;
            assert_eq!(connection.send(request).await?.status, status);
        }

        shop.delete(IR, "web").await?;
        condition(&blog, IR, "web", WIRED).await?;
        let front = blog.address_of("front").await?;
        until_equal("the answer", "blog", async || Ok(get(front, &blog.host("web"), "/").await?.text().to_owned())).await
    })
    .await
}

#[tokio::test]
async fn asking_the_pods_for_a_namespaces_port_does_not_wake_a_route_that_matches() -> Result<()> {
    let rouse = Installation::get().await?;
    let tenant = tenant("port-asked").await?;
    let rules = json!([{"hosts": ["rouse.invalid"]}]);
    tenant.route("web", json!({"rules": rules, "ingressService": {"name": "front"}})).await?;
    until_equal("endpoints", 2, async || Ok(tenant.pods_behind("front").await?.len())).await?;
    for pod in &rouse.interceptors {
        let queue = get((pod.ip(), 9090).into(), "admin", "/queue").await?.json()?;
        assert_eq!(queue["port-asked/web"]["RequestCount"], 0);
    }
    Ok(())
}

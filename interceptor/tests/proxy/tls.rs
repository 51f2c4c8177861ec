//! TLS from clients and to pods.

use std::{fs, net::SocketAddr, sync::Arc};

use rouse_testkit::pki::{Authority, Identity, provider};
use rustls::{
    ClientConfig, ServerConfig,
    server::WebPkiClientVerifier,
    sign::{CertifiedKey, SingleCertAndKey},
    version::{TLS12, TLS13},
};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::{TlsAcceptor, TlsConnector, client::TlsStream};

use super::proxy_protocol;
use crate::fixture::*;

/// An interceptor with a TLS listener, and the authority that signed its certificates.
struct Secure {
    proxy: Interceptor,
    address: SocketAddr,
    authority: Authority,
    directory: TempDir,
}

impl Secure {
    async fn start(tenant: &Tenant, authority: Authority, settings: &[(&str, &str)]) -> Result<Self> {
        let directory = TempDir::new()?;
        let [store, authorities] = ["store", "authorities"].map(|name| directory.path().join(name));
        fs::create_dir_all(store.join("nested"))?;
        fs::create_dir(&authorities)?;
        fs::write(authorities.join("ca.crt"), authority.pem())?;
        fs::write(store.join("ca.crt"), authority.pem())?;
        authority.issue(&["default.test"])?.write(directory.path(), "tls")?;
        authority.issue(&["*.wild.test"])?.write(&store.join("nested"), "wild")?;
        let exact = authority.issue(&["exact.wild.test"])?;
        fs::write(store.join("exact.pem"), exact.certificate)?;
        fs::write(store.join("exact-key.pem"), exact.key)?;
        let base = [
            ("KEDA_HTTP_PROXY_TLS_ENABLED", "true"),
            ("KEDA_HTTP_PROXY_TLS_CERT_PATH", &directory.path().join("tls.crt").display().to_string()),
            ("KEDA_HTTP_PROXY_TLS_KEY_PATH", &directory.path().join("tls.key").display().to_string()),
            ("KEDA_HTTP_PROXY_TLS_CERT_STORE_PATHS", &store.display().to_string()),
            ("KEDA_HTTP_TLS_CA_DIRS", &authorities.display().to_string()),
        ];
        let proxy = Interceptor::start(tenant, &[&base, settings].concat()).await?;
        let address = proxy.tls_address.context("no TLS listener")?;
        Ok(Self { proxy, address, authority, directory })
    }

    /// Fails unless the certificate is valid for `name`.
    async fn connect(&self, name: &str, http2: bool) -> Result<Connection> {
        self.connect_over(TcpStream::connect(self.address).await?, name, http2).await
    }

    async fn connect_over(&self, stream: TcpStream, name: &str, http2: bool) -> Result<Connection> {
        Connection::over(self.secure(stream, name, http2).await?, http2).await
    }

    async fn secure(&self, stream: TcpStream, name: &str, http2: bool) -> Result<TlsStream<TcpStream>> {
        let config = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let mut config = config.with_root_certificates(self.authority.roots()?).with_no_client_auth();
        config.alpn_protocols = vec![if http2 { "h2" } else { "http/1.1" }.into()];
        Ok(TlsConnector::from(Arc::new(config)).connect(name.to_owned().try_into()?, stream).await?)
    }

    async fn get(&self, route: &str, http2: bool) -> Result<Reply> {
        self.connect("default.test", http2)
            .await?
            .send(self.proxy.request("GET", route, "/").body(full(""))?)
            .await
    }

    /// What OpenSSL says of a handshake with these options, or `None` if it fails.
    async fn handshake(&self, options: &str) -> Option<String> {
        let mut openssl = Command::new("openssl");
        openssl.args(["s_client", "-connect", &self.address.to_string()]).args(options.split_whitespace());
        output_of(openssl.stdin(std::process::Stdio::null())).await.ok()
    }
}

/// An app that speaks only TLS, and with `clients` only to holders of their certificates.
async fn secure_app(identity: &Identity, alpn: &str, clients: Option<&Authority>) -> Result<App> {
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let builder = match clients {
        Some(authority) => builder.with_client_cert_verifier(
            WebPkiClientVerifier::builder_with_provider(authority.roots()?.into(), provider()).build()?,
        ),
        None => builder.with_no_client_auth(),
    };
    let (certificate, key) = identity.der()?;
    let mut config = builder.with_single_cert(vec![certificate], key)?;
    config.alpn_protocols = vec![alpn.into()];
    App::start_at("secure", unused_address(), Some(TlsAcceptor::from(Arc::new(config)))).await
}

#[tokio::test]
async fn certificates_are_chosen_by_name_and_reload_under_open_connections() -> Result<()> {
    let secure = Secure::start(&Tenant::new("sni"), Authority::new("ours")?, &[]).await?;
    for (name, subject) in [
        ("exact.wild.test", "exact.wild.test"),
        ("A.Wild.test", "*.wild.test"),
        ("a.b.wild.test", "default.test"),
    ] {
        let said = secure.handshake(&format!("-servername {name}")).await.context("the handshake failed")?;
        assert!(said.replace(" = ", "=").contains(&format!("subject=CN={subject}\n")), "{name}: {said}");
    }
    let mut open = secure.connect("default.test", true).await?;
    let renewed = secure.authority.issue(&["renewed.test"])?;
    fs::write(secure.directory.path().join("tls.crt"), &renewed.certificate)?;
    logs::line_with(&secure.directory.path().to_string_lossy(), "does not go with the certificate").await?;
    secure.connect("default.test", false).await?;
    renewed.write(secure.directory.path(), "tls")?;
    eventually("the new certificate", async || secure.connect("renewed.test", false).await.map(drop)).await?;
    assert_eq!(open.send(secure.proxy.request("GET", "nobody", "/").body(full(""))?).await?.status, 404);
    Ok(())
}

#[tokio::test]
async fn version_cipher_and_curve_settings_bind_the_listener() -> Result<()> {
    let tenant = Tenant::new("tls-policy");
    let settings = [
        ("KEDA_HTTP_PROXY_TLS_MAX_VERSION", "1.2"),
        (
            "KEDA_HTTP_TLS_CIPHER_SUITES",
            "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,TLS_RSA_WITH_AES_128_CBC_SHA",
        ),
    ];
    let old = Secure::start(&tenant, Authority::new("ours")?, &settings).await?;
    assert!(
        old.handshake("").await.is_some_and(|said| said.contains("Cipher is ECDHE-ECDSA-AES256-GCM-SHA384"))
    );
    assert_eq!(
        [old.handshake("-tls1_3").await, old.handshake("-cipher ECDHE-ECDSA-AES128-GCM-SHA256").await],
        [None, None]
    );

    let settings = [
        ("KEDA_HTTP_TLS_MIN_VERSION", "1.3"),
        ("KEDA_HTTP_TLS_CURVE_PREFERENCES", "CurveP521,X25519MLKEM768"),
    ];
    let new = Secure::start(&tenant, Authority::new("ours")?, &settings).await?;
    assert!(new.handshake("-groups P-521").await.is_some());
    new.connect("default.test", false).await?;
    assert_eq!([new.handshake("-tls1_2").await, new.handshake("-groups X25519:P-256").await], [None, None]);
    Ok(())
}

#[tokio::test]
async fn upstream_tls_follows_the_listener_unless_the_route_or_port_chooses() -> Result<()> {
    let tenant = Tenant::new("upstream");
    let authority = Authority::new("ours")?;
    let identity = authority.issue(&[
        "*.invalid",
        "h1.upstream",
        "h2.upstream",
        "by-route.upstream",
        "by-port.upstream",
    ])?;
    let h1 = secure_app(&identity, "http/1.1", None).await?;
    let h2 = secure_app(&identity, "h2", Some(&authority)).await?;
    let plain = start_app("plain").await?;
    tenant.routed("h1", json!({}), &[h1.address]).await?;
    tenant.routed("h2", json!({}), &[h2.address]).await?;
    tenant.routed("by-route", json!({"target": {"tls": true}}), &[h1.address]).await?;
    tenant.routed("by-port", json!({}), &[h1.address]).await?;
    tenant.service("by-port", Some("https")).await?;
    tenant.routed("terminated", json!({"target": {"tls": false}}), &[plain.address]).await?;
    tenant.routed("plain", json!({}), &[plain.address]).await?;
    let secure = Secure::start(&tenant, authority, &[]).await?;

    for http2 in [false, true] {
        for (route, version, name) in [
            ("h1", "HTTP/1.1", Some("h1.upstream")),
            ("h2", "HTTP/2.0", Some("h2.upstream")),
            ("terminated", "HTTP/1.1", None),
        ] {
            let seen = secure.get(route, http2).await?.json()?;
            assert_eq!((&seen["version"], seen["server_name"].as_str()), (&json!(version), name));
            assert_eq!(seen["headers"]["x-forwarded-proto"], "https");
        }
    }
    for (route, app) in [("by-route", "secure"), ("by-port", "secure"), ("plain", "plain")] {
        assert_eq!(secure.proxy.get(route, "/").await?.json()?["app"], app);
    }
    assert_eq!(secure.get("plain", false).await?.status, 502);
    Ok(())
}

#[tokio::test]
async fn an_upstream_certificate_must_be_trusted_and_for_the_service() -> Result<()> {
    let tenant = Tenant::new("verified");
    let ours = Authority::new("ours")?;
    let theirs = Authority::new("theirs")?;
    let stranger = secure_app(&theirs.issue(&["stranger.verified"])?, "h2", None).await?;
    let misnamed = secure_app(&ours.issue(&["other.verified"])?, "h2", None).await?;
    tenant.routed("stranger", json!({}), &[stranger.address]).await?;
    tenant.routed("misnamed", json!({}), &[misnamed.address]).await?;
    let secure = Secure::start(&tenant, ours, &[]).await?;
    assert_eq!(
        [secure.get("stranger", true).await?.status, secure.get("misnamed", true).await?.status],
        [502, 502]
    );
    assert!(secure.proxy.logged("route=verified/stranger").await?.contains("UnknownIssuer"));

    let careless =
        Secure::start(&tenant, Authority::new("other")?, &[("KEDA_HTTP_PROXY_TLS_SKIP_VERIFY", "true")])
            .await?;
    assert_eq!(careless.get("misnamed", true).await?.status, 200);
    fs::write(secure.directory.path().join("authorities/theirs.crt"), theirs.pem())?;
    until_equal("trust in the new authority", 200, async || Ok(secure.get("stranger", true).await?.status))
        .await
}

#[tokio::test]
async fn a_self_signed_certificate_that_we_also_serve_is_trusted_upstream() -> Result<()> {
    let tenant = Tenant::new("self-signed");
    let directory = TempDir::new()?;
    let request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=web -addext subjectAltName=DNS:web.self-signed -keyout a.key -out a.crt";
    output_of(Command::new("openssl").args(request.split(' ')).current_dir(&directory)).await?;
    let read = |name| fs::read_to_string(directory.path().join(name));
    let app = secure_app(&Identity { certificate: read("a.crt")?, key: read("a.key")? }, "h2", None).await?;
    tenant.routed("web", json!({}), &[app.address]).await?;
    let store = [("KEDA_HTTP_PROXY_TLS_CERT_STORE_PATHS", directory.path().to_str().context("not text")?)];
    assert_eq!(
        Secure::start(&tenant, Authority::new("ours")?, &store).await?.get("web", true).await?.status,
        200
    );
    Ok(())
}

#[tokio::test]
async fn a_certificate_of_version_1_serves_when_verification_is_off() -> Result<()> {
    let tenant = Tenant::new("version-1");
    let directory = TempDir::new()?;
    let request = "req -new -newkey rsa:2048 -nodes -subj /CN=web -keyout a.key -out a.csr";
    output_of(Command::new("openssl").args(request.split(' ')).current_dir(&directory)).await?;
    // OpenSSL 3.2 began to write version 3 here, and added an option for version 1.
    let sign = "openssl req -in a.csr -x509v1 -key a.key -out a.crt || openssl x509 -req -in a.csr -key a.key -out a.crt";
    let script = format!("{sign}; openssl x509 -in a.crt -text");
    let text = output_of(Command::new("sh").args(["-c", &script]).current_dir(&directory)).await?;
    assert!(text.contains("Version: 1 "), "{text}");
    let read = |name| fs::read_to_string(directory.path().join(name));
    let (certificate, key) = Identity { certificate: read("a.crt")?, key: read("a.key")? }.der()?;
    let pair = CertifiedKey::new(vec![certificate], provider().key_provider.load_private_key(key)?);
    let resolver = Arc::new(SingleCertAndKey::from(pair));
    let careless = Interceptor::start(&tenant, &[("KEDA_HTTP_TLS_SKIP_VERIFY", "true")]).await?;
    let careful = Interceptor::start(&tenant, &[]).await?;
    for (route, version) in [("old", &TLS12), ("new", &TLS13)] {
        let config = ServerConfig::builder_with_provider(provider()).with_protocol_versions(&[version])?;
        let config = config.with_no_client_auth().with_cert_resolver(resolver.clone());
        let app = App::start_at(route, unused_address(), Some(Arc::new(config).into())).await?;
        tenant.routed(route, json!({"target": {"tls": true}}), &[app.address]).await?;
        careless.until_status(route, "/", 200).await?;
        careful.until_status(route, "/", 502).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_proxy_protocol_header_comes_before_the_handshake() -> Result<()> {
    let tenant = Tenant::new("proxied-tls");
    let app = start_app("web").await?;
    tenant.routed("web", json!({"target": {"tls": false}}), &[app.address]).await?;
    let secure = Secure::start(&tenant, Authority::new("ours")?, &[proxy_protocol::ON]).await?;
    for (header, client) in [(proxy_protocol::V1, "192.0.2.7"), (b"", "127.0.0.1")] {
        let mut stream = TcpStream::connect(secure.address).await?;
        stream.write_all(header).await?;
        let mut connection = secure.connect_over(stream, "default.test", false).await?;
        let reply = connection.send(secure.proxy.request("GET", "web", "/").body(full(""))?).await?;
        assert_eq!(reply.json()?["headers"]["x-forwarded-for"], client);
    }
    Ok(())
}

#[tokio::test]
async fn a_client_that_has_negotiated_http2_is_never_answered_in_http1() -> Result<()> {
    let secure = Secure::start(&Tenant::new("bad-preface"), Authority::new("ours")?, &[]).await?;
    let mut stream = secure.secure(TcpStream::connect(secure.address).await?, "default.test", true).await?;
    stream.write_all(b"INVALID CONNECTION PREFACE\r\n\r\n").await?;
    let mut received = Vec::new();
    soon("the close", stream.read_to_end(&mut received)).await??;
    // The fourth byte of a frame is its type, and 4 is SETTINGS.
    assert_eq!(received.get(3), Some(&4), "{}", received.escape_ascii());
    Ok(())
}

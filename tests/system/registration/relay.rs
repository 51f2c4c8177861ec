//! Tests the relay as a process, called as KEDA calls it. Each test has an admin namespace of its own.

use std::{fs, net::SocketAddr};

use rouse_proto::external_scaler::ScaledObjectRef;
use rouse_testkit::{cluster::logs, peers::grpc};
use tonic::{Code, Status};

use super::*;

struct Relay {
    admin: Tenant,
    client: grpc::ScalerClient,
    _process: Process,
}

impl Relay {
    async fn start(admin: &str, watched: &str) -> Result<Self> {
        let admin = Tenant::new(admin).await?;
        let port = unused_port();
        // The shared installation's relay takes this namespace for a tenant's and writes its registrations' status, so
        // this relay must not hold the Lease.
        admin
            .apply(
                "Lease",
                "keda-add-ons-http-relay",
                json!({"spec": {"holderIdentity": "nobody", "leaseDurationSeconds": 3_600}}),
            )
            .await?;
        let settings = [
            ("KEDA_HTTP_RELAY_PORT", &*port.to_string()),
            ("KEDA_HTTP_RELAY_NAMESPACE", &admin.namespace),
            ("KEDA_HTTP_RELAY_ALLOW_ANONYMOUS", "true"),
            ("KEDA_HTTP_RELAY_TIMEOUT", "3s"),
            ("OTEL_PROM_EXPORTER_ENABLED", "false"),
            ("WATCH_NAMESPACE", watched),
        ];
        let process = spawn(&admin, command(&["relay"])?, &settings)?;
        let address = SocketAddr::from(([127, 0, 0, 1], port));
        until_equal("readiness", true, async || grpc::is_serving(address, "readiness").await).await?;
        Ok(Self { admin, client: grpc::scaler(address)?, _process: process })
    }

    /// Returns the scaler's own account of what it was sent.
    async fn describe(&self, namespace: &str, name: &str, more: &[(&str, &str)]) -> Result<Value, Status> {
        let specs = self
            .client
            .clone()
            .get_metric_spec(trigger(namespace, name, &[&[("describe", "")], more].concat()))
            .await?;
        Ok(serde_json::from_str(&specs.get_ref().metric_specs[0].metric_name).unwrap_or_default())
    }

    async fn until_served_by(&self, namespace: &str, name: &str, scaler: &str) -> Result<()> {
        until_equal("the scaler", scaler, async || {
            Ok(self.describe(namespace, name, &[]).await?["scaler"].take())
        })
        .await
    }

    async fn until_refused(&self, namespace: &str, name: &str, cause: &str) -> Result<()> {
        eventually(cause, async || {
            let status = self.describe(namespace, name, &[]).await.err().context("it was served")?;
            ensure!(
                status.message().starts_with(&format!("registration {name:?}: "))
                    && status.message().contains(cause),
                "{status}"
            );
            Ok(())
        })
        .await
    }
}

fn trigger(namespace: &str, name: &str, more: &[(&str, &str)]) -> ScaledObjectRef {
    grpc::trigger(namespace, &[&[("registration", name), ("scalerAddress", "relay:9090")], more].concat())
}

#[tokio::test]
async fn calls_and_streams_pass_with_defaults_and_follow_a_change_of_address() -> Result<()> {
    let relay = Relay::start("relayed", "relayed").await?;
    let first = plain_scaler("first")?;
    let second = plain_scaler("second")?;
    let spec = json!({"metadata": {"threshold": 20, "audit": true, "unsafeSsl": false}, "locked": ["audit"]});
    register(&relay.admin, "relayed", first.address, spec.clone()).await?;
    relay.until_served_by("anywhere", "relayed", "first").await?;
    let sent = relay.describe("anywhere", "relayed", &[("audit", "false"), ("own", "1")]).await?;
    let metadata = json!({"threshold": "20", "audit": "true", "own": "1", "describe": ""});
    assert_eq!(sent, json!({"scaler": "first", "namespace": "anywhere", "metadata": metadata}));

    let mut client = relay.client.clone();
    let pushing = trigger("anywhere", "relayed", &[("push", "")]);
    let mut pushes = client.stream_is_active(pushing.clone()).await?.into_inner();
    assert!(soon("a push", pushes.message()).await??.is_some_and(|push| push.result));
    let mut specs = client.stream_metric_spec(pushing).await?.into_inner();
    assert_eq!(soon("specs", specs.message()).await??.context("none")?.metric_specs[0].target_size, 20);
    let mut idle = client.stream_is_active(trigger("anywhere", "relayed", &[])).await?.into_inner();
    let unsupported = async {
        client.stream_metric_spec(trigger("anywhere", "relayed", &[])).await?.into_inner().message().await
    };
    assert_eq!(unsupported.await.err().map(|status| status.code()), Some(Code::Unimplemented));

    register(&relay.admin, "relayed", second.address, spec).await?;
    relay.until_served_by("anywhere", "relayed", "second").await?;
    // Both streams end with OK, even the one that the scaler does not implement, so that KEDA opens new ones.
    assert_eq!(
        [soon("the end", pushes.message()).await??, soon("the end", idle.message()).await??],
        [None, None]
    );
    Ok(())
}

#[tokio::test]
async fn a_scaler_that_is_unknown_down_or_slow_is_named_and_delays_no_other() -> Result<()> {
    let relay = Relay::start("delayed", "delayed").await?;
    let scaler = plain_scaler("up")?;
    for (name, address) in
        [("well", scaler.address), ("slow", scaler.address), ("down", (unused_ip(), 1).into())]
    {
        register(&relay.admin, name, address, json!({})).await?;
    }
    relay.until_refused("delayed", "down", "refused").await?;
    relay.until_refused("delayed", "missing", "there is none for namespace delayed").await?;
    let slow =
        futures::future::join_all((0..200).map(|_| relay.describe("delayed", "slow", &[("hang", "")])));
    let mut slow = std::pin::pin!(slow);
    tokio::select! {
        biased;
        _ = &mut slow => panic!("the other call came only after the slow ones"),
        served = relay.until_served_by("delayed", "well", "up") => served?,
    }
    for status in slow.await.into_iter().map(Result::unwrap_err) {
        assert_eq!(
            (status.code(), status.message()),
            (Code::DeadlineExceeded, "registration \"slow\": the scaler did not answer within 3s")
        );
    }
    Ok(())
}

#[tokio::test]
async fn credentials_come_from_secrets_or_files_and_are_rotated_in_place() -> Result<()> {
    let relay = Relay::start("rotating", "rotating").await?;
    let old = Authority::new("old")?;
    let new = Authority::new("new")?;
    let admin = &relay.admin;
    let directory = logs()?.join("registered-files");
    let scaler = secure_scaler("secure", &new, "queue.rotating.svc")?;
    admin.apply("Service", "queue", json!({"spec": {"ports": [{"name": "http", "port": 80}]}})).await?;
    admin.endpoints("queue", &[scaler.address]).await?;
    register(admin, "by-secret", "queue:80", json!({"authenticationRef": "client"})).await?;
    relay.until_refused("shop", "by-secret", "TriggerAuthentication rotating/client does not exist").await?;
    authentication(admin, "client", &old).await?;
    relay.until_refused("shop", "by-secret", "certificate").await?;
    authentication(admin, "client", &new).await?;
    relay.until_served_by("shop", "by-secret", "secure").await?;

    fs::create_dir_all(&directory)?;
    fs::write(directory.join("ca.pem"), new.pem())?;
    new.issue(&["client"])?.write(&directory, "client")?;
    let files = json!({"tlsCertFile": directory.join("ca.pem"), "tlsClientCert": directory.join("client.crt"), "tlsClientKey": directory.join("client.key")});
    register(admin, "by-file", "queue:80", json!({ "metadata": files })).await?;
    relay.until_served_by("shop", "by-file", "secure").await?;
    fs::write(directory.join("ca.pem"), old.pem())?;
    relay.until_refused("shop", "by-file", "certificate").await?;

    let sources = admin.get("TriggerAuthentication", "client").await?["spec"].take();
    admin.cluster.apply(&json!({"apiVersion": "keda.sh/v1alpha1", "kind": "ClusterTriggerAuthentication", "metadata": {"name": "rotating"}, "spec": sources})).await?;
    register(
        admin,
        "by-cluster",
        "queue:80",
        json!({"authenticationRef": {"name": "rotating", "kind": "ClusterTriggerAuthentication"}}),
    )
    .await?;
    relay.until_served_by("shop", "by-cluster", "secure").await?;

    admin
        .apply(
            "TriggerAuthentication",
            "from-env",
            json!({"spec": {"env": [{"parameter": "caCert", "name": "CA"}]}}),
        )
        .await?;
    register(admin, "by-env", "queue:80", json!({"authenticationRef": "from-env"})).await?;
    relay.until_refused("shop", "by-env", "uses env, and only secretTargetRef is supported").await
}

#[tokio::test]
async fn a_tenants_registration_leads_only_to_its_own_pods_and_serves_nobody_else() -> Result<()> {
    let tenant = Tenant::new("confined").await?;
    let outside = plain_scaler("outside")?;
    let relay = Relay::start("confining", "confined").await?;
    let external = json!({"spec": {"type": "ExternalName", "externalName": outside.address.ip()}});
    tenant.apply("Service", "alias", external).await?;
    tenant.service("forged", None).await?;
    tenant.endpoints("forged", &[outside.address]).await?;
    let cluster_wide =
        json!({"authenticationRef": {"name": "rotating", "kind": "ClusterTriggerAuthentication"}});
    for (name, address, spec, cause) in [
        ("direct", outside.address.to_string(), json!({}), "Name a Service in confined"),
        ("alias", "alias:8080".into(), json!({}), "is an ExternalName"),
        ("forged", "forged:80".into(), json!({}), "is not a pod of that namespace"),
        (
            "file",
            "forged:80".into(),
            json!({"metadata": {"caCert": "/etc/passwd"}}),
            "only an admin's registration may name files",
        ),
        ("borrowed", "forged:80".into(), cluster_wide, "only an admin's registration may use"),
    ] {
        register(&tenant, name, address, spec).await?;
        relay.until_refused("confined", name, cause).await?;
    }
    relay.until_refused("neighbour", "forged", "there is none for namespace neighbour").await
}

#[tokio::test]
async fn the_relay_does_not_start_open_to_all_unless_told_to() -> Result<()> {
    let refusal = output_of(&mut command(&["relay"])?).await.err().context("it started")?;
    assert!(refusal.to_string().contains("only KEDA may call the relay"), "{refusal}");
    Ok(())
}

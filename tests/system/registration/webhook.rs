//! Tests registered trigger types in users' objects. The API server calls the webhook, and KEDA calls the relay.

use std::fs;

use rouse_testkit::{cluster::logs, peers::grpc};

use super::*;
use crate::operator::tenant;

const RELAY_ADDRESS: &str = "keda-add-ons-http-relay.rouse:9090";

fn scaled_object(tenant: &Tenant, name: &str, trigger: Value) -> Value {
    let spec = json!({"scaleTargetRef": {"name": name}, "pollingInterval": 1, "maxReplicaCount": 3, "triggers": [trigger]});
    tenant.object("ScaledObject", name, json!({ "spec": spec }))
}

async fn kubectl_apply(tenant: &Tenant, object: &Value, flags: &[&str]) -> Result<Value> {
    let file = logs()?.join(format!("manifest.{}.json", unused_port()));
    fs::write(&file, object.to_string())?;
    tenant.kubectl(&[&["apply", "--filename", &file.display().to_string()], flags].concat()).await?;
    tenant.cluster.get(object).await
}

/// Waits until triggers of this type are rewritten, since the API server takes a moment to follow a change to the
/// webhook's configuration.
async fn until_rewritten(tenant: &Tenant, kind: &str) -> Result<()> {
    let probe = scaled_object(tenant, "probe", json!({"type": kind, "metadata": {}}));
    let (api, _) = tenant.cluster.locate(&probe)?;
    let params = kube::api::PostParams { dry_run: true, ..Default::default() };
    let stored_type = async || {
        Ok(api.create(&params, &serde_json::from_value(probe.clone())?).await?.data["spec"]["triggers"][0]["type"].take())
    };
    until_equal("the webhook", "external-push", stored_type).await
}

#[tokio::test]
async fn a_scaled_object_and_a_scaled_job_use_a_scaler_over_mutual_tls_by_name_alone() -> Result<()> {
    let admin = Installation::admin().await?;
    let tenant = tenant("by-name").await?;
    let authority = Authority::new("theirs")?;
    let scaler = secure_scaler("theirs", &authority, "external-scaler-service")?;
    admin.service("external-scaler-service", None).await?;
    admin.endpoints("external-scaler-service", &[scaler.address]).await?;
    authentication(&admin, "my-ta", &authority).await?;
    let spec = json!({"metadata": {"unsafeSsl": false, "threshold": 10}, "authenticationRef": "my-ta"});
    register(&admin, "my-awesome-scaler", "external-scaler-service:80", spec).await?;
    condition(&admin, ESR, "my-awesome-scaler", REGISTERED).await?;
    condition(&admin, ESR, "my-awesome-scaler", REACHABLE).await?;
    until_rewritten(&tenant, "my-awesome-scaler").await?;

    let object = scaled_object(
        &tenant,
        "web",
        json!({"type": "my-awesome-scaler", "name": "mine", "metadata": {"value": 20, "fooConfig": true}}),
    );
    let expected = json!([{
        "type": "external-push",
        "name": "mine",
        "metadata": {"value": "20", "fooConfig": "true", "registration": "my-awesome-scaler", "scalerAddress": RELAY_ADDRESS, "enableTLS": "true"},
        "authenticationRef": {"kind": "ClusterTriggerAuthentication", "name": "keda-add-ons-http-mtls"},
    }]);
    assert_eq!(kubectl_apply(&tenant, &object, &[]).await?["spec"]["triggers"], expected);
    tenant.until("Deployment", "web", "/spec/replicas", json!(2)).await?;

    // The empty `resources` is spelled out, or KEDA's own update would add it and a client-side apply would remove it
    // again.
    let pod = json!({"containers": [{"name": "work", "image": "rouse-testkit", "args": ["app"], "resources": {}, "env": [{"name": "APP_NAME", "value": "job"}]}]});
    let triggers = [json!({"type": "my-awesome-scaler", "metadata": {"value": "10"}})];
    let spec = json!({"jobTargetRef": {"template": {"spec": pod}}, "pollingInterval": 1, "maxReplicaCount": 1, "triggers": triggers});
    let job = tenant.object("ScaledJob", "batch", json!({ "spec": spec }));
    assert_eq!(
        kubectl_apply(&tenant, &job, &["--server-side"]).await?["spec"]["triggers"][0]["type"],
        "external"
    );
    until_equal("a Job", 1, async || {
        Ok(tenant.items("apis/batch/v1", "jobs?labelSelector=scaledjob.keda.sh/name%3Dbatch").await?.len())
    })
    .await?;
    admin.until(ESR, "my-awesome-scaler", "/status/users", json!(2)).await?;

    // After KEDA's own updates, either way of applying again changes nothing and meets no conflict.
    for (manifest, flags) in [(&object, &[][..]), (&job, &["--server-side"]), (&job, &[])] {
        let before = tenant.cluster.get(manifest).await?;
        let after = kubectl_apply(&tenant, manifest, flags).await?;
        assert_eq!(
            (&after["spec"], &after["metadata"]["generation"]),
            (&before["spec"], &before["metadata"]["generation"])
        );
    }

    let changed = json!({"spec": {"metadata": {"threshold": 5}}});
    admin.patch(ESR, "my-awesome-scaler", changed).await?;
    let target = "/spec/metrics/0/external/target/averageValue";
    tenant.until("HorizontalPodAutoscaler", "keda-hpa-web", target, json!("5")).await?;

    let relay = admin.pods_behind(&format!("{PREFIX}-relay")).await?[0];
    let anonymous = grpc::scaler(SocketAddr::new(relay.ip(), 9090))?
        .is_active(grpc::trigger("by-name", &[("registration", "my-awesome-scaler")]))
        .await;
    assert!(anonymous.is_err(), "{anonymous:?}");
    admin.delete("Secret", "my-ta").await?;
    condition(&admin, ESR, "my-awesome-scaler", ["Reachable", "False", "BadCredentials"]).await?;
    register(&admin, "my-awesome-scaler", "external-scaler-service:81", json!({})).await?;
    condition(&admin, ESR, "my-awesome-scaler", ["Reachable", "False", "Unreachable"]).await.map(drop)
}

#[tokio::test]
async fn a_tenants_late_registration_repairs_its_users_and_no_one_elses() -> Result<()> {
    let neighbour = tenant("late-neighbour").await?;
    let tenant = tenant("late").await?;
    let authority = Authority::new("own")?;
    let trigger = json!({"type": "queue.example.com", "metadata": {"value": "1", "threshold": "1"}});
    let [own, theirs] =
        [&tenant, &neighbour].map(|namespace| scaled_object(namespace, "web", trigger.clone()));
    kubectl_apply(&tenant, &own, &["--server-side"]).await?;
    neighbour.cluster.apply(&theirs).await?;

    tls_secret(&tenant, "queue", &authority).await?;
    tenant.deployment("queue").await?;
    let container = json!({
        "name": "app", "image": "rouse-testkit", "args": ["scaler"],
        "volumeMounts": [{"name": "tls", "mountPath": "/tls"}], "readinessProbe": {"tcpSocket": {"port": PORT}},
    });
    let pod =
        json!({"containers": [container], "volumes": [{"name": "tls", "secret": {"secretName": "queue"}}]});
    tenant.patch("Deployment", "queue", json!({"spec": {"replicas": 1, "template": {"spec": pod}}})).await?;
    tenant.until_rolled_out("queue", 1).await?;
    authentication(&tenant, "client", &authority).await?;
    register(&tenant, "queue.example.com", "queue:80", json!({"authenticationRef": {"name": "client"}}))
        .await?;

    tenant.until("Deployment", "web", "/spec/replicas", json!(1)).await?;
    let repaired = tenant.cluster.get(&own).await?;
    assert_eq!(
        kubectl_apply(&tenant, &own, &["--server-side"]).await?["metadata"]["generation"],
        repaired["metadata"]["generation"]
    );
    assert_eq!(neighbour.cluster.apply(&theirs).await?["spec"]["triggers"][0], trigger);
    tenant.until(ESR, "queue.example.com", "/status/users", json!(1)).await
}

#[tokio::test]
async fn the_users_of_a_deleted_registration_get_the_targets_of_the_next() -> Result<()> {
    const NAME: &str = "succeeded.example.com";
    let admin = Installation::admin().await?;
    let tenant = tenant("succeeded").await?;
    let scaler = plain_scaler("succeeded")?;
    let threshold = |value: &str| json!({"metadata": {"threshold": value}});
    register(&admin, NAME, scaler.address, threshold("7")).await?;
    let spec = json!({"metadata": {"scalerAddress": scaler.address.to_string(), "threshold": "9"}});
    let next = json!({
        "apiVersion": "scalers.keda.sh/v1alpha1",
        "kind": "ClusterExternalScalerRegistration",
        "metadata": {"name": NAME},
        "spec": spec,
    });
    tenant.cluster.apply(&next).await?;
    condition(&admin, ESR, NAME, REACHABLE).await?;
    until_rewritten(&tenant, NAME).await?;
    let trigger = json!({"type": NAME, "metadata": {"value": "0"}});
    tenant.cluster.apply(&scaled_object(&tenant, "web", trigger)).await?;
    let target = "/spec/metrics/0/external/target/averageValue";
    tenant.until("ScaledObject", "web", "/status/hpaName", json!("keda-hpa-web")).await?;
    tenant.until("HorizontalPodAutoscaler", "keda-hpa-web", target, json!("7")).await?;

    admin.delete(ESR, NAME).await?;
    tenant.until("HorizontalPodAutoscaler", "keda-hpa-web", target, json!("9")).await
}

#[tokio::test]
async fn a_cluster_registration_follows_labels_and_a_trigger_cannot_override_it() -> Result<()> {
    let tenant = tenant("selected").await?;
    let scaler = plain_scaler("cluster")?;
    let spec = json!({
        "metadata": {"scalerAddress": scaler.address, "threshold": 5},
        "locked": ["threshold"],
        "namespaceSelector": {"matchLabels": {"tier": "gold"}},
    });
    let registration = json!({"apiVersion": "scalers.keda.sh/v1alpha1", "kind": "ClusterExternalScalerRegistration", "metadata": {"name": "gold"}, "spec": spec});
    tenant.cluster.apply(&registration).await?;
    until_equal("both conditions", ["True"; 2], async || {
        let status = &tenant.cluster.get(&registration).await?["status"];
        Ok([0, 1].map(|index| string(&status["conditions"][index]["status"]).to_owned()))
    })
    .await?;
    let with = |fields| {
        scaled_object(&tenant, "web", merged(json!({"type": "gold", "metadata": {"value": "1"}}), fields))
    };
    assert_eq!(tenant.cluster.apply(&with(json!({}))).await?["spec"]["triggers"][0]["type"], "gold");
    tenant.kubectl(&["label", "namespace", "selected", "tier=gold"]).await?;
    tenant.until("Deployment", "web", "/spec/replicas", json!(1)).await?;

    for (fields, cause) in [
        (
            json!({"metadata": {"scalerAddress": "elsewhere:1"}}),
            "spec.triggers[0].metadata.scalerAddress: comes from the registration",
        ),
        (json!({"metadata": {"threshold": "500"}}), "metadata.threshold: is locked"),
        (json!({"authenticationRef": {"name": "theirs"}}), "credentials come from the registration"),
    ] {
        let refusal = tenant.cluster.apply(&with(fields)).await.err().context(cause)?;
        assert!(refusal.to_string().contains(cause), "{refusal}");
    }
    register(&tenant, "cron", "queue:80", json!({})).await?;
    assert!(
        condition(&tenant, ESR, "cron", ["Ready", "False", "ReservedName"]).await?.contains("with a dot")
    );
    Ok(())
}

#[tokio::test]
async fn an_earlier_user_that_cannot_be_repaired_is_told_why_and_can_still_be_edited() -> Result<()> {
    let tenant = tenant("beyond-repair").await?;
    let with =
        |region| scaled_object(&tenant, "web", json!({"type": "regional", "metadata": {"region": region}}));
    tenant.cluster.apply(&with("us")).await?;
    register(&tenant, "regional", "web:80", json!({"metadata": {"region": "eu"}, "locked": ["region"]}))
        .await?;
    assert!(tenant.until_event("web", "InvalidTrigger").await?.contains("metadata.region: is locked"));
    tenant.patch("ScaledObject", "web", json!({"spec": {"maxReplicaCount": 9}})).await?;
    tenant.kubectl(&["annotate", "scaledobject", "web", "note=kept"]).await?;

    // A web server does not count as a reachable scaler either.
    tenant.patch("Deployment", "web", json!({"spec": {"replicas": 1}})).await?;
    eventually("the web server's answer", async || {
        let message = condition(&tenant, ESR, "regional", ["Reachable", "False", "Unreachable"]).await?;
        ensure!(message.contains("protocol error"), "{message}");
        Ok(())
    })
    .await?;
    let corrected = json!({"spec": {"triggers": with("eu")["spec"]["triggers"]}});
    assert_eq!(
        tenant.patch("ScaledObject", "web", corrected).await?["spec"]["triggers"][0]["type"],
        "external-push"
    );
    Ok(())
}

#[tokio::test]
async fn our_own_scaler_is_a_type_too_and_needs_no_relay() -> Result<()> {
    let rouse = Installation::get().await?;
    let tenant = tenant("own-type").await?;
    tenant.route("web", json!({})).await?;
    until_rewritten(&tenant, "keda-http").await?;
    let stored = tenant
        .cluster
        .apply(&scaled_object(
            &tenant,
            "web",
            json!({"type": "keda-http", "metadata": {"interceptorRoute": "web"}}),
        ))
        .await?;
    assert_eq!(
        stored["spec"]["triggers"][0]["metadata"],
        json!({"interceptorRoute": "web", "scalerAddress": Installation::SCALER_ADDRESS})
    );
    condition(&tenant, IR, "web", SCALABLE).await?;
    tenant.wakes_through(rouse.interceptors[0], "web").await
}

#[tokio::test]
async fn the_webhook_rotates_its_certificate_takes_a_supplied_one_and_blocks_nothing_else_when_down()
-> Result<()> {
    in_own_cluster(async || {
        // Of two single-tenant installations, only one has the webhook.
        let red = Tenant::new("red").await?;
        let blue = Tenant::new("blue").await?;
        let operator = json!({"extraEnvs": {"KEDA_HTTP_OPERATOR_WEBHOOK_ROTATION": "4s"}});
        let values = json!({"fullnameOverride": "red", "watchNamespace": "red", "registrations": {"enabled": true}, "operator": operator});
        let release = Release::install("admin", "red", values).await?;
        let values = json!({"fullnameOverride": "blue", "watchNamespace": "blue", "crds": {"install": false}});
        let admin = &release.admin;
        let _other = Release::install("admin", "blue", values).await?;
        until_rewritten(&red, "keda-http").await?;
        let own = |tenant| scaled_object(tenant, "web", json!({"type": "keda-http", "metadata": {"interceptorRoute": "web"}}));
        let stored = blue.cluster.apply(&own(&blue)).await?;
        assert_eq!(stored["spec"]["triggers"][0]["metadata"]["scalerAddress"], "blue-external-scaler.admin:9090");

        // Each change of the CA bundle makes the API server connect again.
        let files = async || anyhow::Ok(admin.get("Secret", "red-webhook").await?["data"].take());
        let first = files().await?;
        let mut failures = Vec::new();
        until_equal("every certificate to be replaced", true, async || {
            failures.extend(red.cluster.apply(&own(&red)).await.err());
            let now = files().await?;
            Ok(first.as_object().context("no data")?.keys().all(|name| now[name].is_null()))
        })
        .await?;
        assert!(failures.is_empty(), "{failures:?}");

        let authority = Authority::new("supplied")?;
        let Identity { certificate, key } = authority.issue(&["red-webhook.admin.svc"])?;
        admin.patch("Secret", "red-webhook", json!({"stringData": {"ca.crt": authority.pem(), "tls.crt": certificate, "tls.key": key}})).await?;
        let configuration = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration", "metadata": {"name": "red-webhook"}});
        let trusted = async || Ok(admin.cluster.get(&configuration).await?["webhooks"][0]["clientConfig"]["caBundle"].take());
        until_equal("the supplied authority", files().await?["ca.crt"].take(), trusted).await?;
        until_rewritten(&red, "keda-http").await?;

        register(&red, "queue", "queue:80", json!({})).await?;
        admin.delete("Secret", "red-webhook").await?;
        condition(&red, ESR, "queue", ["Ready", "False", "NoCertificate"]).await?;

        admin.patch("Deployment", "red-controller-manager", json!({"spec": {"replicas": 0}})).await?;
        until_equal("no webhook", 0, async || Ok(admin.pods_behind("red-webhook").await?.len())).await?;
        let refusal = red.cluster.apply(&own(&red)).await.err().context("a raw type was stored")?;
        assert!(refusal.to_string().contains("failed calling webhook"), "{refusal}");
        red.patch("ScaledObject", "web", json!({"spec": {"maxReplicaCount": 9}})).await?;
        red.cluster.apply(&scaled_object(&red, "timed", json!({"type": "cron", "metadata": {}}))).await?;
        red.delete("ScaledObject", "web").await?;
        red.until_gone("ScaledObject", "web").await
    })
    .await
}

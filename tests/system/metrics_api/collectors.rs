//! Tests annotations and sources that are wrong, slow or out of bounds.

use std::fs;

use rouse_testkit::{
    cluster::{documents, faults::signal_pod},
    peers::{
        nginx::Nginx,
        relay::{Mode, Relay},
    },
};

use super::*;

#[tokio::test]
async fn a_fault_is_named_on_its_hpa_and_is_never_a_number() -> Result<()> {
    in_own_cluster_with(Keda::Absent, async || {
        let monitoring = Monitoring::start().await?;
        let allowed = unused_ip();
        let prometheus = json!({"url": monitoring.url(), "aliases": {"spare": monitoring.url()}});
        let _release =
            install_without_keda(json!({"prometheus": prometheus, "allowedDestinations": [allowed]})).await?;
        tokio::try_join!(annotations(), queries(), sources(allowed), destinations(), pods()).map(drop)
    })
    .await
}

async fn annotations() -> Result<()> {
    let tenant = Tenant::new("annotated").await?;
    for (name, collector, keys, expected) in [
        ("misspelt", "promethus", &[("query", "1")][..], "there is no collector \"promethus\""),
        ("empty", "prometheus", &[], "metric-config.external.empty.prometheus/query: is missing"),
        ("slow", "prometheus", &[("query", "1"), ("interval", "soon")], "slow.prometheus/interval"),
        ("extra", "prometheus", &[("query", "1"), ("qeury", "2")], "extra.prometheus/qeury: has no effect"),
        (
            "alias",
            "prometheus",
            &[("query", "1"), ("prometheus-server-alias", "x")],
            "metricsApi.prometheus.aliases",
        ),
        ("vendor", "zmon", &[], "out of scope"),
    ] {
        collect(&tenant, name, collector, keys).await?;
        let message = tenant.until_event(name, "InvalidMetricConfig").await?;
        assert!(message.contains(expected) && message.contains("has the collectors prometheus"), "{message}");
    }
    assert!(tenant.events("InvalidMetricConfig").await?.iter().all(|event| event.starts_with("Warning")));
    until_error(&tenant, EXTERNAL, "empty", "is missing").await?;
    collect(&tenant, "empty", "prometheus", &[("query", "1.5"), ("prometheus-server-alias", "spare")])
        .await?;
    until_value(&tenant, EXTERNAL, "empty", "1500m").await?;
    until_error(&Tenant::new("unrelated").await?, EXTERNAL, "empty", "no HPA in namespace unrelated").await
}

async fn queries() -> Result<()> {
    let tenant = Tenant::new("queried").await?;
    for (name, query, cause) in [
        ("nan", "0/0", "gives NaN"),
        ("absent", "no_such_series", "has no result"),
        ("broken", "sum(", "not valid PromQL"),
        ("refused", r#"label_replace(vector(1), "a", "b", "c", "(")"#, "Prometheus says"),
        ("several", r#"vector(1) or label_replace(vector(2), "a", "b", "", "")"#, "several series"),
        ("foreign", r#"up{namespace="other"}"#, "may read only its own namespace"),
    ] {
        collect(&tenant, name, "prometheus", &[("query", query)]).await?;
        until_error(&tenant, EXTERNAL, name, cause).await?;
        let message = tenant.until_event(name, "MetricUnavailable").await?;
        assert!(
            message.contains(cause) && message.contains(&format!("external.{name}.prometheus")),
            "{message}"
        );
    }
    Ok(())
}

async fn fetch(tenant: &Tenant, name: &str, url: &str) -> Result<()> {
    collect(tenant, name, "json-path", &[("endpoint", url), ("json-key", "$.n")]).await
}

async fn sources(ip: std::net::IpAddr) -> Result<()> {
    let tenant = Tenant::new("fetching").await?;
    let address = SocketAddr::new(ip, 80);
    let config = format!("server {{ listen {address}; location /moved {{ return 302 /small; }} }}");
    let nginx = Nginx::start(Command::new("nginx"), address, 64, &config).await?;
    fs::write(nginx.root().join("small"), r#"{"n": 7}"#)?;
    fs::write(nginx.root().join("large"), format!(r#"{{"n": 7}}{}"#, " ".repeat(1 << 20)))?;
    for (name, cause) in
        [("moved", "redirects are not followed"), ("large", "larger than 1 MiB"), ("lost", "404")]
    {
        fetch(&tenant, name, &format!("http://{ip}/{name}")).await?;
        until_error(&tenant, EXTERNAL, name, cause).await?;
    }

    collect(
        &tenant,
        "early",
        "json-path",
        &[("endpoint", &format!("http://{ip}/late")), ("json-key", "$.n"), ("interval", "1h")],
    )
    .await?;
    until_error(&tenant, EXTERNAL, "early", "404").await?;
    fs::write(nginx.root().join("late"), format!(r#"{{"n": 6}}{}"#, " ".repeat(1 << 19)))?;
    until_value(&tenant, EXTERNAL, "early", "6").await?;

    let relay = Relay::start(SocketAddr::new(ip, 81), address).await?;
    for (name, server) in [("stalling", relay.address), ("steady", address)] {
        fetch(&tenant, name, &format!("http://{server}/small")).await?;
        until_value(&tenant, EXTERNAL, name, "7").await?;
    }
    relay.set(Mode::Mute);
    until_error(&tenant, EXTERNAL, "stalling", "stale").await?;
    fs::write(nginx.root().join("small"), r#"{"n": 8}"#)?;
    until_value(&tenant, EXTERNAL, "steady", "8").await?;
    until_error(&tenant, EXTERNAL, "stalling", "no answer within 15s").await
}

async fn destinations() -> Result<()> {
    let owner = Tenant::new("owner").await?;
    let other = Tenant::new("other").await?;
    let pod = running_app(&owner, "queue").await?;
    let outside = App::start("outside").await?;
    store(pod, json!({"n": 5})).await?;
    for (name, host) in [("by-name", "queue.owner.svc".to_owned()), ("by-address", pod.to_string())] {
        for tenant in [&owner, &other] {
            fetch(tenant, name, &format!("http://{host}/stats")).await?;
        }
        until_value(&owner, EXTERNAL, name, "5").await?;
        until_error(&other, EXTERNAL, name, "metricsApi.allowedDestinations").await?;
    }
    other.service("disguise", None).await?;
    other.endpoints("disguise", &[outside.address]).await?;
    fetch(&other, "disguised", "http://disguise/stats").await?;
    until_error(&other, EXTERNAL, "disguised", "not a pod of that namespace").await?;
    collect(
        &other,
        "server",
        "prometheus",
        &[("query", "1"), ("prometheus-server", &format!("http://{}", outside.address))],
    )
    .await?;
    until_error(&other, EXTERNAL, "server", "metricsApi.allowedDestinations").await?;
    assert_eq!(outside.requests(), 0);
    Ok(())
}

async fn pods() -> Result<()> {
    let tenant = Tenant::new("podded").await?;
    running_app(&tenant, "worker").await?;
    tenant.patch("Deployment", "worker", json!({"spec": {"replicas": 2}})).await?;
    tenant.until_rolled_out("worker", 2).await?;
    let often = json!({"annotations": {"metric-config.pods.queue-length.json-path/interval": "2s"}});
    tenant
        .cluster
        .apply(&merged(
            documented(&tenant, "worker")?,
            json!({"metadata": often, "spec": {"minReplicas": 2, "maxReplicas": 2}}),
        ))
        .await?;
    let pods = tenant.list("pods", &[]).await?;
    signal_pod(&pods[0], Signal::STOP).await?;
    let healthy = format!("{}:8080", string(&pods[1]["status"]["podIP"])).parse()?;
    let path = "pods/*/queue-length?labelSelector=app%3Dworker";
    store(healthy, json!({"queue": {"length": 1}})).await?;
    until_value(&tenant, CUSTOM, path, "1").await?;
    let named = format!("pod {}: there was no answer", string(&pods[0]["metadata"]["name"]));
    until_equal(&named, true, async || {
        Ok(tenant.events("MetricUnavailable").await?.concat().contains(&named))
    })
    .await?;
    store(healthy, json!({"queue": {"length": 2}})).await?;
    let next = eventually("a new sample", async || {
        Some(read(&tenant, CUSTOM, path).await.ok())
            .filter(|value| value.as_deref() != Some("1"))
            .context("the old one")
    });
    assert_eq!(next.await?.as_deref(), Some("2"), "a pod that hangs made the other's value stale");
    Ok(())
}

#[tokio::test]
#[cfg_attr(not(test_data = "manifests"), ignore = "needs published manifests; see CONTRIBUTING.md")]
async fn published_hpas_are_understood() -> Result<()> {
    in_own_cluster_with(Keda::Absent, async || {
        let monitoring = Monitoring::start().await?;
        let _release = install_without_keda(json!({"prometheus": {"url": monitoring.url()}})).await?;
        published().await
    })
    .await
}

/// Applies published HPAs. Some have an API version that has gone, but their fields are those of v2.
async fn published() -> Result<()> {
    let directory = test_data("manifests")?;
    let tenant = Tenant::new("published").await?;
    for file in ["hpa-01.yaml", "hpa-04.yaml", "hpa-05.yaml"] {
        let hpa = documents(&fs::read_to_string(directory.join(file))?)?.pop().context("no HPA")?;
        let moved = json!({"apiVersion": "autoscaling/v2", "metadata": {"namespace": tenant.namespace}});
        tenant.cluster.apply(&merged(hpa, moved)).await?;
    }
    for path in [
        "potato-queue-depth?labelSelector=type%3Dprometheus",
        "prometheus-query?labelSelector=query-name%3Dprocessed-requests-per-second",
    ] {
        until_error(&tenant, EXTERNAL, path, "the query has no result").await?;
    }
    // kube-metrics-adapter has no Prometheus collector for pods either.
    assert!(
        tenant.until_event("doc-parse", "InvalidMetricConfig").await?.contains("for this type of metric")
    );
    assert_eq!(tenant.events("InvalidMetricConfig").await?.len(), 1);
    Ok(())
}

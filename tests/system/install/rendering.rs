//! What the chart makes of its values.

use std::fs;

use rouse_testkit::cluster::{documents, in_checkout, logs};
use tokio::task::JoinSet;

use crate::support::*;

pub(crate) async fn render(values: Value) -> Result<Vec<Value>> {
    let file = logs()?.join(format!("values.{}.json", unused_port()));
    fs::write(&file, values.to_string())?;
    let mut helm = Command::new("helm");
    helm.args(["template", "web", "--namespace=admin", "--values"]).arg(file).arg(in_checkout("helm/rouse"));
    documents(&output_of(&mut helm).await?)
}

pub(super) fn find<'a>(objects: &'a [Value], kind: &str, suffix: &str) -> &'a Value {
    let is_it = |object: &&Value| {
        object["kind"] == kind && object["metadata"]["name"] == format!("{PREFIX}-{suffix}")
    };
    objects.iter().find(is_it).unwrap_or_else(|| panic!("no {kind} {suffix}"))
}

fn container<'a>(objects: &'a [Value], suffix: &str) -> &'a Value {
    &find(objects, "Deployment", suffix)["spec"]["template"]["spec"]["containers"][0]
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn variable<'a>(container: &'a Value, name: &str) -> Vec<&'a str> {
    items(&container["env"])
        .filter(|variable| variable["name"] == name)
        .map(|variable| string(&variable["value"]))
        .collect()
}

#[tokio::test]
async fn services_have_the_add_ons_names_and_ports() -> Result<()> {
    let objects = render(json!({"interceptor": {"tls": {"enabled": true}}})).await?;
    for (suffix, expected) in [
        ("interceptor-proxy", "proxy:8080 proxy-tls:8443"),
        ("interceptor-admin", "admin:9090"),
        ("interceptor-metrics", "metrics:2223"),
        ("external-scaler", "grpc:9090 metrics:2223"),
        ("controller-manager-metrics-service", "metrics:8443"),
    ] {
        let ports = items(&find(&objects, "Service", suffix)["spec"]["ports"]);
        let ports: Vec<_> = ports.map(|port| format!("{}:{}", string(&port["name"]), port["port"])).collect();
        assert_eq!(ports.join(" "), expected);
    }
    Ok(())
}

#[tokio::test]
async fn the_add_ons_values_reach_the_pods() -> Result<()> {
    let objects = render(json!({
        "interceptor": {
            "replicas": {"waitTimeout": "20s"},
            "terminationGracePeriodSeconds": 45,
            "coldStart": {"maxPendingRequests": 1_000_000},
            "tls": {"enabled": true, "certPath": "/new", "cert_path": "/old", "minVersion": 1.3, "caDirs": ["/a", "/b"]},
            "extraEnvs": {"KEDA_HTTP_MAX_IDLE_CONNS": 0, "NOTE": "a: \"b\"\n#c"},
        },
        "operator": {"watchNamespace": "shop"},
        "securityContext": {"scaler": {"runAsUser": 7}},
        "profiling": {"interceptor": {"enabled": true}},
    }))
    .await?;
    let interceptor = container(&objects, "interceptor");
    for (name, expected) in [
        ("KEDA_HTTP_READINESS_TIMEOUT", "20s"),
        ("KEDA_HTTP_DRAIN_TIMEOUT", "30s"),
        ("KEDA_HTTP_COLD_START_MAX_PENDING_REQUESTS", "1000000"),
        ("KEDA_HTTP_PROXY_TLS_CERT_PATH", "/old"),
        ("KEDA_HTTP_TLS_MIN_VERSION", "1.3"),
        ("KEDA_HTTP_TLS_CA_DIRS", "/a,/b"),
        ("KEDA_HTTP_MAX_IDLE_CONNS", "0"),
        ("NOTE", "a: \"b\"\n#c"),
    ] {
        assert_eq!(variable(interceptor, name), [expected], "{name}");
    }
    assert_eq!(variable(container(&objects, "controller-manager"), "WATCH_NAMESPACE"), ["shop"]);
    assert_eq!(variable(interceptor, "WATCH_NAMESPACE"), [""; 0]);
    let unlimited = render(json!({"interceptor": {"readinessTimeout": 0, "drainTimeout": 0}})).await?;
    for name in ["KEDA_HTTP_READINESS_TIMEOUT", "KEDA_HTTP_DRAIN_TIMEOUT"] {
        assert_eq!(variable(container(&unlimited, "interceptor"), name), ["0"]);
    }
    assert_eq!(container(&objects, "external-scaler")["securityContext"], json!({"runAsUser": 7}));
    assert_eq!(interceptor["securityContext"].get("scaler"), None);
    Ok(())
}

#[tokio::test]
async fn the_values_that_widen_a_safe_default_reach_the_pods() -> Result<()> {
    let objects = render(json!({
        "interceptor": {"allowedDestinations": ["10.20.0.0/16", "*.a.test"], "trustedProxies": ["192.0.2.0/24"]},
        "metricsApi": {"triggers": {"enabled": true}, "prometheus": {"unconfinedNamespaces": ["shop", "blog"]}},
    }))
    .await?;
    for (component, name, expected) in [
        ("interceptor", "KEDA_HTTP_ALLOWED_DESTINATIONS", "10.20.0.0/16,*.a.test"),
        ("interceptor", "KEDA_HTTP_TRUSTED_PROXIES", "192.0.2.0/24"),
        ("metrics-api", "KEDA_HTTP_METRICS_API_PROMETHEUS_UNCONFINED_NAMESPACES", "shop,blog"),
    ] {
        assert_eq!(variable(container(&objects, component), name), [expected], "{name}");
    }
    let by_variable =
        render(json!({"interceptor": {"extraEnvs": {"KEDA_HTTP_TRUSTED_PROXIES": "::/0"}}})).await?;
    assert_eq!(variable(container(&by_variable, "interceptor"), "KEDA_HTTP_TRUSTED_PROXIES"), ["::/0"]);
    Ok(())
}

#[tokio::test]
async fn the_scaler_may_scale_workloads_only_for_bursts_or_direct_wakes() -> Result<()> {
    for (scaler, wakes, may_scale) in [
        (json!({}), "true", true),
        (json!({"bursts": false}), "false", false),
        (json!({"bursts": false, "directWake": true}), "true", true),
        (json!({"directWake": false}), "false", true),
    ] {
        let objects = render(json!({ "scaler": scaler })).await?;
        assert_eq!(variable(container(&objects, "external-scaler"), "KEDA_HTTP_SCALER_DIRECT_WAKE"), [wakes]);
        let rules = find(&objects, "ClusterRole", "external-scaler")["rules"].to_string();
        assert_eq!(rules.contains("*/scale"), may_scale, "{scaler}");
    }
    Ok(())
}

#[tokio::test]
async fn values_that_would_not_do_what_they_seem_to_are_refused_by_name() -> Result<()> {
    for (values, cause) in [
        (json!({"interceptor": {"replicas": {"mni": 2}}}), "mni"),
        (json!({"watchNamespaces": "shop"}), "watchNamespaces"),
        (json!({"interceptor": {"requestTimeout": 30}}), "requestTimeout"),
        (json!({"logging": {"scaler": {"level": "inof"}}}), "level"),
        (json!({"interceptor": {"replicas": {"min": 0}}}), "min"),
        (json!({"interceptor": {"replicas": {"min": 60}}}), "must not exceed"),
        (
            json!({"metricsApi": {"external": {"keda": {"enabled": true}}}}),
            "needs metricsApi.external.enabled",
        ),
        (
            json!({"metricsApi": {"custom": {"enabled": true}}, "mtls": {"generateCertificates": false}}),
            "caBundle",
        ),
        (json!({"hostOwnership": {"allowCatchAlls": false}}), "would not be enforced"),
        (
            json!({"images": {"scaler": "mirror.test/http-add-on-scaler"}}),
            "images.scaler names the add-on's image",
        ),
    ] {
        let error = format!("{:#}", render(values).await.err().context(cause)?);
        assert!(error.contains(cause), "{error}");
    }
    Ok(())
}

fn selects(selector: &Value, labels: &Value) -> bool {
    let equal =
        selector["matchLabels"].as_object().into_iter().flatten().all(|(name, value)| labels[name] == *value);
    equal
        && items(&selector["matchExpressions"])
            .all(|term| term["operator"] == "Exists" && labels[string(&term["key"])].is_string())
}

/// Returns whether `client` may reach a port of `server`. The test cluster enforces no NetworkPolicy, so this function
/// reads the policies as a network plugin would.
fn reaches(objects: &[Value], (namespace, client): (&str, &Value), server: &Value, port: u16) -> bool {
    let policies = objects.iter().filter(|object| object["kind"] == "NetworkPolicy");
    let policies: Vec<_> =
        policies.filter(|policy| selects(&policy["spec"]["podSelector"], server)).collect();
    let is_client = |peer: &Value| {
        let in_namespace = match &peer["namespaceSelector"] {
            Value::Null => namespace == "admin",
            selector => selects(selector, &json!({"kubernetes.io/metadata.name": namespace})),
        };
        peer["ipBlock"].is_null() && in_namespace && selects(&peer["podSelector"], client)
    };
    let mut rules = policies.iter().flat_map(|policy| items(&policy["spec"]["ingress"]));
    policies.is_empty()
        || rules.any(|rule| {
            items(&rule["ports"]).any(|open| {
                (open["port"].as_u64()..=open["endPort"].as_u64().or(open["port"].as_u64()))
                    .contains(&Some(port.into()))
            }) && (rule["from"].is_null() || items(&rule["from"]).any(is_client))
        })
}

#[tokio::test]
async fn network_policies_open_the_admin_port_to_scalers_and_the_scaler_to_keda() -> Result<()> {
    let objects = render(
        json!({"keda": {"namespace": "autoscaling"}, "networkPolicy": {"metricsFrom": ["observability"]}}),
    )
    .await?;
    let shared =
        |suffix| find(&objects, "Deployment", suffix)["spec"]["template"]["metadata"]["labels"].clone();
    let tenants = |component| json!({"http.keda.sh/fleet": "mall", "app.kubernetes.io/component": component});
    let scalers = [shared("external-scaler"), tenants("scaler")];
    let keda = json!({"app": "keda-operator"});
    let to_relay = |client| reaches(&objects, client, &shared("relay"), 9090);
    assert_eq!(
        [("autoscaling", &keda), ("shop", &keda), ("admin", &scalers[0])].map(to_relay),
        [true, false, false]
    );
    for (interceptor, scaler) in [shared("interceptor"), tenants("interceptor")].iter().zip(&scalers) {
        let open_to = |client| {
            let ports = [(interceptor, 8080), (interceptor, 2223), (interceptor, 9090), (scaler, 9090)];
            ports.map(|(server, port)| reaches(&objects, client, server, port))
        };
        assert_eq!(open_to(("autoscaling", &keda)), [true, false, false, true]);
        for client in &scalers {
            assert_eq!(open_to(("admin", client)), [true, true, true, false]);
        }
        for impostor in [("shop", &keda), ("shop", scaler), ("admin", interceptor)] {
            assert_eq!(open_to(impostor), [true, impostor.0 == "admin", false, false]);
        }
        let own_ports =
            [19_999, 20_000, 29_999].map(|port| reaches(&objects, ("shop", &keda), interceptor, port));
        assert_eq!(own_ports, [false, true, true]);
        for scraper in ["monitoring", "kube-system", "observability"] {
            assert_eq!(open_to((scraper, &keda)), [true, true, false, false]);
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_ambient_mesh_gets_its_probes_through_and_its_port_opens_nothing_that_was_closed() -> Result<()> {
    for (mtls, is_open) in [
        (json!({}), false),
        (json!({"enabled": true, "permissive": true}), false),
        (json!({"enabled": true}), true),
    ] {
        let objects = render(json!({ "mtls": mtls })).await?;
        let [interceptor, scaler] = ["interceptor", "external-scaler"]
            .map(|suffix| &find(&objects, "Deployment", suffix)["spec"]["template"]["metadata"]["labels"]);
        let keda = json!({"app": "keda-operator"});
        assert!(reaches(&objects, ("admin", scaler), interceptor, 15_008));
        assert!(reaches(&objects, ("keda", &keda), scaler, 15_008));
        for server in [interceptor, scaler] {
            assert_eq!(reaches(&objects, ("shop", &keda), server, 15_008), is_open, "{mtls}");
        }
        for suffix in ["interceptor", "external-scaler", "relay"] {
            let mut rules = items(&find(&objects, "NetworkPolicy", suffix)["spec"]["ingress"]);
            let probes = rules.find(|rule| rule["from"][0]["ipBlock"]["cidr"] == "169.254.7.127/32");
            assert_eq!(probes.context(suffix)?["ports"], json!([{"port": 9090}]));
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_install_that_cannot_look_for_keda_also_admits_it_from_its_own_namespace() -> Result<()> {
    let objects = render(json!({"watchNamespace": "shop"})).await?;
    let scaler = &find(&objects, "Deployment", "external-scaler")["spec"]["template"]["metadata"]["labels"];
    let keda = json!({"app": "keda-operator"});
    assert_eq!(
        ["keda", "admin", "shop"].map(|it| reaches(&objects, (it, &keda), scaler, 9090)),
        [true, true, false]
    );
    Ok(())
}

#[tokio::test]
async fn first_claims_count_wherever_an_operator_sees_every_served_namespace() -> Result<()> {
    for (values, expected) in [
        (json!({}), "true"),
        (json!({"watchNamespace": "shop,blog"}), "true"),
        (json!({"watchNamespace": "shop", "operator": {"watchNamespace": "shop,blog"}}), "true"),
        (json!({"operator": {"watchNamespace": "shop"}}), "false"),
        (json!({"operator": {"replicas": 0}}), "false"),
        (json!({"hostOwnership": {"firstClaim": false}}), "false"),
    ] {
        let objects = render(values.clone()).await?;
        assert_eq!(find(&objects, "ConfigMap", "host-sharing")["data"]["firstClaim"], expected, "{values}");
    }
    Ok(())
}

#[tokio::test]
async fn service_monitors_select_every_service_that_has_metrics_once() -> Result<()> {
    let objects = render(json!({"serviceMonitor": {"enabled": true}})).await?;
    for suffix in ["interceptor-metrics", "external-scaler", "controller-manager-metrics-service"] {
        let labels = &find(&objects, "Service", suffix)["metadata"]["labels"];
        let monitors = objects.iter().filter(|object| object["kind"] == "ServiceMonitor");
        let ports = monitors
            .filter(|monitor| selects(&monitor["spec"]["selector"], labels))
            .map(|monitor| &monitor["spec"]["endpoints"][0]["port"]);
        assert_eq!(Vec::from_iter(ports), ["metrics"], "{suffix}");
    }
    Ok(())
}

#[tokio::test]
async fn the_default_memory_limit_has_room_for_a_routes_default_number_of_held_requests() -> Result<()> {
    let objects = render(json!({})).await?;
    let interceptor = container(&objects, "interceptor");
    let mebibytes: usize =
        string(&interceptor["resources"]["limits"]["memory"]).trim_end_matches("Mi").parse()?;
    let most: u64 = variable(interceptor, "KEDA_HTTP_COLD_START_MAX_PENDING_REQUESTS")[0].parse()?;
    let budget = ((mebibytes << 20) / 2).to_string();
    let (_tenant, proxy) =
        cold("chart-budget", json!({}), &[("KEDA_HTTP_HOLD_BUDGET_BYTES", &budget)]).await?;
    // The requests use HTTP/2, so that the machine's limit on descriptors plays no part.
    let mut clients = JoinSet::new();
    for _ in 0..most / 100 {
        let connection = Connection::open(proxy.address, true).await?;
        for _ in 0..100 {
            let request =
                proxy.request("GET", "web", "/").header("cookie", "x".repeat(1_000)).body(full(""))?;
            let mut stream = connection.share()?;
            clients.spawn(async move { stream.send(request).await });
        }
    }
    proxy.until_concurrency("web", most).await
}

#[tokio::test]
async fn a_packaged_chart_runs_the_image_that_it_was_published_with() -> Result<()> {
    let directory = logs()?.join("packaged");
    output_of(
        Command::new(in_checkout("scripts/package-chart")).arg("registry.test/a/rouse").arg(&directory),
    )
    .await?;
    let version = env!("CARGO_PKG_VERSION");
    let rendered =
        output_of(Command::new("helm").arg("template").arg(directory.join(format!("rouse-{version}.tgz"))))
            .await?;
    assert_eq!(
        container(&documents(&rendered)?, "interceptor")["image"],
        format!("registry.test/a/rouse:{version}")
    );
    Ok(())
}

#[tokio::test]
async fn the_default_drain_outlasts_the_default_hold_and_ends_within_the_grace_period() -> Result<()> {
    let objects = render(json!({})).await?;
    let seconds =
        |name| variable(container(&objects, "interceptor"), name)[0].trim_end_matches('s').parse::<u64>();
    let delay = seconds("KEDA_HTTP_SHUTDOWN_DELAY")?;
    let drain = seconds("KEDA_HTTP_DRAIN_TIMEOUT")?;
    let grace = &find(&objects, "Deployment", "interceptor")["spec"]["template"]["spec"]["terminationGracePeriodSeconds"];
    assert!(drain > 600 && grace.as_u64() > Some(delay + drain), "{delay} + {drain} in {grace}");
    Ok(())
}

//! The operator writes routes' status and Events, and the ScaledObjects of HTTPScaledObjects.

use std::fs;

use rouse_testkit::{cluster::logs, peers::http::get};

use super::tenant;
use crate::support::*;

/// Returns a tenant with an HTTPScaledObject `web`, once KEDA has created the HPA for its ScaledObject.
async fn settled(namespace: &str, spec: Value) -> Result<Tenant> {
    let tenant = tenant(namespace).await?;
    tenant.scaled_route("web", spec).await?;
    tenant.until("ScaledObject", "web", "/status/hpaName", json!("keda-hpa-web")).await?;
    condition(&tenant, HSO, "web", SCALABLE).await?;
    Ok(tenant)
}

async fn annotate(tenant: &Tenant, name: &str) -> Result<Value> {
    let annotations = json!({format!("httpscaledobject.keda.sh/{name}"): "true"});
    tenant.patch(HSO, "web", json!({"metadata": {"annotations": annotations}})).await
}

#[tokio::test]
async fn an_http_scaled_object_gets_a_scaled_object_that_follows_it_and_goes_with_it() -> Result<()> {
    let spec = json!({"replicas": {"min": 0, "max": 7}, "scaledownPeriod": 20, "scaleTargetRef": {"kind": "Deployment"}});
    let tenant = settled("generated", spec).await?;
    let parent = tenant.get(HSO, "web").await?;
    let child = tenant.get("ScaledObject", "web").await?;
    assert_eq!(
        [&parent["status"]["targetWorkload"], &parent["status"]["targetService"]],
        ["/Deployment/web", "web:80"]
    );
    let owner = &child["metadata"]["ownerReferences"][0];
    assert_eq!([&owner["uid"], &owner["controller"]], [&parent["metadata"]["uid"], &json!(true)]);
    let trigger = json!({"type": "external-push", "metadata": {"scalerAddress": Installation::SCALER_ADDRESS, "httpScaledObject": "web", "linger": "45s"}});
    let expected = json!({
        "scaleTargetRef": {"kind": "Deployment", "name": "web"},
        "pollingInterval": 15,
        "minReplicaCount": 0,
        "maxReplicaCount": 7,
        "cooldownPeriod": 20,
        "triggers": [trigger],
    });
    for (field, value) in expected.as_object().into_iter().flatten() {
        assert_eq!(child["spec"][field], *value, "{field}");
    }
    assert_eq!(child["spec"]["advanced"]["restoreToOriginalReplicaCount"], true);

    tenant
        .patch(
            HSO,
            "web",
            json!({"metadata": {"labels": {"team": "a"}}, "spec": {"replicas": {"min": null}}}),
        )
        .await?;
    tenant.until("ScaledObject", "web", "/metadata/labels/team", json!("a")).await?;
    tenant.until("ScaledObject", "web", "/spec/minReplicaCount", Value::Null).await?;
    tenant.patch(HSO, "web", json!({"metadata": {"labels": {"team": null}}})).await?;
    tenant.until("ScaledObject", "web", "/metadata/labels/team", Value::Null).await?;

    // Another manager's edits are undone, even to a field that the operator never sets.
    tenant
        .patch("ScaledObject", "web", json!({"spec": {"maxReplicaCount": 9, "initialCooldownPeriod": 9}}))
        .await?;
    tenant.until("ScaledObject", "web", "/spec/maxReplicaCount", json!(7)).await?;
    tenant.until("ScaledObject", "web", "/spec/initialCooldownPeriod", Value::Null).await?;

    tenant.delete(HSO, "web").await?;
    tenant.until_gone("ScaledObject", "web").await
}

#[tokio::test]
async fn status_names_what_is_wrong_with_a_route_and_follows_the_repair() -> Result<()> {
    let tenant = tenant("diagnosed").await?;
    tenant.route("web", json!({})).await?;
    tenant.route("late", json!({"target": {"port": 81}})).await?;
    tenant.route("invalid", json!({"timeouts": {"request": "1d"}})).await?;
    let message = condition(&tenant, IR, "invalid", ["Ready", "False", "InvalidSpec"]).await?;
    assert!(message.starts_with("spec.timeouts.request: \"1d\" is not a duration"), "{message}");
    condition(&tenant, IR, "web", READY).await?;
    condition(&tenant, IR, "web", ["Scalable", "False", "NoScaledObject"]).await?;

    assert!(
        condition(&tenant, IR, "late", ["Ready", "False", "ServiceNotFound"])
            .await?
            .contains("diagnosed/late")
    );
    tenant.service("late", None).await?;
    assert!(condition(&tenant, IR, "late", ["Ready", "False", "PortNotFound"]).await?.contains("80 (http)"));
    tenant.route("late", json!({})).await?;
    condition(&tenant, IR, "late", READY).await.map(drop)
}

#[tokio::test]
async fn of_two_namespaces_that_claim_a_host_the_older_wins_on_every_replica() -> Result<()> {
    // Of two routes created within one second, the one whose name sorts last wins. So `older` wins either way.
    let older = tenant("claim-z").await?;
    let younger = tenant("claim-a").await?;
    for tenant in [&older, &younger] {
        let answer = json!([{"rules": [{}], "response": {"body": tenant.namespace}}]);
        tenant
            .route("web", json!({"rules": [{"hosts": ["contested.test"]}], "staticRoutes": answer}))
            .await?;
    }
    let served_by = async |namespace: &str| {
        for &interceptor in &Installation::get().await?.interceptors {
            until_equal("the winner", namespace, async || {
                Ok(get(interceptor, "contested.test", "/").await?.text().to_owned())
            })
            .await?;
        }
        anyhow::Ok(())
    };
    assert!(
        condition(&younger, IR, "web", ["Ready", "False", "HostConflict"]).await?.contains("claim-z/web")
    );
    served_by("claim-z").await?;
    older.delete(IR, "web").await?;
    condition(&younger, IR, "web", READY).await?;
    served_by("claim-a").await
}

#[tokio::test]
async fn a_longer_path_on_another_namespaces_host_is_allowed_and_both_get_one_warning() -> Result<()> {
    let site = tenant("host-site").await?;
    let api = tenant("host-api").await?;
    for (tenant, path) in [(&site, "/"), (&api, "/api")] {
        tenant
            .route("web", json!({"rules": [{"hosts": ["shared.test"], "paths": [{"value": path}]}]}))
            .await?;
        condition(tenant, IR, "web", READY).await?;
    }
    for (tenant, other) in [(&site, "host-api"), (&api, "host-site")] {
        let path = format!(
            "/api/v1/namespaces/{}/events?fieldSelector=reason%3DSharedHost,type%3DWarning",
            tenant.namespace
        );
        let expected = format!("A route in namespace {other} also claims host shared.test");
        let warnings = async || Ok(tenant.cluster.raw(&path).await?.matches(&expected).count());
        until_equal("a warning", 1, warnings).await?;
        tenant.patch(IR, "web", json!({"spec": {"timeouts": {"request": "1m"}}})).await?;
        assert!(condition(tenant, IR, "web", READY).await?.contains(&expected));
        assert_eq!(warnings().await?, 1);
    }
    Ok(())
}

#[tokio::test]
async fn the_skip_annotation_deletes_the_scaled_object() -> Result<()> {
    let tenant = settled("skipped", json!({})).await?;
    annotate(&tenant, "skip-scaledobject-creation").await?;
    tenant.until_gone("ScaledObject", "web").await?;
    condition(&tenant, HSO, "web", ["Scalable", "False", "NoScaledObject"]).await.map(drop)
}

#[tokio::test]
async fn an_orphaned_scaled_object_is_left_alone_and_never_adopted() -> Result<()> {
    let tenant = settled("orphaned", json!({"replicas": {"max": 2}})).await?;
    annotate(&tenant, "orphan-scaledobject").await?;
    tenant.until("ScaledObject", "web", "/metadata/ownerReferences/0", Value::Null).await?;
    tenant
        .patch(HSO, "web", json!({"metadata": {"annotations": null}, "spec": {"replicas": {"max": 3}}}))
        .await?;
    assert!(condition(&tenant, HSO, "web", SCALABLE).await?.contains("does not belong to this route"));
    assert_eq!(tenant.get("ScaledObject", "web").await?["spec"]["maxReplicaCount"], 2);
    Ok(())
}

#[tokio::test]
async fn the_add_ons_finalizer_is_removed_and_others_stay() -> Result<()> {
    let tenant = settled("finalized", json!({})).await?;
    tenant
        .patch(
            HSO,
            "web",
            json!({"metadata": {"finalizers": ["httpscaledobject.http.keda.sh", "a.test/keep"]}}),
        )
        .await?;
    tenant.until(HSO, "web", "/metadata/finalizers", json!(["a.test/keep"])).await
}

#[tokio::test]
async fn reconciling_with_no_change_writes_nothing() -> Result<()> {
    let tenant = settled("at-rest", json!({})).await?;
    tenant.patch(HSO, "web", json!({"spec": {"ingressService": {"name": "front"}}})).await?;
    condition(&tenant, HSO, "web", ["Wired", "True", "Reconciled"]).await?;
    until_equal("endpoints", 2, async || Ok(tenant.pods_behind("front").await?.len())).await?;
    tenant.route("marker", json!({})).await?;
    // Once the marker route's status is current, the reconciliations that were queued before it have run too.
    let catch_up = async |port: u16| {
        tenant.route("marker", json!({"target": {"port": port}})).await?;
        condition(&tenant, IR, "marker", ["Ready", "False", "ServiceNotFound"]).await
    };
    let writes = || {
        let log = fs::read_to_string(logs()?.join("audit.log"))?;
        let ours = |line: &&str| {
            line.contains("serviceaccount:rouse:keda-add-ons-http\"") && line.contains("/namespaces/at-rest/")
        };
        anyhow::Ok(
            log.lines()
                .filter(ours)
                .filter(|line| !line.contains("/marker") && !line.contains("/events"))
                .count(),
        )
    };
    catch_up(1).await?;
    let before = writes()?;
    assert!(before >= 2, "the audit log shows {before} of our writes");
    for round in 0..3 {
        for service in ["web", "front"] {
            tenant
                .patch("Service", service, json!({"metadata": {"labels": {"round": round.to_string()}}}))
                .await?;
        }
        catch_up(round + 2).await?;
    }
    assert_eq!(writes()?, before);
    assert_eq!(
        tenant.items("api/v1", "events?fieldSelector=involvedObject.kind%3DHTTPScaledObject").await?,
        [Value::Null; 0]
    );
    assert_eq!(tenant.get(HSO, "web").await?["status"]["conditions"].as_array().map(Vec::len), Some(3));
    Ok(())
}

#[tokio::test]
async fn a_problem_gets_one_event_with_its_fix_and_shows_in_the_listing() -> Result<()> {
    let tenant = tenant("announced").await?;
    tenant.route("web", json!({"target": {"service": "lost"}, "workload": {"name": "web"}})).await?;
    let warning = "Warning: Service announced/lost does not exist. Create it, or name another.";
    until_equal("a warning", [warning], async || tenant.events("ServiceNotFound").await).await?;
    condition(&tenant, IR, "web", SCALABLE).await?;
    let listing = tenant.kubectl(&["get", "interceptorroutes", "--output=wide"]).await?;
    let columns = |line| Vec::from_iter(listing.lines().nth(line).unwrap_or_default().split_whitespace());
    let head = columns(0);
    let row = columns(1);
    assert_eq!(head, ["NAME", "TARGETSERVICE", "READY", "AGE", "SCALABLE", "PROBLEM", "HOSTS", "ATTACHED"]);
    assert_eq!([row[2], row[4], row[5]], ["False", "True", "ServiceNotFound"]);

    tenant.patch(IR, "web", json!({"spec": {"timeouts": {"request": "1m"}}})).await?;
    condition(&tenant, IR, "web", ["Ready", "False", "ServiceNotFound"]).await?;
    tenant.service("lost", None).await?;
    let repaired = "Normal: Requests go to port 80 of Service lost.".to_owned();
    until_equal("the good news", true, async || Ok(tenant.events("Reconciled").await?.contains(&repaired)))
        .await?;
    assert_eq!(tenant.events("ServiceNotFound").await?, [warning]);
    Ok(())
}

#[tokio::test]
async fn a_route_over_its_namespaces_quota_is_told_so_and_keeps_its_children() -> Result<()> {
    in_own_cluster(async || {
        Release::install("rouse", "rouse", json!({})).await?;
        let tenant = Tenant::new("large").await?;
        let paths = |count: usize| Vec::from_iter((0..count).map(|_| json!({"value": "/"})));
        let sized =
            |name: &str, count| json!({"rules": [{"hosts": [tenant.host(name)], "paths": paths(count)}]});
        for number in 0..7 {
            let name = format!("filler-{number}");
            tenant.route(&name, sized(&name, 50_000)).await?;
        }
        tenant.sleeping_app("web", json!({"ingressService": {"name": "front"}})).await?;
        condition(&tenant, IR, "web", ["Wired", "True", "Reconciled"]).await?;
        let uids = async || {
            let children = [tenant.get("Service", "front").await?, tenant.get("ScaledObject", "web").await?];
            anyhow::Ok(children.map(|mut child| {
                [child["metadata"]["uid"].take(), child["metadata"]["deletionTimestamp"].take()]
            }))
        };
        let before = uids().await?;
        tenant.patch(IR, "web", json!({"spec": sized("web", 50_000)})).await?;
        assert!(condition(&tenant, IR, "web", ["Ready", "False", "InvalidSpec"]).await?.contains("quota"));
        tenant.delete(IR, "filler-0").await?;
        condition(&tenant, IR, "web", READY).await?;
        assert_eq!(uids().await?, before);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_route_that_never_sleeps_has_no_polling_interval_for_keda_to_warn_of() -> Result<()> {
    let tenant = settled("never-asleep", json!({"replicas": {"min": 0}, "scaledownPeriod": 30})).await?;
    for (min, interval) in [(1, Value::Null), (0, json!(15))] {
        tenant.patch(HSO, "web", json!({"spec": {"replicas": {"min": min}}})).await?;
        tenant.until("ScaledObject", "web", "/spec/pollingInterval", interval).await?;
    }
    Ok(())
}

#[tokio::test]
async fn long_names_that_begin_alike_get_hpas_of_their_own_with_names_that_keda_accepts() -> Result<()> {
    Installation::get().await?;
    let tenant = Tenant::new("long-names").await?;
    let mut hpas = Vec::new();
    for name in [54, 55, 63].map(|length| "a".repeat(length)) {
        tenant.deployment(&name).await?;
        tenant.route(&name, json!({"workload": {"name": name}})).await?;
        let hpa = eventually("the HPA", async || {
            let scaled_object = tenant.get("ScaledObject", &name).await?;
            scaled_object["status"]["hpaName"].as_str().map(String::from).context("there is none")
        })
        .await?;
        assert!(hpa.len() <= 63 && !hpas.contains(&hpa), "{hpa}");
        hpas.push(hpa);
    }
    assert_eq!(hpas[0], format!("keda-hpa-{}", "a".repeat(54)));
    Ok(())
}

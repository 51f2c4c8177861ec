//! `rouse wake`, `rouse sleep` and office hours. Every app here has a cooldown period that outlasts its test.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use rouse_testkit::peers::http::get;

use crate::{
    attach::{ATTACHED, SLEEP},
    support::*,
};

const AWAKE: &str = "http.keda.sh/awake";
const AWAKE_UNTIL: &str = "http.keda.sh/awake-until";

fn patient(name: &str) -> Value {
    json!({"workload": {"name": name, "cooldownPeriod": 3_600}})
}

/// Returns office hours that begin so many seconds from now, at the most, and last for two hours.
fn hours_from(seconds: i64) -> String {
    let at = |seconds| (Timestamp::now() + SignedDuration::from_secs(seconds)).strftime("%R");
    format!("{}-{} UTC", at(seconds), at(seconds + 7_200))
}

async fn replicas(tenant: &Tenant, name: &str) -> Result<Value> {
    Ok(tenant.get("Deployment", name).await?["spec"]["replicas"].take())
}

#[tokio::test]
async fn an_app_is_woken_by_hand_and_sleeps_once_its_last_request_has_ended() -> Result<()> {
    let proxy = Installation::get().await?.interceptors[0];
    let tenant = Tenant::new("commanded").await?;
    // A rate's window would keep the route active too, and a route needs no metric at all.
    let rate = json!({"scalingMetric": {"requestRate": {"targetValue": 100, "window": "1h"}}});
    let no_metric = json!({"scalingMetric": null, "workload": {"name": "api", "cooldownPeriod": 3_600}});
    tenant.sleeping_app("web", merged(patient("web"), rate)).await?;
    tenant.deployment("api").await?;
    tenant.route("api", no_metric).await?;
    tenant.until("ScaledObject", "api", "/spec/maxReplicaCount", json!(1)).await?;
    tenant.until_routed(proxy, "web").await?;

    let (code, printed) = rouse(&["wake", "web", "--for", "2h", "-n", "commanded"]).await?;
    assert!(code == 0 && printed.contains("commanded/web is awake, and stays so until"), "{printed}");
    assert_eq!(get(proxy, &tenant.host("web"), "/").await?.status, 200);
    assert_eq!(replicas(&tenant, "api").await?, 0);
    let until: Timestamp =
        string(&tenant.get(IR, "web").await?["metadata"]["annotations"][AWAKE_UNTIL]).parse()?;
    assert!((110..=120).contains(&until.duration_since(Timestamp::now()).as_mins()), "{until}");

    let open = tenant.open_requests(proxy, "web", 1).await?;
    let (code, printed) = rouse(&["sleep", "web", "-n", "commanded", "--timeout=5s"]).await?;
    assert!(code == 1 && printed.contains("still in use"), "{printed}");
    assert_eq!(replicas(&tenant, "web").await?, 1);
    drop(open);
    tenant.until_asleep("Deployment", "web").await?;
    tenant.until_event("web", "SentToSleep").await?;
    // A new generation makes KEDA poll at once, as it otherwise would only after two minutes.
    tenant.patch(IR, "web", json!({"spec": {"workload": {"cooldownPeriod": 3_000}}})).await?;
    tenant.until("ScaledObject", "web", "/spec/cooldownPeriod", json!(3_000)).await?;

    tenant.wakes_through(proxy, "api").await?;
    assert_eq!(replicas(&tenant, "web").await?, 0);
    tenant.wakes_through(proxy, "web").await?;
    let (code, printed) = rouse(&["sleep", "--all", "-n", "commanded"]).await?;
    assert!(code == 0 && printed.contains("commanded/api is asleep"), "{printed}");
    assert_eq!([replicas(&tenant, "web").await?, replicas(&tenant, "api").await?], [0, 0]);
    Ok(())
}

#[tokio::test]
async fn kubectl_does_the_same_and_what_cannot_be_done_says_why() -> Result<()> {
    Installation::get().await?;
    let tenant = Tenant::new("by-annotation").await?;
    tenant.deployment("web").await?;
    tenant.scaled_route("web", json!({"scaledownPeriod": 3_600})).await?;
    tenant.sleeping_app("fixed", json!({"workload": {"minReplicas": 1}})).await?;
    let annotate = async |annotation: String| {
        tenant.kubectl(&["annotate", "--overwrite", "httpscaledobject/web", &annotation]).await
    };
    annotate(format!("{AWAKE_UNTIL}=2h")).await?;
    let message = condition(&tenant, HSO, "web", ["Scalable", "False", "InvalidSetting"]).await?;
    assert!(message.contains(r#""2h" is not a time; write one like"#), "{message}");
    annotate(format!("{AWAKE_UNTIL}=2999-01-01T00:00:00+01:00")).await?;
    tenant.until_rolled_out("web", 1).await?;
    annotate(format!("http.keda.sh/sleep-at={}", Timestamp::now())).await?;
    assert!(tenant.until_event("web", "NotSentToSleep").await?.contains(AWAKE_UNTIL));
    annotate(format!("{AWAKE_UNTIL}-")).await?;
    annotate(format!("http.keda.sh/sleep-at={}", Timestamp::now() + SignedDuration::from_secs(2))).await?;
    tenant.until_asleep("Deployment", "web").await?;

    tenant.until_rolled_out("fixed", 1).await?;
    for (arguments, expected) in [
        (
            &["sleep", "fixed"][..],
            "by-annotation/fixed did not sleep: it is kept awake by its minimum of replicas",
        ),
        (&["wake", "wbe"], "no route or attached Service wbe in namespace by-annotation; did you mean web?"),
        (&["wake", "-l", "team=none"], "no route was found"),
        (&["sleep"], "name an app, or give --all"),
    ] {
        let (code, printed) = rouse(&[arguments, &["-n", "by-annotation"]].concat()).await?;
        assert!(code == 1 && printed.contains(expected), "{printed}");
    }

    let reads = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list", "watch"]}]);
    tenant.apply("Role", "reader", json!({ "rules": reads })).await?;
    tenant.kubectl(&["create", "rolebinding", "reader", "--role=reader", "--user=reader"]).await?;
    let config = tenant.kubectl(&["config", "view", "--raw", "--output=json"]).await?;
    let mut config: Value = serde_json::from_str(&config)?;
    config["users"][0]["user"]["as"] = "reader".into();
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, config.to_string())?;
    let as_reader =
        ["wake", "web", "-n", "by-annotation", "--kubeconfig", &file.path().display().to_string()];
    until_printed(&as_reader, 1, &["by-annotation/web did not wake", "cannot patch"]).await
}

#[tokio::test]
async fn office_hours_wake_an_app_as_they_begin_and_keep_it_up_until_they_are_over() -> Result<()> {
    Installation::get().await?;
    let tenant = Tenant::new("office").await?;
    tenant
        .sleeping_app("always", json!({"awake": hours_from(-120), "workload": {"cooldownPeriod": 1}}))
        .await?;
    tenant.sleeping_app("later", json!({"awake": hours_from(7_200)})).await?;
    // KEDA polls this one only every two minutes, so a wake within the wait has been pushed.
    tenant.sleeping_app("soon", merged(patient("soon"), json!({"awake": hours_from(62)}))).await?;
    tenant.until_rolled_out("soon", 1).await?;
    tenant.until_rolled_out("always", 1).await?;
    assert_eq!(replicas(&tenant, "later").await?, 0);

    tenant.patch(IR, "later", json!({"spec": {"awake": "weekdays 8am-6pm"}})).await?;
    let message = condition(&tenant, IR, "later", ["Scalable", "False", "InvalidSetting"]).await?;
    assert!(message.contains(r#"write office hours like "Mon-Fri 08:00-18:00 Europe/Berlin""#), "{message}");
    condition(&tenant, IR, "later", READY).await?;
    tenant.patch(IR, "always", json!({"spec": {"awake": hours_from(7_200)}})).await?;
    tenant.until_asleep("Deployment", "always").await
}

#[tokio::test]
async fn a_namespace_has_hours_that_a_service_can_decline_and_services_are_chosen_by_their_labels()
-> Result<()> {
    Installation::get().await?;
    let tenant = Tenant::new("office-label").await?;
    let (web, _) = tokio::try_join!(tenant.running_app("web", 2), tenant.running_app("db", 1))?;
    let hours = hours_from(-120);
    tenant.kubectl(&["annotate", "namespace", "office-label", &format!("{AWAKE}={hours}")]).await?;
    tenant.kubectl(&["annotate", "service", "db", &format!("{AWAKE}=none")]).await?;
    tenant.kubectl(&["label", "service", "db", "tier=data"]).await?;
    tenant.kubectl(&["label", "namespace", "office-label", &format!("{SLEEP}=true")]).await?;
    for (name, awake) in [("web", json!(hours)), ("db", Value::Null)] {
        condition(&tenant, IR, name, ATTACHED).await?;
        tenant.until("ScaledObject", name, "/status/hpaName", json!(format!("keda-hpa-{name}"))).await?;
        assert_eq!(tenant.get(IR, name).await?["spec"]["awake"], awake);
    }

    let (code, printed) = rouse(&["sleep", "-l", "tier!=data", "-n", "office-label"]).await?;
    assert!(code == 0 && printed.contains("web is asleep") && !printed.contains("db"), "{printed}");
    assert_eq!([replicas(&tenant, "web").await?, replicas(&tenant, "db").await?], [0, 1]);
    let explain = ["explain", "svc/web", "-n", "office-label"];
    until_printed(&explain, 0, &["which suspends them until a request", "at least 300s (the annotation"])
        .await?;
    assert_eq!(get(web, "web", "/").await?.status, 200);

    tenant
        .kubectl(&["annotate", "--overwrite", "service", "db", &format!("{AWAKE}=Mon-Fri 08:00-18:00")])
        .await?;
    let message = condition(&tenant, IR, "db", ["Attached", "False", "InvalidSetting"]).await?;
    assert!(message.contains("does not end in a time zone; write office hours like"), "{message}");
    Ok(())
}

#[tokio::test]
async fn a_route_says_so_while_its_service_has_no_port_on_which_it_could_turn_crawlers_away() -> Result<()> {
    Installation::get().await?;
    let tenant = Tenant::new("crawled-tcp").await?;
    tenant.deployment("web").await?;
    let mut spec = merged(patient("web"), json!({"attach": {}, "doNotWake": [{"userAgents": [""]}]}));
    spec["rules"] = Value::Null;
    tenant.route("web", spec).await?;
    condition(&tenant, IR, "web", ["Scalable", "False", "NoHttpPort"]).await?;
    tenant.kubectl(&["annotate", "service", "web", "http.keda.sh/protocol=http"]).await?;
    condition(&tenant, IR, "web", SCALABLE).await.map(drop)
}

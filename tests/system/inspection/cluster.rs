//! `rouse explain` and `rouse status`, against the shared installation.

use std::fs;

use rouse_testkit::{
    cluster::logs,
    peers::http::{get, send},
};

use crate::support::*;

#[tokio::test]
async fn explain_names_each_broken_link_in_turn_and_then_what_keeps_the_app_awake() -> Result<()> {
    let tenant = Tenant::new("explained").await?;
    let proxy = Installation::get().await?.interceptors[0];
    let explain = ["explain", "https://web.explained.test/cart"];
    until_printed(&[&explain[..], &["-n", "explained"]].concat(), 1, &["404, because no route matches"])
        .await?;
    tenant.route("web", json!({})).await?;
    until_printed(
        &explain,
        1,
        &[
            "explained/web wins",
            "BROKEN Service Service explained/web does not exist",
            "Fix this first Service: Create it",
        ],
    )
    .await?;
    tenant.deployment("web").await?;
    until_printed(
        &explain,
        1,
        &["ok Endpoints asleep", "Fix this first ScaledObject: ", "interceptorRoute: web"],
    )
    .await?;
    tenant.route("web", json!({"workload": {"name": "wbe"}})).await?;
    until_printed(
        &explain,
        1,
        &["explained/wbe does not exist; did you mean web?", "Fix this first Workload: "],
    )
    .await?;
    tenant.route("web", json!({"workload": {"name": "web"}})).await?;
    until_printed(&explain, 0, &["ok HPA keda-hpa-web", "ok Workload Deployment web: 0 replicas"]).await?;

    let request =
        Request::get("/ping?secret").header("host", tenant.host("web")).header("user-agent", "uptime/2");
    send(proxy, request.body(full(""))?).await?;
    until_printed(
        &explain,
        0,
        &["awake: 1 ready", "ago: GET /ping from ", "(uptime/2). If that is an uptime check"],
    )
    .await?;
    tenant.patch("Service", "web", json!({"spec": {"ports": [{"port": 80, "targetPort": 81}]}})).await?;
    let mut held = Vec::new();
    eventually("a wrong port to be named", async || {
        held.extend(tenant.open_requests(proxy, "web", 1).await?);
        let (_, text) = rouse(&explain).await?;
        ensure!(
            text.contains("Endpoints: Unless they have only just started, make the Service's targetPort"),
            "{text}"
        );
        Ok(())
    })
    .await?;
    drop(held);
    tenant.patch("Service", "web", json!({"spec": {"selector": {"app": "api"}}})).await?;
    until_printed(&explain, 1, &["BROKEN Endpoints Service web selects app: \"api\""]).await?;
    tenant.patch("Service", "web", json!({"spec": {"selector": {"app": "web"}}})).await?;
    tenant
        .patch(
            "ScaledObject",
            "web",
            json!({"metadata": {"annotations": {"autoscaling.keda.sh/paused": "true"}}}),
        )
        .await?;
    until_printed(&explain, 1, &["ScaledObject: Remove the annotation autoscaling.keda.sh/paused."]).await
}

#[tokio::test]
async fn status_follows_a_route_from_asleep_to_awake() -> Result<()> {
    let tenant = Tenant::new("listed").await?;
    let proxy = Installation::get().await?.interceptors[0];
    tenant.routed("web", json!({}), &[]).await?;
    let status = ["status", "-n", "listed"];
    until_printed(&status, 0, &["NAME STATE REPLICAS HELD", "web asleep 0/0 0 0 0/s NoScaledObject - - -"])
        .await?;
    let watch = Process::spawn(
        &mut command(&["status", "-n", "listed", "--watch", "-o", "json"])?,
        logs()?.join("test.listed.watch.log"),
    )?;
    watch.line_with(r#""state":"asleep""#).await?;

    tenant.until_routed(proxy, "web").await?;
    let _open = tenant.open_requests(proxy, "web", 3).await?;
    until_printed(&status, 0, &["web waking 0/0 3 0 "]).await?;
    watch.line_with(r#""held":3"#).await?;
    let _app = tenant.wake("web").await?;
    until_printed(&["status", "-A"], 0, &["NAMESPACE NAME", "listed web awake 1/1 0 3 "]).await?;
    until_printed(&status, 0, &["s GET /gate from "]).await?;
    eventually("the same in JSON", async || {
        let listed: Value = serde_json::from_str(&rouse(&["status", "-n", "listed", "-o", "json"]).await?.1)?;
        let row = &listed["routes"][0];
        ensure!([&row["traffic"]["inFlight"], &row["replicas"]["ready"]] == [3, 1], "{row}");
        ensure!(row["lastWake"]["startMilliseconds"].is_u64(), "{row}");
        Ok(())
    })
    .await?;
    tenant.delete(IR, "web").await?;
    watch.line_with(r#""problem":"Deleted""#).await.map(drop)
}

#[tokio::test]
async fn a_tenant_gets_its_contexts_namespace_and_all_but_the_traffic() -> Result<()> {
    Installation::get().await?;
    let tenant = Tenant::new("viewed").await?;
    // The route needs a workload, or its status would soon say that nothing scales it.
    tenant.sleeping_app("web", json!({})).await?;
    condition(&tenant, IR, "web", SCALABLE).await?;
    let rule = json!({"apiGroups": ["", "http.keda.sh", "discovery.k8s.io"], "resources": ["*"], "verbs": ["list", "watch"]});
    tenant.apply("Role", "viewer", json!({"rules": [rule]})).await?;
    tenant.kubectl(&["create", "rolebinding", "viewer", "--role=viewer", "--user=viewer"]).await?;
    let mut config: Value = serde_json::from_str(&fs::read_to_string(std::env::var("KUBECONFIG")?)?)?;
    config["users"][0]["user"]["as"] = "viewer".into();
    config["contexts"] =
        json!([{"name": "work", "context": {"cluster": "test", "user": "admin", "namespace": "viewed"}}]);
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, config.to_string())?;
    let flags = ["--kubeconfig", &file.path().to_string_lossy(), "--context", "work"];
    let with = |command: &[&'static str]| [command, &flags].concat();

    until_printed(
        &with(&["status"]),
        0,
        &["web asleep 0/0 - - - ", "warning: traffic is not shown", "forbidden"],
    )
    .await?;
    until_printed(&with(&["status", "-A"]), 1, &["cannot list resource"]).await?;
    until_printed(
        &with(&["explain", "web.viewed.test"]),
        0,
        &[
            "viewed/web wins",
            "unknown ScaledObject",
            "only namespace viewed",
            "host ownership was not checked",
        ],
    )
    .await?;
    until_printed(&["status", "--context", "absent"], 1, &["absent"]).await
}

#[tokio::test]
async fn a_failed_wake_keeps_its_cause_once_the_app_is_asleep_again() -> Result<()> {
    let proxy = Installation::get().await?.interceptors[0];
    let faults = [
        ("never-ready", 1, 8080, "did not pass its readiness probe"),
        ("wrong-port", 8080, 3000, "Make the Service's targetPort the port"),
    ];
    let checks = faults.map(async |(namespace, probed, target, cause)| {
        let tenant = Tenant::new(namespace).await?;
        tenant.deployment("web").await?;
        let probe = json!([{"op": "replace", "path": "/spec/template/spec/containers/0/readinessProbe/tcpSocket/port", "value": probed}]);
        tenant.kubectl(&["patch", "deployment/web", "--type=json", "--patch", &probe.to_string()]).await?;
        tenant.patch("Service", "web", json!({"spec": {"ports": [{"port": 80, "targetPort": target}]}})).await?;
        let workload = json!({"name": "web", "maxReplicas": 1, "cooldownPeriod": 1});
        tenant.route("web", json!({"workload": workload, "timeouts": {"readiness": "15s"}})).await?;
        tenant.until("ScaledObject", "web", "/status/hpaName", json!("keda-hpa-web")).await?;
        tenant.until_routed(proxy, "web").await?;
        assert_eq!(get(proxy, &tenant.host("web"), "/").await?.status, 504);

        let explain = ["explain", &tenant.host("web")];
        until_printed(&explain, 1, &["asleep: 0 ready", "BROKEN Last wake The wake at ", cause]).await?;
        until_printed(&["status", "-n", namespace], 0, &["web asleep", "WakeFailed", " failed "]).await
    });
    futures::future::try_join_all(checks).await.map(drop)
}

#[tokio::test]
async fn explain_shows_every_problem_that_status_shows() -> Result<()> {
    let tenant = crate::operator::tenant("explained-wiring").await?;
    tenant.route("web", json!({"workload": {"name": "web"}, "ingressService": {"name": "web"}})).await?;
    let explain = ["explain", &tenant.host("web")];
    until_printed(&explain, 1, &["BROKEN Ingress the operator reports NameConflict"]).await?;
    tenant.patch(IR, "web", json!({"spec": {"rules": null}})).await?;
    until_printed(&["status", "-n", "explained-wiring"], 0, &["NoRules"]).await
}

#[tokio::test]
async fn explain_chooses_as_the_interceptors_do_on_the_shared_port_and_on_a_namespaces_own() -> Result<()> {
    let rouse = Installation::get().await?;
    let shop = crate::operator::tenant("chosen-shop").await?;
    let site = crate::operator::tenant("chosen-site").await?;
    let cart = json!([{"hosts": ["shop.chosen.example"], "paths": [{"value": "/cart"}]}]);
    shop.answering_route("web", cart, json!({})).await?;
    Installation::admin().await?.until_claimed(&shop, "shop.chosen.example").await?;
    site.answering_route("web", json!([{"hosts": ["*.chosen.example"]}]), json!({})).await?;
    rouse.until_answer("www.chosen.example", "/", "chosen-site").await?;
    rouse.until_answer("shop.chosen.example", "/", "Not Found\n").await?;
    let refused = ["404, because no route matches", "chosen-site/web: it matches, but is not served"];
    until_printed(&["explain", "shop.chosen.example"], 1, &refused).await?;
    let in_site = ["explain", "shop.chosen.example", "-n", "chosen-site"];
    until_printed(&in_site, 1, &refused).await?;

    site.patch(
        IR,
        "web",
        json!({"spec": {"workload": {"name": "web"}, "ingressService": {"name": "front"}}}),
    )
    .await?;
    until_printed(&in_site, 0, &["chosen-site/web wins", "only through the ingress Services"]).await
}

#[tokio::test]
async fn explain_does_not_blame_pods_that_are_taking_held_requests_in_turn() -> Result<()> {
    let proxy = Installation::get().await?.interceptors[0];
    let tenant = Tenant::new("explained-release").await?;
    tenant.routed("web", json!({"target": {"maxRequestsPerPod": 1}}), &[]).await?;
    tenant.until_routed(proxy, "web").await?;
    let _open = tenant.open_requests(proxy, "web", 3).await?;
    let _app = tenant.wake("web").await?;
    until_printed(
        &["explain", &tenant.host("web")],
        1,
        &["ok Endpoints awake: 1 ready, and releasing 2 held requests"],
    )
    .await
}

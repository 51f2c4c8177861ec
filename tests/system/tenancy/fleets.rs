//! HTTPScalingComponents, under the shared installation.

use std::fs;

use rouse_testkit::{cluster::logs, peers::http::get};

use crate::{operator::tenant, support::*};

const FLEET: &str = "HTTPScalingComponents";
const SERVING: [&str; 3] = ["Ready", "True", "Serving"];
const CHILDREN: &str = "deployments,services,serviceaccounts,poddisruptionbudgets,roles,rolebindings";

fn small(namespace: &str, spec: Value) -> Value {
    let base =
        json!({"watchNamespace": namespace, "interceptor": {"replicas": 1}, "scaler": {"replicas": 1}});
    json!({"spec": merged(base, spec)})
}

async fn until_scaler(tenant: &Tenant, name: &str, address: &str) -> Result<()> {
    tenant.until("ScaledObject", name, "/spec/triggers/0/metadata/scalerAddress", json!(address)).await
}

async fn children(namespace: &Tenant, fleet: &str) -> Result<usize> {
    Ok(namespace.list(CHILDREN, &[&format!("--selector=http.keda.sh/fleet={fleet}")]).await?.len())
}

#[tokio::test]
async fn a_namespace_passes_to_its_own_fleet_and_back_and_loses_no_request() -> Result<()> {
    const OWN_SCALER: &str = "mall-external-scaler.rouse.svc:9090";
    let rouse = Installation::get().await?;
    let admin = &Installation::admin().await?;
    let shared = rouse.interceptors[0];
    let mall = tenant("mall").await?;
    let neighbour = tenant("mall-neighbour").await?;
    neighbour.sleeping_app("web", json!({})).await?;
    mall.sleeping_app("web", json!({"ingressService": {"name": "front"}})).await?;
    for name in ["by-shared", "by-own", "afterwards"] {
        mall.sleeping_app(name, json!({})).await?;
    }
    mall.deployment("by-hand").await?;
    mall.route("by-hand", json!({})).await?;
    mall.scale_by_hand("by-hand", Installation::SCALER_ADDRESS).await?;
    mall.routed("slow", json!({}), &[]).await?;
    let load = Load::start(mall.address_of("front").await?, &mall.host("web")).await?;

    admin.apply(FLEET, "mall", json!({"spec": {"watchNamespace": "mall"}})).await?;
    condition(admin, FLEET, "mall", SERVING).await?;
    let own = admin.address_of("mall-interceptor-proxy").await?;
    until_scaler(&mall, "by-shared", OWN_SCALER).await?;
    admin.until(FLEET, "mall", "/status/readyReplicas", json!(2)).await?;
    let pods = admin.addresses_behind("mall-interceptor-proxy").await?;
    until_equal("the ingress Service to move", pods, async || mall.addresses_behind("front").await).await?;
    // Each fleet's demand reaches the other's scaler.
    tokio::try_join!(mall.wakes_through(shared, "by-shared"), mall.wakes_through(own, "by-hand"))?;

    mall.deployment("by-type").await?;
    mall.route("by-type", json!({})).await?;
    let triggers = [json!({"type": "keda-http", "metadata": {"interceptorRoute": "by-type"}})];
    let spec = json!({"scaleTargetRef": {"name": "by-type"}, "maxReplicaCount": 1, "triggers": triggers});
    mall.apply("ScaledObject", "by-type", json!({ "spec": spec })).await?;
    mall.wakes_through(own, "by-type").await?;

    assert_eq!(get(own, &neighbour.host("web"), "/").await?.status, 404);
    until_scaler(&neighbour, "web", Installation::SCALER_ADDRESS).await?;
    for account in ["mall-interceptor", "mall-external-scaler"] {
        assert!(mall.may_list(admin, account, "http.keda.sh", "interceptorroutes").await?);
        assert!(!neighbour.may_list(admin, account, "http.keda.sh", "interceptorroutes").await?);
    }

    let slow = mall.host("slow");
    let held = tokio::spawn(async move { get(shared, &slow, "/").await });
    let holding = async || {
        Ok(get((shared.ip(), 9090).into(), "admin", "/queue").await?.json()?["mall/slow"]["Concurrency"]
            .take())
    };
    until_equal("a held request", 1, holding).await?;
    let mut idle = Connection::open(shared, true).await?;
    let request = || Request::get("/").header("host", mall.host("web")).body(full(""));
    assert_eq!(idle.send(request()?).await?.status, 200);
    admin.patch(FLEET, "mall", json!({"spec": {"exclusive": true}})).await?;
    condition(admin, FLEET, "mall", ["Ready", "True", "Exclusive"]).await?;
    until_equal("the shared fleet's answer", 404, async || {
        Ok(get(shared, &mall.host("web"), "/").await?.status)
    })
    .await?;
    // A connection from before the hand-over is served once more and then closed, as the load's connections were.
    assert_eq!(idle.send(request()?).await?.status, 200);
    until_equal("the connection to close", true, async || Ok(idle.send(request()?).await.is_err())).await?;
    let _app = mall.wake("slow").await?;
    assert_eq!(held.await??.status, 200);
    mall.wakes_through(own, "by-own").await?;

    // A ScaledObject that would lose its scaler delays the fleet's deletion. A neighbour's look-alike Role does not.
    let look_alike =
        json!({"metadata": {"labels": {"http.keda.sh/fleet": "mall"}, "finalizers": ["a.test/keep"]}});
    neighbour.apply("Role", "rouse-fleet-mall-interceptor", look_alike).await?;
    mall.scale_by_hand("by-hand", OWN_SCALER).await?;
    // Argo CD prunes in the foreground, and such a deletion must not remove the pods before the hand-over.
    admin.kubectl(&["delete", "httpscalingcomponents/mall", "--cascade=foreground", "--wait=false"]).await?;
    assert!(
        condition(admin, FLEET, "mall", ["Ready", "False", "InUse"])
            .await?
            .contains("ScaledObject mall/by-hand.")
    );
    until_scaler(&mall, "afterwards", Installation::SCALER_ADDRESS).await?;
    assert_eq!(
        mall.addresses_behind("front").await?,
        Vec::from_iter(rouse.interceptors.iter().map(|it| it.ip()))
    );
    assert_eq!(get(own, &mall.host("web"), "/").await?.status, 200);
    mall.scale_by_hand("by-hand", Installation::SCALER_ADDRESS).await?;
    admin.until_gone(FLEET, "mall").await?;
    assert_eq!([children(admin, "mall").await?, children(&mall, "mall").await?], [0, 0]);
    mall.wakes_through(shared, "afterwards").await?;
    load.finish().await.map(drop)
}

#[tokio::test]
async fn a_fleet_follows_its_spec_and_its_scale_is_repaired_and_then_rests() -> Result<()> {
    let admin = &Installation::admin().await?;
    let tenant = tenant("tuned").await?;
    let interceptor = json!({"settings": {"KEDA_HTTP_READINESS_TIMEOUT": "100ms"}, "resources": {"limits": {"cpu": 1, "memory": "2048Mi"}}});
    admin.apply(FLEET, "tuned", small("tuned", json!({ "interceptor": interceptor }))).await?;
    tenant.route("web", json!({})).await?;
    condition(admin, FLEET, "tuned", SERVING).await?;
    assert_eq!(
        get(admin.address_of("tuned-interceptor-proxy").await?, &tenant.host("web"), "/").await?.status,
        504
    );
    let container =
        admin.get("Deployment", "tuned-interceptor").await?["spec"]["template"]["spec"]["containers"][0]
            .take();
    assert_eq!(
        [&container["resources"]["limits"]["cpu"], &container["image"]],
        ["1", concat!("rouse:", env!("CARGO_PKG_VERSION"))]
    );

    assert_eq!(container["resources"]["requests"]["memory"], "128Mi");

    admin.kubectl(&["scale", "httpscalingcomponents/tuned", "--replicas=2"]).await?;
    admin.until(FLEET, "tuned", "/status/readyReplicas", json!(2)).await?;
    let scale = admin
        .cluster
        .raw("/apis/http.keda.sh/v1alpha1/namespaces/rouse/httpscalingcomponents/tuned/scale")
        .await?;
    let scale: Value = serde_json::from_str(&scale)?;
    let selected = admin.list("pods", &["--selector", string(&scale["status"]["selector"])]).await?;
    assert_eq!((&scale["status"]["replicas"], selected.len()), (&json!(2), 2));

    admin.delete("PodDisruptionBudget", "tuned-interceptor").await?;
    admin.until("PodDisruptionBudget", "tuned-interceptor", "/spec/maxUnavailable", json!(1)).await?;

    // A fault in the spec leaves what runs as it is, and a repair that changes nothing writes nothing.
    let writes = || {
        let log = fs::read_to_string(logs()?.join("audit.log"))?;
        let ours = log.lines().filter(|line| line.contains("serviceaccount:rouse:keda-add-ons-http\""));
        anyhow::Ok(
            ours.filter(|line| line.contains("tuned-interceptor") || line.contains("tuned-external")).count(),
        )
    };
    let before = writes()?;
    let set = |value| json!({"spec": {"scaler": {"settings": {"WATCH_NAMESPACE": value}}}});
    admin.patch(FLEET, "tuned", set(json!("other"))).await?;
    let message = condition(admin, FLEET, "tuned", ["Ready", "False", "InvalidSpec"]).await?;
    assert!(message.starts_with("spec.scaler.settings.WATCH_NAMESPACE"), "{message}");
    admin.patch(FLEET, "tuned", set(Value::Null)).await?;
    condition(admin, FLEET, "tuned", SERVING).await?;
    assert!(before > 10 && writes()? == before, "{before} writes, and then {}", writes()?);

    let timeout = json!({"spec": {"interceptor": {"settings": {"KEDA_HTTP_REQUEST_TIMEOUT": "30"}}}});
    admin.patch(FLEET, "tuned", timeout).await?;
    assert!(
        condition(admin, FLEET, "tuned", ["Ready", "False", "CrashLoop"])
            .await?
            .starts_with("Pod tuned-interceptor-")
    );

    // Even if the fleet loses its finalizer, its Roles in the other namespace are found by their label.
    assert_eq!(children(&tenant, "tuned").await?, 4);
    admin.delete(FLEET, "tuned").await?;
    admin.patch(FLEET, "tuned", json!({"metadata": {"finalizers": null}})).await?;
    until_equal("the Roles to go", 0, async || children(&tenant, "tuned").await).await
}

#[tokio::test]
async fn a_fleet_in_the_wrong_place_or_for_a_namespace_that_has_one_is_refused() -> Result<()> {
    let admin = &Installation::admin().await?;
    let stranger = tenant("self-served").await?;
    let refused = async |namespace: &Tenant, name, reason| {
        condition(namespace, FLEET, name, ["Ready", "False", reason]).await
    };
    stranger.apply(FLEET, "mine", small("self-served", json!({"exclusive": true}))).await?;
    assert!(refused(&stranger, "mine", "WrongNamespace").await?.ends_with("Create this object in rouse."));

    admin.apply(FLEET, "unborn-z", small("unborn", json!({}))).await?;
    refused(admin, "unborn-z", "NamespaceNotFound").await?;
    admin.apply(FLEET, "unborn-a", small("unborn", json!({}))).await?;
    assert!(refused(admin, "unborn-a", "Duplicate").await?.contains("the fleet unborn-z"));
    admin.apply(FLEET, "a.dot", small("dotted", json!({}))).await?;
    refused(admin, "a.dot", "InvalidSpec").await?;
    for name in ["mine", "unborn-a", "a.dot"] {
        assert_eq!([children(admin, name).await?, children(&stranger, name).await?], [0, 0]);
    }
    let moved = admin.patch(FLEET, "unborn-z", json!({"spec": {"watchNamespace": "other"}})).await;
    assert!(format!("{moved:?}").contains("cannot be changed"), "{moved:?}");

    // Once the first fleet is gone, the second is no longer a duplicate.
    admin.delete(FLEET, "unborn-z").await?;
    refused(admin, "unborn-a", "NamespaceNotFound").await?;
    admin.delete(FLEET, "unborn-a").await
}

//! Tenants create more objects than fit in an interceptor. Each test has its own cluster, as it would fill the shared
//! one.

use futures::{StreamExt, TryStreamExt, stream};
use rouse_testkit::cluster::{Keda, in_own_cluster_with};

use super::{DESCRIPTORS, Fixture, start_under};
use crate::{operator::own_operator, support::*, watches::our_crds};

async fn create_many(count: usize, create: impl AsyncFn(usize) -> Result<Value>) -> Result<()> {
    stream::iter(0..count).map(|number| create(number)).buffer_unordered(8).map_ok(drop).try_collect().await
}

async fn wide_route(tenant: &Tenant, name: &str) -> Result<Value> {
    let hosts = Vec::from_iter((0..100).map(|host| tenant.host(&format!("{name}-{host}"))));
    let paths = Vec::from_iter((0..100).map(|path| json!({"value": format!("/{path}")})));
    tenant
        .route(name, json!({"target": {"service": "web"}, "rules": [{"hosts": hosts, "paths": paths}]}))
        .await
}

/// Runs `check` on the interceptor that is under load, and then on a new one, which must start within the limit too.
async fn check_before_and_after_restart(
    fixture: Fixture,
    check: impl AsyncFn(&Interceptor) -> Result<()>,
) -> Result<()> {
    let loud = fixture.loud.clone();
    check(&fixture.proxy).await?;
    let _apps = fixture.finish().await?;
    let limit = super::MemoryLimit::new(super::MEMORY_LIMIT)?;
    let proxy = start_under(&limit, DESCRIPTORS, &loud, &[]).await?;
    check(&proxy).await?;
    super::check_peak_and_stop(proxy, &limit).await
}

#[tokio::test]
async fn a_namespaces_routes_stay_within_its_quota_and_the_oldest_are_served() -> Result<()> {
    in_own_cluster_with(Keda::Absent, async || {
        Cluster::shared().await?.install_crds(our_crds().await?).await?;
        let fixture = Fixture::start("wide", DESCRIPTORS).await?;
        let loud = fixture.loud.clone();
        let wide = async |name: String| wide_route(&loud, &name).await;
        wide("older".into()).await?;
        // Creation times have whole seconds.
        let created = loud.get(IR, "older").await?["metadata"]["creationTimestamp"].take();
        eventually("the next second", async || {
            let marker = loud.route("marker", json!({})).await?;
            loud.delete(IR, "marker").await?;
            ensure!(marker["metadata"]["creationTimestamp"] != created);
            Ok(())
        })
        .await?;
        create_many(1_000, async |number| wide(format!("many-{number}")).await).await?;
        wide("newest".into()).await?;
        check_before_and_after_restart(fixture, async |proxy| {
            proxy.process.line_with("exceed their quota").await?;
            proxy.until_status("older-99", "/99/x", 200).await?;
            proxy.until_status("newest-0", "/0", 404).await
        })
        .await
    })
    .await
}

#[tokio::test]
async fn response_bodies_stay_within_a_quota_that_goes_first_to_those_that_routes_name() -> Result<()> {
    in_own_cluster_with(Keda::Absent, async || {
        Cluster::shared().await?.install_crds(our_crds().await?).await?;
        let fixture = Fixture::start("bodies", DESCRIPTORS).await?;
        let loud = fixture.loud.clone();
        let body = "x".repeat(1_000_000);
        let config_map = async |name: &str| {
            let labels = json!({"http.keda.sh/response-body": "true"});
            let object = loud.object(
                "ConfigMap",
                name,
                json!({"metadata": {"labels": labels}, "data": {"page": body}}),
            );
            loud.cluster.create(&object).await
        };
        create_many(210, async |number| config_map(&format!("many-{number}")).await).await?;
        config_map("named").await?;
        let placeholder =
            json!({"response": {"statusCode": 200, "bodyFromConfigMap": {"name": "named", "key": "page"}}});
        loud.routed("paged", json!({"coldStart": {"placeholder": placeholder}}), &[]).await?;
        check_before_and_after_restart(fixture, async |proxy| {
            until_equal("the body", body.len(), async || Ok(proxy.get("paged", "/").await?.body.len())).await
        })
        .await
    })
    .await
}

#[tokio::test]
async fn many_namespaces_that_each_fill_their_quota_share_one_total() -> Result<()> {
    in_own_cluster_with(Keda::Absent, async || {
        Cluster::shared().await?.install_crds(our_crds().await?).await?;
        let fixture = Fixture::start("crowd", DESCRIPTORS).await?;
        let quiet = fixture.loud.clone();
        // Sixteen such routes fill a namespace's quota, and the namespaces together have over ten times the total.
        let statics = vec![json!({"rules": [{}], "response": {"body": "x".repeat(32_000)}}); 32];
        for number in 0..16 {
            let loud = Tenant::new(&format!("a-crowd-{number}")).await?;
            let spec = json!({"staticRoutes": statics});
            create_many(16, async |number| loud.route(&format!("large-{number}"), spec.clone()).await)
                .await?;
        }
        quiet.route("newest", json!({"target": {"service": "web"}})).await?;
        check_before_and_after_restart(fixture, async |proxy| proxy.until_status("newest", "/", 200).await)
            .await
    })
    .await
}

#[tokio::test]
async fn a_route_says_so_when_its_service_is_over_the_quota() -> Result<()> {
    in_own_cluster_with(Keda::Absent, async || {
        Cluster::shared().await?.install_crds(our_crds().await?).await?;
        let tenant = Tenant::new("services").await?;
        let service = async |name: &str| {
            let metadata = json!({"annotations": {"note": "x".repeat(250_000)}});
            tenant
                .apply("Service", name, json!({"metadata": metadata, "spec": {"ports": [{"port": 80}]}}))
                .await
        };
        create_many(140, async |number| service(&format!("many-{number}")).await).await?;
        service("web").await?;
        tenant.route("web", json!({})).await?;
        let _operator = own_operator(&tenant, &[])?;
        condition(&tenant, IR, "web", ["Ready", "False", "OverQuota"]).await?;
        for number in 0..10 {
            tenant.delete("Service", &format!("many-{number}")).await?;
        }
        condition(&tenant, IR, "web", READY).await.map(drop)
    })
    .await
}

#[tokio::test]
async fn the_operator_keeps_a_namespaces_other_objects_within_a_quota_too() -> Result<()> {
    in_own_cluster_with(Keda::Absent, async || {
        const KIND: &str = "ExternalScalerRegistration";
        Cluster::shared().await?.install_crds(our_crds().await?).await?;
        let loud = Tenant::new("registrations").await?;
        let quiet = Tenant::new("registration").await?;
        let register = async |tenant: &Tenant, name: &str| {
            let metadata = json!({"annotations": {"note": "x".repeat(250_000)}});
            let spec = json!({"metadata": {"scalerAddress": "queue:8080"}});
            tenant.apply(KIND, name, json!({"metadata": metadata, "spec": spec})).await
        };
        create_many(140, async |number| register(&loud, &format!("many-{number}")).await).await?;
        register(&loud, "newest").await?;
        let operator = own_operator(&quiet, &[("WATCH_NAMESPACE", "registration,registrations")])?;
        operator.line_with("exceed their quota").await?;
        register(&quiet, "other").await?;
        quiet.until(KIND, "other", "/status/users", json!(0)).await?;
        loud.until(KIND, "many-0", "/status/users", json!(0)).await?;
        assert_eq!(loud.get(KIND, "newest").await?["status"], Value::Null);
        for number in 0..10 {
            loud.delete(KIND, &format!("many-{number}")).await?;
        }
        loud.until(KIND, "newest", "/status/users", json!(0)).await
    })
    .await
}

#[tokio::test]
async fn the_operator_keeps_a_namespaces_failing_pods_and_replica_sets_within_a_quota() -> Result<()> {
    in_own_cluster_with(Keda::Absent, async || {
        Cluster::shared().await?.install_crds(our_crds().await?).await?;
        let labels = Value::from_iter((0..20_000).map(|number| (format!("n{number}"), "")));
        let labels = merged(labels, json!({"app": "many"}));
        let spec = json!({"nodeSelector": {"gpu": "large"}, "containers": [{"name": "app", "image": "rouse-testkit"}]});
        let pod = json!({"metadata": {"labels": labels}, "spec": spec});
        let refused = merged(pod.clone(), json!({"spec": {"serviceAccountName": "absent"}}));
        let replica_set = json!({"spec": {"selector": {"matchLabels": {"app": "many"}}, "template": refused}});
        for (kind, api_version, fields) in [("Pod", "v1", pod), ("ReplicaSet", "apps/v1", replica_set)] {
            let tenant = Tenant::new(&kind.to_lowercase()).await?;
            let settings = [("WATCH_NAMESPACE", &*tenant.namespace), ("KEDA_HTTP_OPERATOR_DIAGNOSE_PODS", "true")];
            let operator = own_operator(&tenant, &settings)?;
            for number in 0..9 {
                let metadata = json!({"namespace": tenant.namespace, "name": format!("many-{number}")});
                let object = merged(fields.clone(), json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}));
                eventually("the object", async || tenant.cluster.create(&object).await).await?;
            }
            let line = operator.line_with("exceed their quota").await?;
            ensure!(line.contains(&format!("\"{}s\"", kind.to_lowercase())), "{line}");
        }
        Ok(())
    })
    .await
}

//! `rouse detach`, an uninstall, and deleting an ordinary route.

use rouse_testkit::peers::http::get;

use super::*;

#[tokio::test]
async fn deleting_an_ordinary_route_leaves_its_sleeping_workload_running() -> Result<()> {
    Installation::get().await?;
    let tenant = Tenant::new("attach-ordinary").await?;
    tenant.sleeping_app("web", json!({})).await?;
    tenant.until("ScaledObject", "web", "/status/originalReplicaCount", json!(1)).await?;
    assert_eq!(tenant.get("Deployment", "web").await?["spec"]["replicas"], 0);
    tenant.delete(IR, "web").await?;
    tenant.until_rolled_out("web", 1).await
}

#[tokio::test]
async fn detach_exempts_one_service_beside_a_running_operator_and_names_one_that_is_missing() -> Result<()> {
    Installation::get().await?;
    let tenant = Tenant::new("attach-detach").await?;
    let (web, _) = tokio::try_join!(tenant.running_app("web", 1), tenant.running_app("api", 1))?;
    tenant.let_sleep().await?;
    tenant.until_asleep("Deployment", "web").await?;
    let load = Load::start(web, "web").await?;
    let (code, printed) = rouse(&["detach", "svc/web", "-n", "attach-detach"]).await?;
    assert!(code == 0 && printed.contains("Service attach-detach/web is detached"), "{printed}");
    tenant.until_gone(IR, "web").await?;
    tenant.until_gone("Service", "web-rouse").await?;
    load.finish().await?;
    assert_eq!(tenant.get("Service", "web").await?["metadata"]["labels"], json!({SLEEP: "false"}));
    condition(&tenant, IR, "api", ATTACHED).await?;
    let (code, printed) = rouse(&["detach", "wbe", "-n", "attach-detach"]).await?;
    assert!(code == 1 && printed.contains("Service attach-detach/wbe does not exist"), "{printed}");
    Ok(())
}

#[tokio::test]
async fn detach_with_rouse_down_and_an_uninstall_each_leave_services_as_they_were_and_workloads_running()
-> Result<()> {
    in_own_cluster(async || {
        let release =
            Release::install("rouse", "rouse", json!({"interceptor": {"scaledObject": {"enabled": false}}}))
                .await?;
        let [first, second, plain] = ["first", "second", "plain"].map(Tenant::new);
        let (first, second, plain) = tokio::try_join!(first, second, plain)?;
        let prepare = async |tenant: &Tenant| {
            let address = tenant.running_app("web", 2).await?;
            let before = tenant.as_written("web").await?;
            tenant.let_sleep().await?;
            tenant.until_asleep("Deployment", "web").await?;
            anyhow::Ok((address, before))
        };
        let (first_app, second_app, ()) =
            tokio::try_join!(prepare(&first), prepare(&second), plain.sleeping_app("web", json!({})))?;
        let is_as_before = async |tenant: &Tenant, (address, before): &(SocketAddr, Value)| {
            assert_eq!(tenant.as_written("web").await?, *before);
            assert_eq!(get(*address, "web", "/").await?.header("x-keda-http-cold-start"), None);
            tenant.until_rolled_out("web", 2).await?;
            tenant.until_nothing_is_left().await
        };
        let error = release
            .upgrade(json!({"attach": {"enabled": false}}))
            .await
            .err()
            .context("the upgrade went through")?;
        assert!(format!("{error:#}").contains("rouse detach -A"), "{error:#}");

        let components =
            ["controller-manager", "external-scaler", "interceptor"].map(|suffix| release.named(suffix));
        let scale = async |name: &str, replicas: usize| {
            release.admin.patch("Deployment", name, json!({"spec": {"replicas": replicas}})).await
        };
        // The operator goes last, so that the interceptors need not wait to be taken off the slices.
        for name in components.iter().rev() {
            scale(name, 0).await?;
            let query = format!("pods?labelSelector=app.kubernetes.io/component%3D{}", component_of(name));
            until_equal("its pods", 0, async || Ok(release.admin.items("api/v1", &query).await?.len()))
                .await?;
        }
        let (code, printed) = rouse(&["detach", "-n", "first"]).await?;
        assert!(code == 0 && printed.contains("Namespace first no longer has the label"), "{printed}");
        is_as_before(&first, &first_app).await?;

        for (name, replicas) in components.iter().zip([1, 1, 2]) {
            scale(name, replicas).await?;
        }
        release.settled().await?;
        condition(&second, IR, "web", ATTACHED).await?;
        assert_eq!(second.get("Deployment", "web").await?["spec"]["replicas"], 0);
        release.helm(&["uninstall", "rouse"]).await?;
        is_as_before(&second, &second_app).await?;
        until_equal("the release's pods", 0, async || Ok(release.admin.items("api/v1", "pods").await?.len()))
            .await?;
        plain.until_rolled_out("web", 1).await?;
        condition(&plain, IR, "web", ["Ready", "False", "Uninstalled"]).await.map(drop)
    })
    .await
}

fn component_of(deployment: &str) -> &str {
    if deployment.ends_with("manager") {
        "operator"
    } else {
        deployment.rsplit('-').next().unwrap_or_default()
    }
}

#[tokio::test]
async fn an_uninstall_that_one_namespace_refuses_leaves_rouse_running_and_works_by_hand_once_that_is_mended()
-> Result<()> {
    in_own_cluster(async || {
        let release = Release::install("rouse", "rouse", json!({})).await?;
        let (frozen, plain) = tokio::try_join!(Tenant::new("frozen"), Tenant::new("plain"))?;
        tokio::try_join!(frozen.running_app("web", 1), plain.sleeping_app("web", json!({})))?;
        frozen.label("web", Some("true")).await?;
        condition(&frozen, IR, "web", SCALABLE).await?;
        let rule = json!({"apiGroups": [""], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["services"]});
        let validation = json!({"expression": "request.namespace != 'frozen'", "message": "it is frozen"});
        let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "freeze"}, "spec": spec});
        let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]});
        let binding = object("ValidatingAdmissionPolicyBinding", json!({"policyName": "freeze", "validationActions": ["Deny"]}));
        frozen.cluster.apply(&object("ValidatingAdmissionPolicy", policy)).await?;
        frozen.cluster.apply(&binding).await?;
        let is_frozen = async || Ok(frozen.kubectl(&["annotate", "service/web", "a=b", "--dry-run=server"]).await.is_err());
        until_equal("the freeze", true, is_frozen).await?;

        let operator = release.named("controller-manager");
        let by_hand = ["before-uninstall", &operator, "--rouse-namespace", "rouse", "--attaches"];
        let (code, printed) = rouse(&by_hand).await?;
        assert!(code == 1 && printed.contains("it is frozen") && printed.contains("plain/web"), "{printed}");
        release.admin.until_rolled_out(&operator, 1).await?;
        condition(&plain, IR, "web", SCALABLE).await?;

        frozen.kubectl(&["delete", "validatingadmissionpolicybinding", "freeze"]).await?;
        until_equal("the freeze", false, is_frozen).await?;
        let (code, printed) = rouse(&by_hand).await?;
        assert_eq!(code, 0, "{printed}");
        release.helm(&["uninstall", "rouse", "--no-hooks"]).await?;
        assert_eq!(frozen.get("Service", "web").await?["spec"]["selector"], json!({"app": "web"}));
        tokio::try_join!(frozen.until_rolled_out("web", 1), plain.until_rolled_out("web", 1)).map(drop)
    })
    .await
}

//! What the components see of the cluster, and what they do when they see nothing.

mod faults;

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use rouse_testkit::{
    cluster::{ControlPlane, NODE_IP, documents, logs},
    peers::{
        http::get,
        relay::{Mode, Relay},
    },
};

use crate::{operator::own_operator, support::*};

/// Returns a relay to the API server, and the path of a kubeconfig that goes through it.
pub(crate) async fn kubeconfig_via(token_file: Option<&Path>) -> Result<(Relay, String)> {
    let relay = Relay::start(SocketAddr::new(unused_ip(), 6443), (NODE_IP, 6443).into()).await?;
    let mut config: Value = serde_json::from_slice(&fs::read(std::env::var("KUBECONFIG")?)?)?;
    config["clusters"][0]["cluster"]["server"] = format!("https://{}", relay.address).into();
    if let Some(file) = token_file {
        config["users"][0]["user"] = json!({ "tokenFile": file });
    }
    let path = logs()?.join(format!("kubeconfig.{}", relay.address.ip()));
    fs::write(&path, config.to_string())?;
    Ok((relay, path.display().to_string()))
}

pub(crate) async fn our_crds() -> Result<Vec<Value>> {
    documents(&output_of(&mut command(&["crds"])?).await?)
}

pub(crate) fn text(path: &Path) -> String {
    path.display().to_string()
}

/// Lets the account `rouse` of another namespace watch this one. The right to ConfigMaps is left out,
/// which must not keep an interceptor from being ready.
async fn grant(tenant: &Tenant, account_namespace: &str) -> Result<()> {
    let resources = ["httpscaledobjects", "interceptorroutes", "services", "endpointslices"];
    let rule = json!({"apiGroups": ["*"], "resources": resources, "verbs": ["list", "watch"]});
    tenant.apply("Role", "rouse", json!({"rules": [rule]})).await?;
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "rouse"},
        "subjects": [{"kind": "ServiceAccount", "name": "rouse", "namespace": account_namespace}],
    });
    tenant.apply("RoleBinding", "rouse", binding).await.map(drop)
}

/// Makes the account `rouse`, and writes a token for it to the file that is returned.
async fn issue_token(tenant: &Tenant) -> Result<PathBuf> {
    tenant.apply("ServiceAccount", "rouse", json!({})).await?;
    let token =
        output_of(Command::new("kubectl").args(["create", "token", "rouse", "-n", &tenant.namespace]))
            .await?;
    let file = logs()?.join(format!("token.{}", tenant.namespace));
    fs::write(&file, token.trim())?;
    Ok(file)
}

#[tokio::test]
async fn a_scaler_whose_token_is_revoked_keeps_its_counts_and_takes_up_the_next_token() -> Result<()> {
    let (tenant, proxy) = cold("rotated", json!({}), &[]).await?;
    let admin = proxy.expose().await?;
    let _held = proxy.begin("GET", "web", "/", "");
    tenant.endpoints("admin", &[admin.address]).await?;
    grant(&tenant, "rotated").await?;
    let (relay, kubeconfig) = kubeconfig_via(Some(&issue_token(&tenant).await?)).await?;
    let scaler = Scaler::start(&tenant, &[("KUBECONFIG", &kubeconfig)]).await?;
    until_equal("the held request", 1.0, async || scaler.value("web", "concurrency").await).await?;

    tenant.delete("ServiceAccount", "rouse").await?;
    relay.set(Mode::Closed);
    scaler.process.line_with("watch failed").await?;
    relay.set(Mode::Open);
    scaler.process.line_with("Unauthorized").await?;
    assert_eq!(scaler.value("web", "concurrency").await?, 1.0);
    issue_token(&tenant).await?;
    tenant.route("new", json!({})).await?;
    until_equal("a route made since", 0.0, async || scaler.value("new", "concurrency").await).await
}

#[tokio::test]
async fn watch_namespace_serves_only_its_namespaces_and_needs_only_roles_there() -> Result<()> {
    let app = App::start("web").await?;
    let mut tenants = Vec::new();
    for namespace in ["scope-a", "scope-b", "scope-c"] {
        let tenant = Tenant::new(namespace).await?;
        tenant.routed("web", json!({}), &[app.address]).await?;
        grant(&tenant, "scope-a").await?;
        tenants.push(tenant);
    }
    let (_relay, kubeconfig) = kubeconfig_via(Some(&issue_token(&tenants[0]).await?)).await?;
    let statuses = async |settings: &[(&str, &str)]| {
        let proxy =
            Interceptor::start(&tenants[0], &[&[("KUBECONFIG", &*kubeconfig)], settings].concat()).await?;
        let status =
            async |tenant: &Tenant| anyhow::Ok(get(proxy.address, &tenant.host("web"), "/").await?.status);
        futures::future::try_join_all(tenants.iter().map(status)).await
    };
    assert_eq!(statuses(&[("WATCH_NAMESPACE", "scope-a, scope-b")]).await?, [200, 200, 404]);
    assert_eq!(statuses(&[("KEDA_HTTP_WATCH_NAMESPACE", "scope-c")]).await?, [404, 404, 200]);
    Ok(())
}

#[tokio::test]
async fn a_request_that_comes_before_the_routes_waits_for_them() -> Result<()> {
    let tenant = Tenant::new("unsynced").await?;
    let app = App::start("web").await?;
    tenant.routed("web", json!({}), &[app.address]).await?;
    let (relay, kubeconfig) = kubeconfig_via(None).await?;
    relay.set(Mode::Closed);
    let proxy = Interceptor::launch(&tenant, command(&["interceptor"])?, &[("KUBECONFIG", &kubeconfig)])?;
    until_equal("liveness", 200, async || Ok(get(proxy.admin, "admin", "/livez").await?.status)).await?;
    let unready = get(proxy.admin, "admin", "/readyz").await?;
    assert_eq!((unready.status, unready.text()), (503, "Service Unavailable"));
    let early = proxy.begin("GET", "web", "/", "");
    proxy.process.line_with("watch failed").await?;
    relay.set(Mode::Open);
    assert_eq!(early.await??.status, 200);
    Ok(())
}

#[tokio::test]
async fn the_last_table_is_served_while_the_watch_is_mute_and_then_replaced_whole() -> Result<()> {
    let (relay, kubeconfig) = kubeconfig_via(None).await?;
    let (tenant, app, proxy) = warm("mute", json!({}), &[("KUBECONFIG", &kubeconfig)]).await?;
    let staleness = async || {
        let metrics = proxy.scrape().await?;
        let line = metrics
            .lines()
            .find(|line| line.starts_with("rouse_watch_staleness_seconds{resource=\"interceptorroutes\""));
        anyhow::Ok(line.and_then(|line| line.rsplit(' ').next()).context("no staleness")?.parse::<f64>()?)
    };
    relay.set(Mode::Mute);
    tenant.delete("InterceptorRoute", "web").await?;
    tenant.routed("new", json!({}), &[app.address]).await?;
    until_equal("staleness to pass a healthy watch's", true, async || Ok(staleness().await? > 35.0)).await?;
    assert_eq!(
        [proxy.get("web", "/").await?.status, get(proxy.admin, "admin", "/readyz").await?.status],
        [200, 200]
    );

    relay.set(Mode::Closed);
    tokio::task::yield_now().await;
    relay.set(Mode::Open);
    proxy.until_status("new", "/", 200).await?;
    assert_eq!(proxy.get("web", "/").await?.status, 404);
    assert!(staleness().await? < 35.0);
    Ok(())
}

#[tokio::test]
async fn missing_crds_block_nothing_and_are_picked_up_when_they_come() -> Result<()> {
    let control_plane = ControlPlane::start_spare("no-crds").await?;
    let tenant = Tenant::on(control_plane.connect().await?, "no-crds").await?;
    let kubeconfig = text(&control_plane.kubeconfig());
    let settings = [("KUBECONFIG", &*kubeconfig)];
    let proxy = Interceptor::start(&tenant, &settings).await?;
    let _scaler = Scaler::start(&tenant, &settings).await?;
    let _operator = own_operator(&tenant, &settings)?;

    tenant.cluster.install_crds(our_crds().await?).await?;
    tenant.deployment("web").await?;
    tenant.service("web", None).await?;
    let _app = tenant.wake("web").await?;
    tenant.scaled_route("web", json!({})).await?;
    proxy.until_status("web", "/", 200).await?;
    condition(&tenant, "HTTPScaledObject", "web", ["Ready", "True", "Reconciled"]).await?;
    assert!(
        condition(&tenant, "HTTPScaledObject", "web", ["Scalable", "False", "NoScaledObject"])
            .await?
            .contains("Install KEDA")
    );

    let name = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "scaledobjects.keda.sh"}});
    let mut keda = name.clone();
    keda["spec"] = Cluster::shared().await?.get(&name).await?["spec"].take();
    tenant.cluster.install_crds(vec![keda]).await?;
    condition(&tenant, "HTTPScaledObject", "web", ["Scalable", "True", "Reconciled"]).await.map(drop)
}

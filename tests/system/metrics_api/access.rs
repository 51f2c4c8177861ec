//! Tests who may read metrics.

use rouse_testkit::pki::Authority;

use super::*;

#[tokio::test]
async fn only_the_front_proxy_is_believed_and_a_caller_needs_the_right_to_that_namespace() -> Result<()> {
    in_own_cluster_with(Keda::Absent, async || {
        let release = install_without_keda(json!({})).await?;
        let shop = Tenant::new("shop").await?;
        let blog = Tenant::new("blog").await?;
        let path = |tenant: &Tenant| format!("{EXTERNAL}/namespaces/{}/concurrency?labelSelector=interceptorRoute%3Dweb", tenant.namespace);
        for tenant in [&shop, &blog] {
            tenant.route("web", json!({})).await?;
            eventually("the metric", async || tenant.cluster.raw(&path(tenant)).await).await?;
        }
        let rule = json!({"apiGroups": ["external.metrics.k8s.io"], "resources": ["concurrency"], "verbs": ["list"]});
        shop.apply("Role", "reader", json!({"rules": [rule]})).await?;
        shop.kubectl(&["create", "rolebinding", "reader", "--role=reader", "--group=shopkeepers"]).await?;
        let as_shopkeeper = async |tenant: &Tenant| {
            let raw = ["get", "--as=someone", "--as-group=shopkeepers", "--raw", &path(tenant)];
            tenant.kubectl(&raw).await
        };
        eventually("the right to apply", async || as_shopkeeper(&shop).await).await?;
        assert!(as_shopkeeper(&blog).await.is_err_and(|error| error.to_string().contains("Forbidden")));

        // The API server refuses such a caller itself, so the metrics API's own checks show only in direct calls.
        let directory = tempfile::TempDir::new()?;
        Authority::new("front proxy")?.issue(&["front"])?.write(directory.path(), "forged")?;
        let pod = release.admin.pods_behind(&release.named("metrics-api")).await?[0].ip();
        let direct = async |identity: Option<&std::path::Path>, user: &str, group: &str, tenant: &Tenant| {
            let mut curl = Command::new("curl");
            curl.args(["--silent", "--insecure", "--output", "/dev/null", "--write-out", "%{http_code}"]);
            curl.args(["--header", &format!("X-Remote-User: {user}"), "--header", &format!("X-Remote-Group: {group}")]);
            if let Some(stem) = identity {
                curl.arg("--cert").arg(stem.with_extension("crt")).arg("--key").arg(stem.with_extension("key"));
            }
            output_of(curl.arg(format!("https://{pod}:6443{}", path(tenant)))).await
        };
        let [front, other_name, other_authority] = ["front", "front-other", "server"].map(rouse_testkit::cluster::credential);
        for identity in [None, Some(&directory.path().join("forged")), Some(&other_name), Some(&other_authority)] {
            assert_eq!(direct(identity.map(|it| &**it), "admin", "system:masters", &shop).await?, "401", "{identity:?}");
        }
        assert_eq!(direct(Some(&front), "someone", "shopkeepers", &shop).await?, "200");
        assert_eq!(direct(Some(&front), "someone", "shopkeepers", &blog).await?, "403");
        assert_eq!(direct(Some(&front), "someone", "others", &shop).await?, "403");

        release.admin.kubectl(&["delete", "clusterrolebinding", &release.named("metrics-api-delegate")]).await?;
        until_equal("no review", "503", async || direct(Some(&front), "admin", "system:masters", &shop).await).await
    })
    .await
}

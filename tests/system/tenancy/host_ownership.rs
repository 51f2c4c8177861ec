//! The admin's lists of which namespace owns which hosts.

use rouse_testkit::peers::http::get;

use crate::{operator::tenant, support::*};

#[tokio::test]
async fn a_host_that_is_listed_for_one_namespace_is_taken_from_another_which_is_told_why() -> Result<()> {
    let rouse = Installation::get().await?;
    let owner = tenant("owner").await?;
    let squatter = tenant("squatter").await?;
    let login_is_served_by = async |namespace: &str| {
        for &pod in &rouse.interceptors {
            let read = async || Ok(get(pod, "www.owned.example", "/login").await?.text().to_owned());
            until_equal("who answers", namespace, read).await?;
        }
        anyhow::Ok(())
    };
    let list = async |hosts: Value| {
        let name = format!("{PREFIX}-host-ownership");
        Installation::admin().await?.patch("ConfigMap", &name, json!({"data": {"owner": hosts}})).await
    };
    let rules = json!([{"hosts": ["www.owned.example"], "paths": [{"value": "/login"}]}]);
    squatter.answering_route("web", rules, json!({})).await?;
    Installation::admin().await?.until_claimed(&squatter, "www.owned.example").await?;
    owner.answering_route("web", json!([{"hosts": ["*.owned.example"]}]), json!({})).await?;
    login_is_served_by("squatter").await?;

    list(json!("*.owned.example")).await?;
    login_is_served_by("owner").await?;
    let message = condition(&squatter, IR, "web", ["Ready", "False", "HostNotAllowed"]).await?;
    assert!(message.starts_with("Host www.owned.example is reserved for another namespace"), "{message}");
    until_equal("an Event", [format!("Warning: {message}")], async || {
        squatter.events("HostNotAllowed").await
    })
    .await?;
    condition(&owner, IR, "web", READY).await?;

    list(json!("owned.example")).await?;
    login_is_served_by("squatter").await?;
    condition(&squatter, IR, "web", READY).await.map(drop)
}

#[tokio::test]
async fn an_interceptor_serves_nothing_before_it_has_the_rules_and_keeps_them_when_they_are_deleted()
-> Result<()> {
    let tenant = Tenant::new("ruled").await?;
    // The shared installation sees this catch-all too, and so it is kept to a path that no other test uses.
    tenant.answering_route("greedy", json!([{"paths": [{"value": "/ruled"}]}]), json!({})).await?;
    let settings = [("KEDA_HTTP_ADMIN_NAMESPACE", "ruled"), ("KEDA_HTTP_HOST_OWNERSHIP_CONFIG_MAP", "rules")];
    let proxy = Interceptor::launch(&tenant, command(&["interceptor"])?, &settings)?;
    proxy.process.line_with("no such object with metadata.name=rules").await?;
    assert_eq!(get(proxy.admin, "admin", "/readyz").await?.status, 503);

    tenant.apply("ConfigMap", "rules", json!({"data": {"allowCatchAlls": "true"}})).await?;
    proxy.until_status("any", "/ruled", 200).await?;
    tenant.apply("ConfigMap", "rules", json!({"data": {"allowCatchAlls": "false"}})).await?;
    proxy.until_status("any", "/ruled", 404).await?;

    tenant.delete("ConfigMap", "rules").await?;
    tenant.answering_route("named", json!([{"hosts": [tenant.host("named")]}]), json!({})).await?;
    proxy.until_status("named", "/", 200).await?;
    assert_eq!(proxy.get("any", "/ruled").await?.status, 404);
    Ok(())
}

#[tokio::test]
async fn a_wildcard_never_gets_the_requests_for_a_host_that_another_namespace_owns() -> Result<()> {
    let rouse = Installation::get().await?;
    let site = tenant("wide").await?;
    let lists = json!({"data": {"wide": "*.wide.example", "narrow": "shop.wide.example"}});
    Installation::admin().await?.patch("ConfigMap", &format!("{PREFIX}-host-ownership"), lists).await?;
    site.answering_route("web", json!([{"hosts": ["*.wide.example"]}]), json!({})).await?;
    let status = async |host| anyhow::Ok(get(rouse.interceptors[0], host, "/login").await?.status);
    until_equal("the answers", [200, 404], async || {
        Ok([status("www.wide.example").await?, status("Shop.wide.example.").await?])
    })
    .await
}

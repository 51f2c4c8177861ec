//! A host belongs to the namespace that claimed it first.

use rouse_testkit::peers::http::get;

use crate::{
    operator::{own_operator, tenant},
    support::*,
};

const CLAIMED: [&str; 3] = ["Ready", "False", "HostClaimed"];

fn login_at(host: &str) -> Value {
    json!([{"hosts": [host], "paths": [{"value": "/login"}]}])
}

#[tokio::test]
async fn no_namespace_takes_a_path_or_a_name_from_under_anothers_host_however_old_its_route() -> Result<()> {
    let rouse = Installation::get().await?;
    let thief = tenant("late-thief").await?;
    let owner = tenant("first-owner").await?;
    thief.answering_route("web", login_at("thief.example"), json!({})).await?;
    rouse.until_answer("thief.example", "/login", "late-thief").await?;
    owner.answering_route("web", json!([{"hosts": ["first.example", "*.first.example"]}]), json!({})).await?;
    condition(&owner, IR, "web", READY).await?;
    rouse.until_answer("first.example", "/login", "first-owner").await?;

    for (round, host) in ["first.example", "www.first.example"].into_iter().enumerate() {
        // The route's other host keeps working, and shows when the interceptors have the edit.
        let own = format!("{round}.thief.example");
        let rules = json!([{"hosts": [host, own]}, login_at(host)[0]]);
        thief.answering_route("web", rules, json!({})).await?;
        rouse.until_answer(&own, "/", "late-thief").await?;
        for &pod in &rouse.interceptors {
            assert_ne!(get(pod, host, "/login").await?.text(), "late-thief");
        }
        rouse.until_answer(host, "/login", "first-owner").await?;
        let message = condition(&thief, IR, "web", CLAIMED).await?;
        assert!(message.contains(host) && !message.contains("first-owner"), "{message}");
        condition(&owner, IR, "web", READY).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_host_outlasts_the_replacement_of_its_route_and_then_passes_to_the_next_claimant() -> Result<()> {
    let rouse = Installation::get().await?;
    let first = tenant("held-first").await?;
    let second = tenant("held-second").await?;
    first.answering_route("web", login_at("held.example"), json!({})).await?;
    Installation::admin().await?.until_claimed(&first, "held.example").await?;
    second.answering_route("web", login_at("held.example"), json!({})).await?;
    condition(&second, IR, "web", CLAIMED).await?;

    first.delete(IR, "web").await?;
    rouse.until_answer("held.example", "/login", "Not Found\n").await?;
    first.answering_route("web", login_at("held.example"), json!({})).await?;
    rouse.until_answer("held.example", "/login", "held-first").await?;
    condition(&first, IR, "web", READY).await?;

    first.delete(IR, "web").await?;
    condition(&second, IR, "web", READY).await?;
    rouse.until_answer("held.example", "/login", "held-second").await
}

#[tokio::test]
async fn without_a_running_operator_a_contested_host_goes_to_nobody_and_a_recorded_one_stays() -> Result<()> {
    let shop = Tenant::new("unrecorded-shop").await?;
    let thief = Tenant::new("unrecorded-thief").await?;
    let record = |data| json!({"metadata": {"labels": {"http.keda.sh/record-of": "own"}}, "data": data});
    shop.apply("ConfigMap", "own-claims", record(json!({}))).await?;
    let held = json!({"hosts": "old.unrecorded.example 2026-01-01T00:00:00Z\n"});
    shop.apply("ConfigMap", "own-claims.unrecorded-shop", record(held)).await?;
    let hosts = ["old.unrecorded.example", "new.unrecorded.example"];
    shop.answering_route("web", json!([{"hosts": hosts}]), json!({})).await?;
    let settings = [
        ("WATCH_NAMESPACE", "unrecorded-shop,unrecorded-thief"),
        ("KEDA_HTTP_ADMIN_NAMESPACE", "unrecorded-shop"),
        ("KEDA_HTTP_TENANT_RECORDS", "own"),
    ];
    let proxy = Interceptor::start(&shop, &settings).await?;
    let answers = async || {
        let replies =
            futures::future::try_join_all(hosts.map(|host| get(proxy.address, host, "/login"))).await?;
        anyhow::Ok(Vec::from_iter(replies.iter().map(|reply| reply.text().to_owned())))
    };
    assert_eq!(answers().await?, ["unrecorded-shop"; 2]);
    thief
        .answering_route("web", json!([{"hosts": hosts, "paths": [{"value": "/login"}]}]), json!({}))
        .await?;
    until_equal("the answers", ["unrecorded-shop", "Not Found\n"], answers).await
}

#[tokio::test]
async fn an_operator_that_has_lost_its_records_does_not_share_a_host_with_a_route_that_it_had_refused()
-> Result<()> {
    let admin = Tenant::new("forgetful").await?;
    let owner = Tenant::new("forgetful-owner").await?;
    let thief = Tenant::new("forgetful-thief").await?;
    owner.answering_route("web", login_at("forgotten.example"), json!({})).await?;
    Installation::admin().await?.until_claimed(&owner, "forgotten.example").await?;
    thief.answering_route("web", login_at("forgotten.example"), json!({})).await?;
    condition(&thief, IR, "web", CLAIMED).await?;

    // The thief keeps its other host, although that host is in the refused route and the owner has since named it.
    let both = json!([{"hosts": ["forgotten.example", "own.forgetful.example"]}]);
    thief.answering_route("web", both.clone(), json!({})).await?;
    Installation::admin().await?.until_claimed(&thief, "own.forgetful.example").await?;
    owner.answering_route("web", both, json!({})).await?;
    for tenant in [&owner, &thief] {
        condition(tenant, IR, "web", CLAIMED).await?;
    }

    let settings = [
        ("WATCH_NAMESPACE", "forgetful-owner,forgetful-thief"),
        ("KEDA_HTTP_ADMIN_NAMESPACE", "forgetful"),
        ("KEDA_HTTP_TENANT_RECORDS", "own"),
    ];
    let _operator = own_operator(&admin, &settings)?;
    eventually("the records", async || admin.get("ConfigMap", "own-claims").await).await?;
    for (tenant, host) in [(&owner, "forgotten.example"), (&thief, "own.forgetful.example")] {
        let record = admin.get("ConfigMap", &format!("own-claims.{}", tenant.namespace)).await?;
        assert_eq!(record["data"]["hosts"], format!("{host} shared\n"));
    }
    Ok(())
}

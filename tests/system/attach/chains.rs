//! Attached apps that call each other as they wake.

use rouse_testkit::peers::http::get;

use super::*;

#[tokio::test]
async fn an_app_that_was_called_as_another_woke_wakes_with_it_the_next_time_unless_that_is_turned_off()
-> Result<()> {
    let rouse = Installation::get().await?;
    let tenant = Tenant::new("attach-chain").await?;
    let (web, _) = tokio::try_join!(tenant.running_app("web", 1), tenant.running_app("api", 1))?;
    tenant.let_sleep().await?;
    let until_both_sleep = async || {
        tokio::try_join!(tenant.until_asleep("Deployment", "web"), tenant.until_asleep("Deployment", "api"))
    };
    until_both_sleep().await?;

    // The test cluster's stand-in for kube-proxy hides a caller's address, so the app calls an interceptor itself.
    let port = &tenant.get(IR, "api").await?["status"]["attachedPorts"][0]["interceptorPort"];
    let call = format!("/call/{}:{port}/", rouse.interceptors[0].ip());
    assert_eq!(get(web, "web", &call).await?.json()?["app"], "attach-chain/api");
    tenant.until(IR, "web", "/status/learnedWakeWith/0/route", json!("api")).await?;
    assert_eq!(tenant.get(IR, "api").await?["status"]["learnedWakeWith"], Value::Null);

    until_both_sleep().await?;
    assert_eq!(get(web, "web", "/").await?.status, 200);
    tenant.until(IR, "api", "/status/recentWakes/0/via", json!("web")).await?;

    tenant.kubectl(&["annotate", "service/web", "http.keda.sh/learn-chains=false"]).await?;
    until_both_sleep().await?;
    let generation = tenant.get("Deployment", "api").await?["metadata"]["generation"].take();
    assert_eq!(get(web, "web", "/").await?.status, 200);
    tenant.until(IR, "web", "/status/learnedWakeWith", json!([])).await?;
    assert_eq!(tenant.get("Deployment", "api").await?["metadata"]["generation"], generation);
    Ok(())
}

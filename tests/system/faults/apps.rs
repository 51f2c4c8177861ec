//! An app's pods are replaced and killed under load.

use std::{collections::HashMap, fs, time::Instant};

use rouse_testkit::cluster::{faults::signal_pod, logs};

use crate::support::*;

/// Returns how often the namespace's pods have received each body.
fn received(tenant: &Tenant) -> Result<HashMap<String, usize>> {
    let mut counts = HashMap::new();
    for file in fs::read_dir(logs()?)? {
        let file = file?;
        if file.file_name().to_string_lossy().starts_with(&format!("pod.{}.", tenant.namespace)) {
            for body in fs::read_to_string(file.path())?.lines().filter_map(|line| line.strip_prefix("POST "))
            {
                *counts.entry(body.to_owned()).or_default() += 1;
            }
        }
    }
    Ok(counts)
}

#[tokio::test]
async fn app_pods_are_rolled_scaled_to_zero_and_killed_and_no_post_is_lost_unsent_or_sent_twice() -> Result<()>
{
    let rouse = Installation::get().await?;
    let tenant = Tenant::new("shaken").await?;
    tenant.sleeping_app("web", json!({})).await?;
    let load = Load::start(rouse.interceptors[0], &tenant.host("web")).await?;
    tenant.kubectl(&["rollout", "restart", "deployment/web"]).await?;
    tenant.until_rolled_out("web", 1).await?;
    let pod = async || tenant.items("api/v1", "pods").await?.pop().context("no pod");
    let before = pod().await?;
    tenant.kubectl(&["scale", "deployment/web", "--replicas=0"]).await?;
    tenant.until_gone("Pod", string(&before["metadata"]["name"])).await?;
    tenant.until_rolled_out("web", 1).await?;
    let graceful = load.stop().await?;
    let counts = received(&tenant)?;
    for sent in &graceful {
        assert!(
            sent.failure.is_none() && counts.get(&sent.body) == Some(&1),
            "{sent:?}: {:?}",
            counts.get(&sent.body)
        );
    }

    let load = Load::start(rouse.interceptors[0], &tenant.host("web")).await?;
    signal_pod(&pod().await?, Signal::KILL).await?;
    let dead = Instant::now();
    load.goes_on(60).await?;
    let abrupt = load.stop().await?;
    let counts = received(&tenant)?;
    for sent in &abrupt {
        match (&sent.failure, counts.get(&sent.body).copied().unwrap_or(0)) {
            (None, 1) => {}
            // The request was on its way to the pod, or in it, when the pod was killed.
            (Some(failure), 0 | 1) if sent.began < dead && failure.contains("status: 502") => {}
            (_, count) => panic!("received {count} times: {sent:?}"),
        }
    }
    Ok(())
}

//! Many apps wake at once, and one app wakes under heavy load.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use rouse_testkit::peers::http::get;
use tokio::{task::JoinSet, time::interval};

use crate::support::*;

#[tokio::test]
async fn a_hundred_apps_wake_at_once_and_one_takes_3000_requests_a_second_from_zero() -> Result<()> {
    in_own_cluster(async || {
        let release = Release::install("rouse", "rouse", json!({})).await?;
        let shop = Tenant::new("shop").await?;
        let pods = release.interceptors().await?;
        shop.sleeping_app("launch", json!({})).await?;
        let mut requests = JoinSet::new();
        let mut pace = interval(Duration::from_millis(10));
        // Requests are sent for three seconds, without waiting for answers.
        for _ in 0..300 {
            pace.tick().await;
            for &pod in pods.iter().cycle().take(30) {
                let host = shop.host("launch");
                requests.spawn(async move { get(pod, &host, "/").await.map(|reply| reply.status) });
            }
        }
        let statuses = requests.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
        assert_eq!(statuses.iter().filter(|status| **status == 200).count(), 9_000);

        let names: Vec<_> = (0..100).map(|number| format!("app-{number}")).collect();
        let created = stream::iter(&names).map(|name| shop.sleeping_app(name, json!({})));
        created.buffer_unordered(10).try_collect::<()>().await?;
        let load = Load::start(pods[0], &shop.host("launch")).await?;
        try_join_all(names.iter().zip(pods.iter().cycle()).map(|(name, &pod)| shop.wakes_through(pod, name)))
            .await?;
        load.finish().await.map(drop)
    })
    .await
}

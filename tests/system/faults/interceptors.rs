//! Interceptors are restarted and killed while they hold requests.

use rouse_proto::external_scaler::GetMetricsRequest;
use rouse_testkit::{
    cluster::faults::signal_pod,
    peers::{grpc, http::get},
};

use super::{pods_of, traffic_port};
use crate::support::*;

#[tokio::test]
async fn a_rolling_restart_fails_no_request_and_a_kill_only_those_of_its_own_pod() -> Result<()> {
    in_own_cluster(async || {
        let release = Release::install("rouse", "rouse", json!({})).await?;
        let admin = &release.admin;
        let proxy = release.proxy().await?;
        let shop = Tenant::new("shop").await?;
        shop.sleeping_app("web", json!({})).await?;
        shop.routed("slow", json!({}), &[]).await?;
        let scaler = grpc::scaler(admin.address_of(&release.named("external-scaler")).await?)?;
        let until_counted = async |route: &str, expected: i64| {
            let request = GetMetricsRequest {
                scaled_object_ref: Some(grpc::trigger("shop", &[("interceptorRoute", route)])),
                metric_name: String::new(),
            };
            let count = async || {
                Ok(scaler.clone().get_metrics(request.clone()).await?.into_inner().metric_values[0]
                    .metric_value)
            };
            until_equal("the count", expected, count).await
        };
        let hold = |address, route: &str| {
            let host = shop.host(route);
            tokio::spawn(async move { get(address, &host, "/").await })
        };

        let load = Load::start(proxy, &shop.host("web")).await?;
        let old = release.interceptors().await?;
        let held: Vec<_> = old.iter().cycle().take(20).map(|&pod| hold(pod, "slow")).collect();
        until_counted("slow", 20).await?;
        admin.kubectl(&["rollout", "restart", "deployment", &release.named("interceptor")]).await?;
        for pod in old {
            until_equal("an old pod to stop listening", true, async || {
                Ok(Connection::open(pod, false).await.is_err())
            })
            .await?;
        }
        until_counted("slow", 20).await?;
        let _app = shop.wake("slow").await?;
        for reply in held {
            assert_eq!(reply.await??.status, 200);
        }
        release.settled().await?;
        println!("restart: {} requests and 20 held ones, all answered", load.finish().await?);

        shop.routed("stuck", json!({}), &[]).await?;
        until_counted("stuck", 0).await?;
        let [victim, survivor] = &pods_of(&release, "interceptor").await?[..] else { unreachable!() };
        let load = Load::start(traffic_port(survivor)?, &shop.host("web")).await?;
        let [lost, kept] =
            [traffic_port(victim)?, traffic_port(survivor)?].map(|pod| [(); 3].map(|()| hold(pod, "stuck")));
        until_counted("stuck", 6).await?;
        signal_pod(victim, Signal::KILL).await?;
        for reply in lost {
            assert!(reply.await?.is_err());
        }
        until_counted("stuck", 3).await?;
        let _app = shop.wake("stuck").await?;
        for reply in kept {
            assert_eq!(reply.await??.status, 200);
        }
        until_counted("stuck", 0).await?;
        println!("kill: {} requests to the other pod, all answered", load.finish().await?);

        let load = Load::start(proxy, &shop.host("web")).await?;
        release.upgrade(json!({"interceptor": {"drainTimeout": "2s"}})).await?;
        shop.routed("never", json!({}), &[]).await?;
        until_counted("never", 0).await?;
        let held: Vec<_> =
            release.interceptors().await?.iter().cycle().take(20).map(|&pod| hold(pod, "never")).collect();
        until_counted("never", 20).await?;
        admin.kubectl(&["rollout", "restart", "deployment", &release.named("interceptor")]).await?;
        for reply in held {
            let reply = reply.await??;
            assert_eq!((reply.status, reply.header("retry-after")), (503, Some("5")));
        }
        release.settled().await?;
        println!("short drain: {} requests, all answered", load.finish().await?);
        Ok(())
    })
    .await
}

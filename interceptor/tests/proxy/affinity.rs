//! Services with `sessionAffinity: ClientIP`.

use std::{collections::HashSet, net::SocketAddr};

use futures::future::try_join_all;

use crate::fixture::*;

const CLIENTS: u8 = 40;

async fn sticky(namespace: &str, spec: Value, pods: &[SocketAddr]) -> Result<Tenant> {
    let tenant = Tenant::new(namespace);
    tenant.routed("web", spec, pods).await?;
    tenant.patch("Service", "web", json!({"spec": {"sessionAffinity": "ClientIP"}})).await?;
    Ok(tenant)
}

/// Returns the name of the pod that answers a client behind a trusted proxy.
async fn pod_of(proxy: &Interceptor, client: u8, path: &str) -> Result<String> {
    let request = proxy.request("GET", "web", path).header("x-forwarded-for", format!("192.0.2.{client}"));
    Ok(proxy.send(request).await?.json()?["app"].as_str().context("no app")?.to_owned())
}

async fn pods_of_all(proxy: &Interceptor) -> Result<Vec<String>> {
    try_join_all((0..CLIENTS).map(|client| pod_of(proxy, client, "/"))).await
}

#[tokio::test]
async fn each_client_keeps_one_pod_on_every_interceptor_whether_it_was_held_or_not() -> Result<()> {
    let [first, second, third] = [start_app("a").await?, start_app("b").await?, start_app("c").await?];
    let tenant = sticky("sticky", json!({}), &[]).await?;
    let one = Interceptor::start(&tenant, &[]).await?;
    let wake = async {
        one.until_concurrency("web", CLIENTS.into()).await?;
        tenant.endpoints("web", &[first.address, second.address, third.address]).await
    };
    let (held, ()) = tokio::try_join!(pods_of_all(&one), wake)?;
    assert_eq!(HashSet::<_>::from_iter(&held).len(), 3, "{held:?}");
    let other = Interceptor::start(&tenant, &[]).await?;
    for proxy in [&one, &other] {
        assert_eq!(pods_of_all(proxy).await?, held);
    }

    third.stop().await;
    for (before, after) in held.iter().zip(pods_of_all(&one).await?) {
        assert_eq!(*before == after, before != "c", "only the clients of a lost pod may move");
    }
    Ok(())
}

#[tokio::test]
async fn a_client_cannot_choose_its_address_through_a_proxy_that_appends_to_its_header() -> Result<()> {
    let apps = [start_app("a").await?, start_app("b").await?];
    let tenant = sticky("forged", json!({}), &apps.each_ref().map(|app| app.address)).await?;
    let proxy = Interceptor::start(&tenant, &[]).await?;
    let own = pod_of(&proxy, 1, "/").await?;
    for forged in 0..CLIENTS {
        let chain = format!("192.0.2.{forged}, 192.0.2.1, 10.0.0.1");
        let reply = proxy.send(proxy.request("GET", "web", "/").header("x-forwarded-for", chain)).await?;
        assert_eq!(reply.json()?["app"], own);
    }
    Ok(())
}

#[tokio::test]
async fn a_client_waits_for_its_own_full_pod_and_holds_up_no_other_pods_clients() -> Result<()> {
    let apps = [start_app("a").await?, start_app("b").await?];
    let capped = json!({"target": {"maxRequestsPerPod": 1}, "coldStart": {"maxPendingRequests": 199}});
    let tenant = sticky("sticky-capped", capped, &[apps[0].address, apps[1].address]).await?;
    let proxy = Interceptor::start(&tenant, &[]).await?;
    let pods = pods_of_all(&proxy).await?;
    let client_of =
        |name| pods.iter().position(|pod| pod == name).map(|it| it as u8).context("it has no client");
    let blocked = client_of("a")?;
    let passing = client_of("b")?;
    let pass = async {
        proxy.until_concurrency("web", 200).await?;
        assert_eq!(pod_of(&proxy, passing, "/").await?, "b");
        apps[0].open_gate();
        Ok(())
    };
    let waiting = try_join_all((0..200).map(|_| pod_of(&proxy, blocked, "/gate")));
    let (answers, ()) = tokio::try_join!(waiting, pass)?;
    assert_eq!(answers, ["a"; 200]);
    Ok(())
}

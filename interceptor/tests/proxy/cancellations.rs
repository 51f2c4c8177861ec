//! Calls that their client gives up, on an HTTP/2 connection to a pod that other calls share.

use std::task::{self, Waker};

use bytes::Bytes;
use futures::future::poll_fn;
use h2::{
    Reason, RecvStream, SendStream,
    client::{ResponseFuture, SendRequest},
    server::{self, SendResponse},
};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use crate::fixture::*;

/// This is more than the 20 resets of unread streams for which h2, and so hyper and tonic, close a connection.
const CANCELLED: u64 = 50;

/// The tests use one client connection, because each worker has its own connection to the pod.
struct Client {
    sender: SendRequest<Bytes>,
    url: String,
    _connection: AbortOnDropHandle<Result<(), h2::Error>>,
}

impl Client {
    async fn call(
        &self,
        count: u64,
        has_open_body: bool,
    ) -> Result<Vec<(ResponseFuture, SendStream<Bytes>)>> {
        let mut calls = Vec::new();
        for _ in 0..count {
            let request = Request::post(&self.url).body(())?;
            calls.push(self.sender.clone().ready().await?.send_request(request, !has_open_body)?);
        }
        Ok(calls)
    }
}

/// Returns the pod's listener, an interceptor that routes to it, and a client of that interceptor.
async fn start(tenant: &Tenant, spec: Value) -> Result<(TcpListener, Interceptor, Client)> {
    let pod = TcpListener::bind(unused_address()).await?;
    tenant.routed("web", spec, &[pod.local_addr()?]).await?;
    tenant.service("web", Some("kubernetes.io/h2c")).await?;
    let proxy = Interceptor::start(tenant, &[]).await?;
    let (sender, connection) = h2::client::handshake(TcpStream::connect(proxy.address).await?).await?;
    let url = format!("http://{}/", tenant.host("web"));
    Ok((pod, proxy, Client { sender, url, _connection: AbortOnDropHandle::new(tokio::spawn(connection)) }))
}

async fn accept_connection(pod: &TcpListener) -> Result<server::Connection<TcpStream, Bytes>> {
    Ok(server::handshake(soon("a connection", pod.accept()).await??.0).await?)
}

async fn accept_call(
    server: &mut server::Connection<TcpStream, Bytes>,
) -> Result<(Request<RecvStream>, SendResponse<Bytes>)> {
    Ok(soon("a call", server.accept()).await?.context("the pod has closed")??)
}

#[tokio::test]
async fn many_cancelled_calls_reach_a_busy_pod_and_leave_its_other_calls_alone() -> Result<()> {
    for has_open_body in [false, true] {
        let tenant = Tenant::new("cancelling");
        let (pod, proxy, client) = start(&tenant, json!({})).await?;
        let (bystander, _) = client.call(1, false).await?.remove(0);
        let mut server = accept_connection(&pod).await?;
        let (_, mut respond) = accept_call(&mut server).await?;

        // The pod reads nothing while these come and go.
        let calls = client.call(CANCELLED, has_open_body).await?;
        proxy.until_concurrency("web", CANCELLED + 1).await?;
        drop(calls);
        proxy.until_concurrency("web", 1).await?;

        let mut cancelled = Vec::new();
        for _ in 0..CANCELLED {
            cancelled.push(accept_call(&mut server).await?);
        }
        let _server = AbortOnDropHandle::new(tokio::spawn(poll_fn(move |cx| server.poll_closed(cx))));
        for (_, mut respond) in cancelled {
            assert_eq!(soon("a reset", poll_fn(|cx| respond.poll_reset(cx))).await??, Reason::CANCEL);
        }
        respond.send_response(http::Response::new(()), false)?.send_data(Bytes::new(), true)?;
        assert_eq!(soon("a response", bystander).await??.status(), 200);
    }
    Ok(())
}

#[tokio::test]
async fn a_cancelled_call_counts_against_the_pods_cap_until_it_is_reset() -> Result<()> {
    // This is more than the ten resets that are sent at once.
    const CAP: u64 = 15;
    let tenant = Tenant::new("capped");
    let (pod, proxy, client) = start(&tenant, json!({"target": {"maxRequestsPerPod": CAP}})).await?;
    let cancelled = client.call(CAP, false).await?;
    let mut server = accept_connection(&pod).await?;
    let mut open = Vec::new();
    for _ in 0..CAP {
        open.push(accept_call(&mut server).await?.1);
    }
    drop(cancelled);
    proxy.until_concurrency("web", 0).await?;

    let _calls = client.call(CAP, false).await?;
    for _ in 0..CAP {
        open.push(accept_call(&mut server).await?.1);
        open.retain_mut(|respond| {
            respond.poll_reset(&mut task::Context::from_waker(Waker::noop())).is_pending()
        });
        assert!(open.len() as u64 <= CAP, "the pod has {} open calls", open.len());
    }
    Ok(())
}

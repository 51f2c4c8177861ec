//! Calls that their client gives up, on an HTTP/2 connection to a pod that other calls share.

use bytes::Bytes;
use futures::future::poll_fn;
use h2::Reason;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use crate::fixture::*;

/// This is more than the 20 resets of unread streams for which h2, and so hyper and tonic, close a connection.
const CANCELLED: u64 = 50;

#[tokio::test]
async fn many_cancelled_calls_reach_a_busy_pod_and_leave_its_other_calls_alone() -> Result<()> {
    for has_open_body in [false, true] {
        let tenant = Tenant::new("cancelling");
        let pod = TcpListener::bind(unused_address()).await?;
        tenant.routed("web", json!({}), &[pod.local_addr()?]).await?;
        tenant.service("web", Some("kubernetes.io/h2c")).await?;
        let proxy = Interceptor::start(&tenant, &[]).await?;
        // One client connection, because each worker has its own connection to the pod.
        let (mut client, connection) =
            h2::client::handshake(TcpStream::connect(proxy.address).await?).await?;
        let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let request = || Request::post(format!("http://{}/", tenant.host("web"))).body(());

        let (bystander, _) = client.send_request(request()?, true)?;
        let socket = soon("a connection", pod.accept()).await??.0;
        let mut server = h2::server::handshake::<TcpStream>(socket).await?;
        let (_, mut respond) = soon("a call", server.accept()).await?.context("no call")??;

        // The pod reads nothing while these come and go.
        let mut calls = Vec::new();
        for _ in 0..CANCELLED {
            client = client.ready().await?;
            calls.push(client.send_request(request()?, !has_open_body)?);
        }
        proxy.until_concurrency("web", CANCELLED + 1).await?;
        drop(calls);
        proxy.until_concurrency("web", 1).await?;

        let mut cancelled = Vec::new();
        for _ in 0..CANCELLED {
            cancelled.push(soon("a call", server.accept()).await?.context("the pod has closed")??);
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

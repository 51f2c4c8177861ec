//! NTLM and Negotiate log in a connection, so the pod's view of which connection a request came on is what matters.

use tokio::{io::AsyncWriteExt, net::TcpListener};

use crate::fixture::*;

/// Returns the pod that answered, and its number for the connection.
async fn ask(proxy: &Interceptor, client: &mut Connection, authorization: Option<&str>) -> Result<Value> {
    let request = authorization
        .into_iter()
        .fold(proxy.request("GET", "web", "/"), |it, value| it.header("authorization", value));
    let seen = client.send(request.body(full(""))?).await?.json()?;
    Ok(json!([seen["app"], seen["connection"]]))
}

#[tokio::test]
async fn a_connection_that_a_client_has_logged_in_serves_that_client_alone() -> Result<()> {
    let tenant = Tenant::new("logged-in");
    let apps = [start_app("one").await?, start_app("two").await?];
    tenant.routed("web", json!({}), &apps.each_ref().map(|app| app.address)).await?;
    let proxy = Interceptor::start(&tenant, &[]).await?;
    let mut other = Connection::open(proxy.address, false).await?;
    for credentials in ["NTLM TlRMTVNTUAAB", "negotiate YIIF"] {
        let mut user = Connection::open(proxy.address, false).await?;
        let own = ask(&proxy, &mut user, Some(credentials)).await?;
        for authorization in [Some(credentials), None].repeat(10) {
            assert_ne!(ask(&proxy, &mut other, None).await?, own);
            assert_eq!(ask(&proxy, &mut user, authorization).await?, own);
        }
    }
    // A proxy in front sends many users' requests over one HTTP/2 connection.
    let mut shared = Connection::open(proxy.address, true).await?;
    let own = ask(&proxy, &mut shared, Some("Negotiate YIIF")).await?;
    for authorization in [None, Some("Negotiate YIIG")].repeat(10) {
        assert_ne!(ask(&proxy, &mut shared, authorization).await?, own);
    }
    Ok(())
}

#[tokio::test]
async fn a_login_takes_several_requests_on_one_connection_which_closes_with_its_client() -> Result<()> {
    let tenant = Tenant::new("logged-out");
    let pod = TcpListener::bind(unused_address()).await?;
    tenant.routed("web", json!({}), &[pod.local_addr()?]).await?;
    let proxy = Interceptor::start(&tenant, &[]).await?;
    for http2 in [false, true] {
        let user = async {
            let mut user = Connection::open(proxy.address, http2).await?;
            for expected in [401, 200] {
                let request = proxy.request("POST", "web", "/").header("authorization", "NTLM TlRMTVNTUAAB");
                assert_eq!(user.send(request.body(full(""))?).await?.status, expected);
            }
            anyhow::Ok(())
        };
        let server = async {
            let (mut connection, _) = pod.accept().await?;
            for status in [401, 200] {
                read_until(&mut connection, "\r\n\r\n").await?;
                let head = format!(
                    "HTTP/1.1 {status} -\r\nWWW-Authenticate: NTLM TlRMTVNTUAAC\r\nContent-Length: 0\r\n\r\n"
                );
                connection.write_all(head.as_bytes()).await?;
            }
            anyhow::Ok(connection)
        };
        let ((), mut connection) = tokio::try_join!(user, server)?;
        // A pooled connection would be closed in the end too, so the next client has to find another.
        let next = proxy.begin("GET", "web", "/", "");
        assert_eq!(rouse_testkit::peers::http::read_to_close(&mut connection).await?, "");
        let (mut another, _) = soon("another connection", pod.accept()).await??;
        read_until(&mut another, "\r\n\r\n").await?;
        another.write_all(b"HTTP/1.1 401 -\r\nConnection: close\r\nContent-Length: 0\r\n\r\n").await?;
        assert_eq!(next.await??.status, 401);
    }
    Ok(())
}

#[tokio::test]
async fn a_user_who_is_denied_a_page_leaves_no_login_to_the_next_user_of_an_http2_connection() -> Result<()> {
    let tenant = Tenant::new("denied");
    let pod = TcpListener::bind(unused_address()).await?;
    tenant.routed("web", json!({}), &[pod.local_addr()?]).await?;
    let proxy = Interceptor::start(&tenant, &[]).await?;
    let mut shared = Connection::open(proxy.address, true).await?;
    let request = proxy.request("GET", "web", "/").header("authorization", "Negotiate YIIF");
    let server = async {
        let (mut connection, _) = pod.accept().await?;
        read_until(&mut connection, "\r\n\r\n").await?;
        let denial = "HTTP/1.1 401 -\r\nWWW-Authenticate: Negotiate, NTLM\r\nContent-Length: 0\r\n\r\n";
        connection.write_all(denial.as_bytes()).await?;
        anyhow::Ok(connection)
    };
    let (reply, mut connection) = tokio::try_join!(shared.send(request.body(full(""))?), server)?;
    assert_eq!(reply.status, 401);
    assert_eq!(rouse_testkit::peers::http::read_to_close(&mut connection).await?, "");
    Ok(())
}

//! Routes that are chosen by the model in a request's body.

use http_body_util::BodyExt;
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
};

use crate::fixture::*;

const CHAT: &str = "/v1/chat/completions";

/// Sets up the sleeping routes `small` and `large` on the one host `llm`, for the models of those names.
async fn two_models(
    namespace: &str,
    spec: Value,
    settings: &[(&str, &str)],
) -> Result<(Tenant, Interceptor)> {
    let tenant = Tenant::new(namespace);
    for name in ["small", "large"] {
        let rules =
            json!({"rules": [{"hosts": [tenant.host("llm")], "models": [name, format!("org/{name}")]}]});
        tenant.routed(name, merged(rules, spec.clone()), &[]).await?;
    }
    let proxy = Interceptor::start(&tenant, settings).await?;
    Ok((tenant, proxy))
}

/// The model comes last, as OpenAI's Python client sends it.
fn chat(model: &str, prompt_bytes: usize) -> String {
    format!(
        r#"{{"messages": [{{"model": "small", "content": "{}"}}], "model": "{model}"}}"#,
        "x".repeat(prompt_bytes)
    )
}

async fn error_of(proxy: &Interceptor, method: &str, path: &str, body: &str) -> Result<(u16, Value)> {
    let reply = proxy.begin(method, "llm", path, body).await??;
    assert_eq!(reply.header("content-type"), Some("application/json"));
    Ok((reply.status, reply.json()?["error"].take()))
}

#[tokio::test]
async fn only_the_named_model_wakes_and_gets_a_prompt_of_32_mib_byte_for_byte() -> Result<()> {
    let (tenant, proxy) = two_models("models", json!({}), &[]).await?;
    let body = chat("large", 32 << 20);
    let held = proxy.begin("POST", "llm", "/echo", &body);
    proxy.until_concurrency("large", 1).await?;
    let _large = tenant.wake("large").await?;
    assert!(held.await??.body == body);
    for http2 in [false, true] {
        let request = proxy.request("POST", "llm", "/echo").body(full(chat("org/large", 1 << 20)))?;
        assert!(
            Connection::open(proxy.address, http2).await?.send(request).await?.body
                == chat("org/large", 1 << 20)
        );
    }
    let form = "--b\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\nlarge\r\n--b--\r\n";
    let request =
        proxy.request("POST", "llm", "/echo").header("content-type", "multipart/form-data; boundary=b");
    assert_eq!(
        Connection::open(proxy.address, false).await?.send(request.body(full(form))?).await?.text(),
        form
    );
    assert_eq!(proxy.counts("small").await?, [0, 0]);
    Ok(())
}

#[tokio::test]
async fn a_body_is_read_only_as_far_as_its_model_and_only_where_a_rule_asks_for_one() -> Result<()> {
    let (tenant, proxy) = two_models("early-model", json!({}), &[]).await?;
    let rules = json!([{"hosts": [tenant.host("llm")], "paths": [{"value": "/files"}]}]);
    tenant.routed("files", json!({ "rules": rules }), &[]).await?;
    proxy.until_concurrency("files", 0).await?;
    for (route, path, start) in [("small", CHAT, r#"{"model": "small", "#), ("files", "/files", "{")] {
        let mut client = TcpStream::connect(proxy.address).await?;
        let head = format!("POST {path} HTTP/1.1\r\nHost: {}\r\nContent-Length: 1000000", tenant.host("llm"));
        client.write_all(format!("{head}\r\n\r\n{start}").as_bytes()).await?;
        proxy.until_concurrency(route, 1).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_list_of_models_and_an_unknown_model_wake_nothing() -> Result<()> {
    let (tenant, proxy) = two_models("model-list", json!({}), &[]).await?;
    let list = proxy.get("llm", "/v1/models").await?.json()?;
    let names = Vec::from_iter(list["data"].as_array().context("no list")?.iter().map(|model| &model["id"]));
    assert_eq!(json!([list["object"], names]), json!(["list", ["large", "org/large", "org/small", "small"]]));
    assert_eq!(proxy.get("llm", "/v1/models/org%2Fsmall").await?.json()?["id"], "org/small");
    for (method, path, body) in
        [("POST", CHAT, chat("<huge>", 9)), ("GET", "/v1/models/%3Chuge%3E", String::new())]
    {
        let (status, error) = error_of(&proxy, method, path, &body).await?;
        let expected = json!({"message": "the model \"<huge>\" does not exist", "type": "invalid_request_error", "param": "model", "code": "model_not_found"});
        assert_eq!((status, error), (404, expected));
    }
    assert_eq!(error_of(&proxy, "POST", CHAT, r#"{"messages": [{"model": "small"}]}"#).await?.0, 400);
    assert_eq!([proxy.counts("small").await?, proxy.counts("large").await?], [[0, 0]; 2]);

    let app = start_app("other").await?;
    tenant
        .routed(
            "other",
            json!({"rules": [{"hosts": [tenant.host("llm"), tenant.host("other")]}]}),
            &[app.address],
        )
        .await?;
    proxy.until_status("other", "/v1/models", 200).await?;
    assert_eq!(proxy.get("other", "/v1/models").await?.json()?["app"], "other");
    assert_eq!(proxy.begin("POST", "llm", CHAT, &chat("huge", 9)).await??.json()?["app"], "other");
    let _held = proxy.begin("POST", "llm", CHAT, &chat("small", 9));
    proxy.until_concurrency("small", 1).await
}

#[tokio::test]
async fn our_own_errors_have_openais_shape() -> Result<()> {
    let spec = json!({"timeouts": {"readiness": "1ms"}});
    let (_tenant, proxy) =
        two_models("model-errors", spec, &[("KEDA_HTTP_HOLD_BUDGET_BYTES", "900000")]).await?;
    let (status, error) = error_of(&proxy, "POST", CHAT, &chat("small", 9)).await?;
    assert_eq!((status, &error["message"]), (504, &json!("the model did not start in time")));
    let (status, error) = error_of(&proxy, "POST", CHAT, &chat("small", 1 << 20)).await?;
    assert_eq!((status, &error["type"]), (503, &json!("server_error")));
    Ok(())
}

#[tokio::test]
async fn a_larger_prompt_gets_a_413_that_names_the_limit() -> Result<()> {
    let (tenant, proxy) = two_models("model-limit", json!({}), &[]).await?;
    let size = 33 << 20;
    let chunk = format!("Transfer-Encoding: chunked\r\n\r\n{size:x}\r\n{}", chat("small", size));
    for rest in [format!("Content-Length: {size}\r\n\r\n"), chunk[..size].into()] {
        let reply =
            raw(proxy.address, format!("POST / HTTP/1.1\r\nHost: {}\r\n{rest}", tenant.host("llm"))).await?;
        assert!(reply.starts_with("HTTP/1.1 413 ") && reply.contains("the limit of 32 MiB"), "{reply}");
    }
    Ok(())
}

#[tokio::test]
async fn a_large_request_whose_client_has_given_up_never_reaches_the_pod_of_any_route() -> Result<()> {
    let (tenant, proxy) = two_models("abandoned", json!({}), &[]).await?;
    tenant.routed("plain", json!({}), &[]).await?;
    proxy.until_concurrency("plain", 0).await?;
    let body = format!(r#"{{"model": "small", "prompt": "{}"}}"#, "x".repeat(4 << 20));
    let sized = format!("Content-Length: {}\r\n\r\n{body}", body.len());
    let chunked = format!("Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n", body.len());
    for (route, host) in [("small", "llm"), ("plain", "plain")] {
        for rest in [&sized, &chunked] {
            let mut client = TcpStream::connect(proxy.address).await?;
            let request = format!("POST / HTTP/1.1\r\nHost: {}\r\n{rest}", tenant.host(host));
            soon("the upload", client.write_all(request.as_bytes())).await??;
            proxy.until_concurrency(route, 1).await?;
            drop(client);
            proxy.until_concurrency(route, 0).await?;
        }
        let app = tenant.wake(route).await?;
        assert_eq!(
            (proxy.begin("POST", host, "/", &chat("small", 9)).await??.status, app.requests()),
            (200, 1)
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_held_stream_gets_comments_and_then_its_pods_events_or_an_error_event() -> Result<()> {
    const EVENTS: &str =
        "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: text/event-stream; charset=utf-8";
    const REFUSAL: &str = "HTTP/1.1 400 No\r\nConnection: close\r\n\r\n";
    let (tenant, proxy) =
        two_models("keep-alive", json!({"coldStart": {"streamKeepAlive": "1s"}}), &[]).await?;
    for (http2, response, expected) in [
        (false, format!("{EVENTS}\r\n\r\ndata: hello\n\n"), "start\n\ndata: hello\n\n"),
        (true, format!("{EVENTS}\r\nContent-Length: 99\r\n\r\ndata: he"), "\n\ndata: {\"error\":{"),
        (false, format!("{REFUSAL}{{\n\"error\": {{\"code\": 7}}}}"), "data: {\"error\":{\"code\":7}}\n\n"),
        (false, format!("{REFUSAL}too\nlong"), "400 Bad Request, with no stream: too\\nlong"),
    ] {
        let pod = TcpListener::bind(unused_address()).await?;
        tenant.endpoints("small", &[]).await?;
        let request = proxy.request("POST", "llm", CHAT).header("accept-encoding", "gzip");
        let request = request.body(full(r#"{"model": "small", "stream": true}"#))?;
        let mut connection = Connection::open(proxy.address, http2).await?;
        let (head, mut body) = connection.start(request).await?.into_parts();
        assert_eq!(
            (head.status.as_u16(), head.headers["content-type"].to_str()?),
            (200, "text/event-stream")
        );
        let comment = soon("a comment", body.frame()).await?.context("the stream ended")??.into_data();
        assert!(comment.is_ok_and(|text| text.starts_with(b": ")));

        tenant.endpoints("small", &[pod.local_addr()?]).await?;
        let (mut stream, _) = soon("the request", pod.accept()).await??;
        assert!(!read_until(&mut stream, "true}").await?.contains("gzip"));
        stream.write_all(response.as_bytes()).await?;
        drop(stream);
        let rest = soon("the end", body.collect()).await??.to_bytes();
        let text = format!("start\n\n{}", str::from_utf8(&rest)?);
        assert!(text.contains(expected), "{text}");
    }
    Ok(())
}

#[tokio::test]
async fn a_stream_that_times_out_gets_an_error_event_and_any_other_request_its_status() -> Result<()> {
    let spec = json!({"coldStart": {"streamKeepAlive": "1s"}, "timeouts": {"readiness": "3s"}});
    let (_tenant, proxy) = two_models("stream-timeout", spec, &[]).await?;
    let bodies =
        [r#"{"stream": true, "model": "small"}"#, r#"{"model": "small", "options": {"stream": true}}"#];
    let [stream, plain] = bodies.map(|body| proxy.begin("POST", "llm", CHAT, body));
    let stream = stream.await??;
    assert!(stream.status == 200 && stream.text().contains("the model did not start in time"), "{stream:?}");
    assert_eq!(plain.await??.status, 504);
    proxy.until_concurrency("small", 0).await
}

#[tokio::test]
async fn a_sleeping_model_that_has_filled_the_hold_keeps_no_prompt_from_one_that_is_awake() -> Result<()> {
    let (tenant, proxy) =
        two_models("full-hold", json!({}), &[("KEDA_HTTP_HOLD_BUDGET_BYTES", "400000")]).await?;
    let _small = tenant.wake("small").await?;
    let held = (0..40).map(|_| proxy.begin("POST", "llm", "/echo", &chat("large", 10)));
    let (refused, _, _held) = futures::future::select_all(held).await;
    assert_eq!(refused??.status, 503);

    assert!(
        proxy.begin("POST", "llm", "/echo", &chat("small", 200_000)).await??.body == chat("small", 200_000)
    );
    assert_eq!(error_of(&proxy, "POST", CHAT, &chat("medium", 10)).await?.0, 404);
    Ok(())
}

#[tokio::test]
async fn a_large_upload_that_is_no_json_goes_to_the_rule_without_models() -> Result<()> {
    let (tenant, proxy) = two_models("catch-all", json!({}), &[]).await?;
    tenant.routed("rest", json!({"rules": [{"hosts": [tenant.host("llm")]}]}), &[]).await?;
    let _rest = tenant.wake("rest").await?;
    proxy.until_concurrency("rest", 0).await?;
    let upload = "x".repeat(33 << 20);
    let request = proxy.request("POST", "llm", "/echo").header("content-type", "application/octet-stream");
    assert!(
        Connection::open(proxy.address, false).await?.send(request.body(full(upload.clone()))?).await?.body
            == upload
    );
    Ok(())
}

//! Requests that may not wake their app.

use crate::fixture::*;

fn spec() -> Value {
    json!({"doNotWake": [
        {"userAgents": ["BOT", ""]},
        {"paths": [{"value": "/wp-admin"}, {"value": "/.env"}]},
        {"methods": ["head"], "paths": [{"value": "/feed"}]},
    ]})
}

const BROWSER: Option<&str> = Some("Mozilla/5.0");
const IGNORED: [(&str, &str, Option<&str>); 5] = [
    ("GET", "/", Some("Mozilla/5.0 (compatible; ExampleBot/2.1)")),
    ("GET", "/", None),
    ("POST", "/wp-admin/setup.php?step=1", BROWSER),
    ("GET", "/%2eenv", BROWSER),
    ("HEAD", "/feed", BROWSER),
];

async fn send(proxy: &Interceptor, (method, path, agent): (&str, &str, Option<&str>)) -> Result<Reply> {
    let request = proxy.request(method, "web", path);
    proxy.send(agent.into_iter().fold(request, |request, agent| request.header("user-agent", agent))).await
}

#[tokio::test]
async fn they_get_a_503_while_it_sleeps_and_pass_uncounted_while_it_is_awake() -> Result<()> {
    let (tenant, proxy) = cold("crawled", spec(), &[]).await?;
    for request in IGNORED {
        let reply = send(&proxy, request).await?;
        assert_eq!((reply.status, reply.header("cache-control")), (503, Some("no-store")), "{request:?}");
    }
    let _app = tenant.wake("web").await?;
    for request in IGNORED {
        until_equal("the app's answer", 200, async || Ok(send(&proxy, request).await?.status)).await?;
    }
    assert_eq!(proxy.counts("web").await?, [0, 0]);

    for request in [("GET", "/feed", BROWSER), ("HEAD", "/", BROWSER), ("GET", "/wp-administrator", BROWSER)]
    {
        assert_eq!(send(&proxy, request).await?.status, 200, "{request:?}");
    }
    until_equal("the counts", [0, 3], async || proxy.counts("web").await).await
}

#[tokio::test]
async fn they_keep_to_a_pods_cap_and_a_static_route_still_answers_them() -> Result<()> {
    let robots = json!([{"rules": [{"paths": [{"value": "/robots.txt"}]}], "response": {"body": "none"}, "responseMode": "Always"}]);
    let spec = merged(spec(), json!({"target": {"maxRequestsPerPod": 1}, "staticRoutes": robots}));
    let (_tenant, _app, proxy) = warm("crawled-at-cap", spec, &[]).await?;
    let crawl = async {
        until_equal("the visitor", 1, async || Ok(proxy.counts("web").await?[0])).await?;
        assert_eq!(send(&proxy, ("GET", "/", None)).await?.status, 503);
        assert_eq!(send(&proxy, ("GET", "/robots.txt", None)).await?.text(), "none");
        Ok(())
    };
    tokio::select! {
        reply = send(&proxy, ("GET", "/gate", BROWSER)) => anyhow::bail!("the visitor was answered: {reply:?}"),
        result = crawl => result,
    }
}

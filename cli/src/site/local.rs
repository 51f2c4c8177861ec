//! Asks a running `rouse run`, through the port of its live page.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{Method, Request};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use rouse_api::{
    ObjectKey,
    route::{AWAKE_UNTIL, SLEEP_AT},
};
use rouse_diagnosis::overview::RouteState;
use rouse_scaler::COMMAND_HEADER;

use super::Annotations;

pub(crate) const DEFAULT_PAGE_ADDRESS: &str = "127.0.0.1:19091";

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 64 << 20;

pub(super) struct Local {
    address: SocketAddr,
    client: Client<HttpConnector, Empty<Bytes>>,
}

impl Local {
    pub(super) fn new(address: SocketAddr) -> Self {
        Self { address, client: Client::builder(TokioExecutor::new()).build_http() }
    }

    pub(super) async fn states(&self, namespace: Option<&str>) -> Result<Vec<RouteState>> {
        let body = self.call(Method::GET, "routes", &[("namespace", namespace.unwrap_or_default())]).await?;
        serde_json::from_slice(&body)
            .with_context(|| format!("what answers at {} is not `rouse run`", self.address))
    }

    pub(super) async fn annotate(
        &self,
        route: &ObjectKey,
        Annotations { awake_until, sleep_at }: Annotations,
    ) -> Result<()> {
        let [awake_until, sleep_at] =
            [awake_until, sleep_at].map(|time| time.map(|it| it.to_string()).unwrap_or_default());
        let parameters = [("route", &*route.to_string()), (AWAKE_UNTIL, &awake_until), (SLEEP_AT, &sleep_at)];
        self.call(Method::POST, "annotations", &parameters).await.map(drop)
    }

    async fn call(&self, method: Method, path: &str, parameters: &[(&str, &str)]) -> Result<Bytes> {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
        let request =
            Request::builder().method(method).uri(format!("http://{}/{path}?{query}", self.address));
        let exchange = async {
            let response =
                self.client.request(request.header(COMMAND_HEADER, "1").body(Empty::new())?).await?;
            ensure!(response.status().is_success(), "it answers {}", response.status());
            let body = Limited::new(response.into_body(), MAX_REPLY_BYTES).collect().await;
            Ok(body.map_err(anyhow::Error::from_boxed)?.to_bytes())
        };
        let reply = tokio::time::timeout(TIMEOUT, exchange).await.map_err(Into::into).flatten();
        reply.with_context(|| {
            format!(
                "no `rouse run` answers at {}; give its page's address with --local=ADDRESS",
                self.address
            )
        })
    }
}

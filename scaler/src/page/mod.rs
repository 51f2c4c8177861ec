//! Serves the live page, and the figures that `rouse status` reads.
//!
//! The page asks for no credentials, so it belongs on loopback, where a port-forward can reach it.

mod board;
mod render;

use std::{collections::BTreeMap, convert::Infallible, io, net::IpAddr, sync::Arc};

use board::{Board, TICK};
use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header, uri::Authority};
use http_body_util::Full;
use parking_lot::Mutex;
use render::Filter;
use rouse_demand::Store;
use rouse_platform::{
    endpoint::{self, Security, reply},
    net::Listener,
    source::{Change, Feed},
};
use tokio_util::sync::CancellationToken;

const SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      form-action 'self'; frame-ancestors 'none'";

pub struct Page {
    pub listener: Listener,
    /// This feed of the apps' Services and endpoints is separate from the scaler's, so that no wake waits for it.
    pub feed: Feed<Change>,
}

impl Page {
    pub(crate) async fn serve(self, store: Arc<Store>, shutdown: CancellationToken) -> io::Result<()> {
        let Self { listener, mut feed } = self;
        let board = Arc::new(Mutex::new(Board::new(store)));
        let shown = board.clone();
        let service = tower::service_fn(move |request: Request<_>| {
            let mut response = answer(&request, &shown.lock());
            let headers = [
                (header::CONTENT_SECURITY_POLICY, SECURITY_POLICY),
                (header::CACHE_CONTROL, "no-store"),
                (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            ];
            let headers = headers.map(|(name, value)| (name, HeaderValue::from_static(value)));
            response.headers_mut().extend(headers);
            std::future::ready(Ok::<_, Infallible>(response))
        });
        let follow = async {
            let mut ticks = tokio::time::interval(TICK);
            ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            loop {
                tokio::select! {
                    changes = feed.next() => board.lock().apply(changes, feed.is_synced()),
                    _ = ticks.tick(), if feed.is_synced() => board.lock().sample(),
                }
            }
        };
        tokio::select! {
            served = endpoint::Server::new(listener, Security::Plain).serve(service, shutdown) => served,
            never = follow => never,
        }
    }
}

fn answer<B>(request: &Request<B>, board: &Board) -> Response<Full<Bytes>> {
    if !is_local_host(request) {
        return endpoint::text(StatusCode::FORBIDDEN, "open this page as localhost, or by its address");
    } else if ![Method::GET, Method::HEAD].contains(request.method()) {
        return endpoint::phrase(StatusCode::METHOD_NOT_ALLOWED);
    }
    let query: BTreeMap<_, _> =
        form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()).collect();
    let parameter = |name: &str| query.get(name).map_or("", |value| value);
    match request.uri().path() {
        "/" => {
            let page = parameter("page").parse().unwrap_or(1);
            let filter = Filter { text: parameter("find"), phase: parameter("state"), page };
            reply(StatusCode::OK, "text/html; charset=utf-8", render::page(board, filter))
        }
        "/page.css" => reply(StatusCode::OK, "text/css", include_str!("page.css")),
        "/page.js" => reply(StatusCode::OK, "text/javascript", include_str!("page.js")),
        "/traffic" => {
            let rows = board.rows(|route| ["", &route.key.namespace].contains(&parameter("namespace")));
            let known = rows.into_iter().filter_map(|row| Some((row.route.key.to_string(), row.traffic?)));
            let body = serde_json::json!(BTreeMap::from_iter(known)).to_string();
            reply(StatusCode::OK, "application/json", body)
        }
        _ => endpoint::phrase(StatusCode::NOT_FOUND),
    }
}

/// Returns whether the request's host is `localhost` or an address. Without this check, any website could read the page
/// by pointing a name of its own at loopback (DNS rebinding).
fn is_local_host<B>(request: &Request<B>) -> bool {
    let named =
        request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    named.as_ref().or(request.uri().authority()).is_some_and(|authority| {
        authority.host() == "localhost" || authority.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

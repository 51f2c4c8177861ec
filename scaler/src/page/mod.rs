//! Serves the live page, and the figures that `rouse status` reads.
//!
//! The page asks for no credentials, so it belongs on loopback, where a port-forward can reach it.

mod board;
mod document;
mod filter;
mod local;
mod route_view;
mod routes_view;
mod savings_view;

use std::{collections::BTreeMap, convert::Infallible, io, net::IpAddr, sync::Arc};

use board::{Board, Row, TICK};
use bytes::Bytes;
use document::Query;
use futures::future::OptionFuture;
use http::{HeaderValue, Method, Request, Response, StatusCode, header, uri::Authority};
use http_body_util::Full;
pub use local::{COMMAND_HEADER, Command};
use parking_lot::Mutex;
use rouse_api::route::Route;
use rouse_demand::Store;
use rouse_platform::{
    endpoint::{self, Security, reply},
    net::Listener,
    source::{Change, Feed},
};
use savings_view::Savings;
use serde_json::json;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::records::Records;

const SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      form-action 'self'; frame-ancestors 'none'";

pub struct Page {
    pub listener: Listener,
    /// This feed of the apps' Services and endpoints is separate from the scaler's, so that no wake waits for it.
    pub feed: Feed<Change>,
    /// Local mode has no API server to annotate, and takes these commands instead. Without it, the page is read-only.
    pub commands: Option<mpsc::Sender<Command>>,
}

struct Site {
    board: Mutex<Board>,
    savings: Option<Savings>,
    commands: Option<mpsc::Sender<Command>>,
}

impl Page {
    pub(crate) async fn serve(
        self,
        store: Arc<Store>,
        records: Option<Records>,
        shutdown: CancellationToken,
    ) -> io::Result<()> {
        let Self { listener, mut feed, commands } = self;
        let board = Mutex::new(Board::new(store.clone()));
        let site = Arc::new(Site { board, savings: records.map(Savings::new), commands });
        let shown = site.clone();
        let service = tower::service_fn(move |request: Request<_>| {
            let site = shown.clone();
            async move {
                let mut response = site.answer(&request.map(drop)).await;
                let headers = [
                    (header::CONTENT_SECURITY_POLICY, SECURITY_POLICY),
                    (header::CACHE_CONTROL, "no-store"),
                    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
                ];
                let headers = headers.map(|(name, value)| (name, HeaderValue::from_static(value)));
                response.headers_mut().extend(headers);
                Ok::<_, Infallible>(response)
            }
        });
        let follow = async {
            let mut ticks = tokio::time::interval(TICK);
            ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            loop {
                tokio::select! {
                    changes = feed.next() => site.board.lock().apply(changes, feed.is_synced()),
                    _ = ticks.tick(), if feed.is_synced() => site.board.lock().sample(),
                }
            }
        };
        let sleeps =
            OptionFuture::from(site.commands.as_ref().map(|commands| local::send_sleeps(&store, commands)));
        tokio::select! {
            Some(never) = sleeps => match never {},
            served = endpoint::Server::new(listener, Security::Plain).serve(service, shutdown) => served,
            never = follow => never,
        }
    }
}

impl Site {
    async fn answer(&self, request: &Request<()>) -> Response<Full<Bytes>> {
        let query = Query::of(request.uri());
        let path = request.uri().path();
        if !is_local_host(request) {
            return endpoint::text(StatusCode::FORBIDDEN, "open this page as localhost, or by its address");
        } else if let Some(commands) = self.commands.as_ref().filter(|_| path == "/annotations") {
            return local::annotate(request, &query, commands);
        } else if ![Method::GET, Method::HEAD].contains(request.method()) {
            return endpoint::phrase(StatusCode::METHOD_NOT_ALLOWED);
        }
        let has_savings = self.savings.is_some();
        let html = |main: String| {
            reply(StatusCode::OK, "text/html; charset=utf-8", document::wrap(&main, &query, has_savings))
        };
        let json = |body: serde_json::Value| reply(StatusCode::OK, "application/json", body.to_string());
        let is_wanted = |route: &Route| ["", &route.key.namespace].contains(&query.get("namespace"));
        match (path, &self.savings) {
            ("/", _) => html(routes_view::render(&self.board.lock(), &query)),
            ("/route", _) => html(route_view::render(&self.board.lock(), query.get("name"), has_savings)),
            ("/savings", Some(savings)) => html(savings.render(&query).await),
            ("/page.css", _) => reply(StatusCode::OK, "text/css", include_str!("page.css")),
            ("/page.js", _) => reply(StatusCode::OK, "text/javascript", include_str!("page.js")),
            ("/traffic", _) => {
                let board = self.board.lock();
                let rows = board.rows(is_wanted).into_iter();
                json(json!(BTreeMap::from_iter(
                    rows.filter_map(|row| Some((row.route.key.to_string(), row.traffic?)))
                )))
            }
            // A port-forward to a cluster's page must not pass for local mode.
            ("/routes", _) if self.commands.is_some() => json(json!(Vec::from_iter(
                self.board.lock().rows(is_wanted).into_iter().map(Row::into_state)
            ))),
            _ => endpoint::phrase(StatusCode::NOT_FOUND),
        }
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

//! A backend that speaks HTTP/1 and HTTP/2, and does what a request's path asks.
//!
//! | Path | Answer |
//! |---|---|
//! | `/echo` | The request's body and trailers, frame by frame as they come |
//! | `/discard` | Nothing, once the request's body has been read |
//! | `/endless` | A body that goes on for as long as it is read |
//! | `/status/NNN` | An empty response with that status |
//! | `/gate` | As any other path, once the test opens the gate |
//! | `/gate-body` | Headers and `first`, then `last` once the gate is open |
//! | `/slow` | As any other path, after half a second |
//! | `/stats` | The body of the last PUT to it |
//! | `/call/ADDRESS/PATH` | The status and the body that this GET request gets |
//! | `/command` | The output of the shell command in `APP_COMMAND` |
//! | any other | The request, described in JSON |

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, SystemTime},
};

use anyhow::Result;
use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use hyper::{
    body::{Frame, Incoming},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use serde_json::json;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::Mutex,
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::http::{Body, MAX_HEAD_BYTES, MAX_HEADERS, full, streamed};
use crate::{
    environment::unused_ip,
    process::{Command, output_of},
    wait::until_equal,
};

pub const PORT: u16 = 8080;
/// This variable names the app, and is set only in a pod.
const NAME_VARIABLE: &str = "APP_NAME";
/// A pod waits for this many seconds before it listens, as an app that loads would.
const DELAY_VARIABLE: &str = "APP_DELAY";
/// This replaces `PORT` in local mode, where processes share an address.
const PORT_VARIABLE: &str = "APP_PORT";

/// A running app. Dropping the value closes its listener and its connections.
pub struct App {
    pub address: SocketAddr,
    state: Arc<State>,
    task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    name: String,
    connections: AtomicUsize,
    requests: AtomicUsize,
    gate: CancellationToken,
    stats: Mutex<Bytes>,
    /// When a pod's process began, and when it listened.
    start_times: OnceLock<[SystemTime; 2]>,
}

impl App {
    /// Listens on an address of its own in the test cluster's network.
    pub async fn start(name: &str) -> Result<Self> {
        Self::start_at(name, SocketAddr::new(unused_ip(), PORT), None).await
    }

    pub async fn start_at(name: &str, address: SocketAddr, tls: Option<TlsAcceptor>) -> Result<Self> {
        let socket = if address.is_ipv4() {
            tokio::net::TcpSocket::new_v4()
        } else {
            tokio::net::TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(true)?;
        socket.set_nodelay(true)?;
        socket.bind(address)?;
        let state = Arc::new(State { name: name.into(), ..State::default() });
        let task = AbortOnDropHandle::new(tokio::spawn(accept(socket.listen(4_096)?, tls, state.clone())));
        Ok(Self { address, state, task })
    }

    /// Stops the app, and returns once nothing listens on its address any more.
    pub async fn stop(self) {
        self.task.abort();
        let _ = self.task.await;
    }

    pub fn requests(&self) -> usize {
        self.state.requests.load(SeqCst)
    }

    pub async fn has_had(&self, requests: usize) -> Result<()> {
        until_equal("requests to reach the app", requests, async || Ok(self.requests())).await
    }

    pub fn open_gate(&self) {
        self.state.gate.cancel();
    }
}

/// Runs the app as a pod's process, which logs the body of each POST. After SIGTERM it serves for five more seconds, so
/// that it has left the endpoints before it stops.
pub async fn serve_as_pod() -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let started = SystemTime::now();
    let delay = std::env::var(DELAY_VARIABLE).map_or(Ok(0), |seconds| seconds.parse())?;
    tokio::time::sleep(Duration::from_secs(delay)).await;
    let port = std::env::var(PORT_VARIABLE).map_or(Ok(PORT), |port| port.parse())?;
    let app = App::start_at(&std::env::var(NAME_VARIABLE)?, ([0, 0, 0, 0], port).into(), None).await?;
    app.state.start_times.get_or_init(|| [started, SystemTime::now()]);
    terminate.recv().await;
    tokio::time::sleep(Duration::from_secs(5)).await;
    Ok(())
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, state: Arc<State>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let tls = tls.clone();
        let state = state.clone();
        connections.spawn(async move {
            let Some(tls) = tls else { return serve(stream, state, None).await };
            if let Ok(stream) = tls.accept(stream).await {
                let server_name = stream.get_ref().1.server_name().map(String::from);
                serve(stream, state, server_name).await;
            }
        });
    }
}

async fn serve(
    io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    state: Arc<State>,
    server_name: Option<String>,
) {
    let connection = state.connections.fetch_add(1, SeqCst);
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .max_headers(MAX_HEADERS)
        .http2()
        .max_header_list_size(MAX_HEAD_BYTES)
        .max_concurrent_streams(100);
    let service = service_fn(|request| answer(request, state.clone(), connection, server_name.clone()));
    let _ = builder.serve_connection(TokioIo::new(io), service).await;
}

async fn answer(
    request: Request<Incoming>,
    state: Arc<State>,
    connection: usize,
    server_name: Option<String>,
) -> Result<Response<Body>> {
    state.requests.fetch_add(1, SeqCst);
    let (head, mut body) = request.into_parts();
    match head.uri.path() {
        "/echo" => {
            let (frames, echo) = streamed();
            tokio::spawn(async move {
                while let Some(Ok(frame)) = body.frame().await {
                    let _ = frames.send(frame).await;
                }
            });
            let mut response = Response::new(echo);
            if let Some(names) = head.headers.get("trailer") {
                response.headers_mut().insert(http::header::TRAILER, names.clone());
            }
            return Ok(response);
        }
        "/gate-body" => {
            let (frames, body) = streamed();
            tokio::spawn(async move {
                frames.send(Frame::data("first".into())).await?;
                state.gate.cancelled().await;
                frames.send(Frame::data("last".into())).await
            });
            return Ok(Response::new(body));
        }
        path if let Some((address, path)) =
            path.strip_prefix("/call/").and_then(|rest| rest.split_once('/')) =>
        {
            let reply =
                super::http::get(super::pod_client::resolve(address).await?, address, &format!("/{path}"))
                    .await?;
            return Ok(Response::builder().status(reply.status).body(full(reply.text().to_owned()))?);
        }
        "/command" => {
            let output = output_of(Command::new("sh").args(["-c", &std::env::var("APP_COMMAND")?])).await?;
            return Ok(Response::new(full(output)));
        }
        "/discard" => return Ok(body.collect().await.map(|_| Response::new(full("")))?),
        "/endless" => {
            let (frames, body) = streamed();
            let piece = Bytes::from_static(&[0; 64 * 1024]);
            tokio::spawn(async move { while frames.send(Frame::data(piece.clone())).await.is_ok() {} });
            return Ok(Response::new(body));
        }
        path if path.starts_with("/status/") => {
            return Ok(Response::builder().status(&path["/status/".len()..]).body(full(""))?);
        }
        "/gate" => state.gate.cancelled().await,
        "/stats" => {
            if head.method == Method::PUT {
                *state.stats.lock().await = body.collect().await?.to_bytes();
            }
            let stats = state.stats.lock().await.clone();
            return Ok(Response::builder().header("content-type", "text/plain").body(full(stats))?);
        }
        _ => {}
    }
    let body = body.collect().await?.to_bytes();
    if head.method == Method::POST && std::env::var_os(NAME_VARIABLE).is_some() {
        println!("POST {}", body.escape_ascii());
    }
    if head.uri.path() == "/slow" {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    let mut headers = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in &head.headers {
        headers.entry(name.as_str()).or_default().push(String::from_utf8_lossy(value.as_bytes()));
    }
    // A header's lines are joined by newlines, which no line can contain, so that a test sees each line as it came.
    let headers: BTreeMap<_, _> = headers.into_iter().map(|(name, lines)| (name, lines.join("\n"))).collect();
    let description = json!({
        "app": state.name,
        "start_times": state.start_times.get(),
        "connection": connection,
        "server_name": server_name,
        "method": head.method.as_str(),
        "target": head.uri.to_string(),
        "version": format!("{:?}", head.version),
        "headers": headers,
        "body": String::from_utf8_lossy(&body),
    });
    Ok(Response::new(full(description.to_string())))
}

//! The kubelet's end of a port-forward over WebSocket, to which the API server passes the upgrade.

use std::{fs::File, net::Ipv4Addr, os::fd::AsFd, thread};

use anyhow::{Context, Result};
use futures::{SinkExt, StreamExt};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::{
    accept_hdr_async,
    tungstenite::{Message, handshake::server},
};

use crate::{
    cluster::{Cluster, NODE_IP},
    pki::Authority,
};

pub(super) const PORT: u16 = 10_250;
/// Each message starts with the number of its channel, which is for either data or errors.
const DATA: u8 = 0;
const ERRORS: u8 = 1;

pub(super) async fn serve(cluster: Cluster) -> Result<()> {
    let listener = TcpListener::bind((NODE_IP, PORT)).await?;
    let tls = Authority::new("node")?.issue(&["node"])?.acceptor()?;
    loop {
        tokio::spawn(forward(listener.accept().await?.0, tls.clone(), cluster.clone()));
    }
}

async fn forward(stream: TcpStream, tls: TlsAcceptor, cluster: Cluster) -> Result<()> {
    let mut target = String::new();
    let accept = |request: &server::Request, mut response: server::Response| {
        target = request.uri().to_string();
        response
            .headers_mut()
            .insert("sec-websocket-protocol", http::HeaderValue::from_static("v4.channel.k8s.io"));
        Ok(response)
    };
    let mut socket = accept_hdr_async(tls.accept(stream).await?, accept).await?;
    let (pod, port) = target
        .strip_prefix("/portForward/")
        .and_then(|rest| rest.split_once("?port="))
        .context("not a port-forward")?;
    let (namespace, name) = pod.split_once('/').context("no pod")?;
    let port = port.parse::<u16>()?;
    let pod = cluster
        .get(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": namespace, "name": name}}))
        .await?;
    let mut inside = connect_inside(super::process_of(&pod)?, port)?;
    for channel in [DATA, ERRORS] {
        socket.send(Message::binary([&[channel][..], &port.to_le_bytes()].concat())).await?;
    }
    loop {
        let mut reply = vec![DATA];
        reply.reserve(32 * 1024);
        tokio::select! {
            read = inside.read_buf(&mut reply) => match read? {
                0 => return Ok(socket.close(None).await?),
                _ => socket.send(Message::binary(reply)).await?,
            },
            message = socket.next() => if let [DATA, data @ ..] = &*message.context("the client has gone")??.into_data() {
                inside.write_all(data).await?;
            },
        }
    }
}

/// Connects to a port on the pod's loopback, from a thread that has moved into the pod's network namespace.
fn connect_inside(process: &str, port: u16) -> Result<TcpStream> {
    let network = File::open(format!("/proc/{process}/ns/net"))?;
    let connect = thread::spawn(move || {
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
        std::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port))
    });
    let stream = connect.join().ok().context("the thread panicked")??;
    stream.set_nonblocking(true)?;
    Ok(TcpStream::from_std(stream)?)
}

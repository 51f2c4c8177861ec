//! A gRPC service with one call of each kind, and its client.

use std::{convert::Infallible, net::SocketAddr};

use futures::{StreamExt, TryStreamExt, stream};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{net::TcpListener, sync::mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status, Streaming, client, server, transport::Channel};
use tonic_prost::ProstCodec;

/// Every message is a string.
type Codec = ProstCodec<String, String>;

pub struct Words(Channel);

impl Words {
    pub fn new(channel: Channel) -> Self {
        Self(channel)
    }

    async fn client(&self) -> Result<client::Grpc<Channel>, Status> {
        let mut client = client::Grpc::new(self.0.clone());
        client.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
        Ok(client)
    }

    pub async fn unary(&self, word: &str) -> Result<String, Status> {
        Ok(self
            .client()
            .await?
            .unary(Request::new(word.into()), path("/Words/Join"), Codec::default())
            .await?
            .into_inner())
    }

    /// Returns the words as the server streams them back. At the word `fail`, the call fails with a 20 KiB message.
    pub async fn server_stream(&self, sentence: &str) -> Result<Vec<String>, Status> {
        let call = self
            .client()
            .await?
            .server_streaming(Request::new(sentence.into()), path("/Words/Split"), Codec::default())
            .await;
        call?.into_inner().try_collect().await
    }

    pub async fn client_stream(&self, words: &'static [&str]) -> Result<String, Status> {
        let words = Request::new(stream::iter(words.iter().map(|&word| word.to_owned()).collect::<Vec<_>>()));
        Ok(self
            .client()
            .await?
            .client_streaming(words, path("/Words/Join"), Codec::default())
            .await?
            .into_inner())
    }

    /// Sends each word only when the one before has come back.
    pub async fn ping_pong(&self, words: &[&str]) -> Result<Vec<String>, Status> {
        let (sender, receiver) = mpsc::channel(1);
        let call = self
            .client()
            .await?
            .streaming(Request::new(ReceiverStream::new(receiver)), path("/Words/Split"), Codec::default())
            .await;
        let mut replies = call?.into_inner();
        let mut echoed = Vec::new();
        for &word in words {
            sender.send(word.to_owned()).await.map_err(|_| Status::aborted("the call ended"))?;
            echoed.extend(replies.message().await?);
        }
        drop(sender);
        echoed.extend(replies.message().await?);
        Ok(echoed)
    }

    pub async fn serve(address: SocketAddr) -> anyhow::Result<AbortOnDropHandle<()>> {
        let listener = TcpListener::bind(address).await?;
        Ok(AbortOnDropHandle::new(tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let builder = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
                tokio::spawn(builder.serve_connection(TokioIo::new(stream), service_fn(answer)));
            }
        })))
    }
}

fn path(path: &'static str) -> http::uri::PathAndQuery {
    http::uri::PathAndQuery::from_static(path)
}

async fn answer(request: http::Request<Incoming>) -> Result<http::Response<tonic::body::Body>, Infallible> {
    let mut server = server::Grpc::new(Codec::default());
    Ok(match request.uri().path() {
        "/Words/Join" => server.client_streaming(tower::service_fn(join), request).await,
        _ => server.streaming(tower::service_fn(split), request).await,
    })
}

async fn join(request: Request<Streaming<String>>) -> Result<Response<String>, Status> {
    Ok(Response::new(request.into_inner().try_collect::<Vec<_>>().await?.join(" ")))
}

async fn split(
    request: Request<Streaming<String>>,
) -> Result<Response<stream::BoxStream<'static, Result<String, Status>>>, Status> {
    let word = |word: &str| {
        if word == "fail" { Err(Status::aborted("x".repeat(20 * 1024))) } else { Ok(word.to_owned()) }
    };
    let words = request
        .into_inner()
        .map_ok(move |sentence| stream::iter(sentence.split(' ').map(word).collect::<Vec<_>>()));
    Ok(Response::new(words.try_flatten().boxed()))
}

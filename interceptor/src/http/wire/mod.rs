//! Moves heads and bodies over an HTTP/1 socket or an HTTP/2 stream, in the same way for clients and for pods.

mod pipe;
mod reader;
mod stream_body;
mod writer;

pub(super) use pipe::{Pipe, PipeError};
pub(super) use reader::{LARGE_READ, ReadError, Reader, SMALL_READ};
pub(super) use stream_body::StreamBody;
pub(super) use writer::{Outbox, Sink, WriteError, Writer};

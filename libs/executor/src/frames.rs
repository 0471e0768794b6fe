//! Carries messages over the socket between an agent and its supervisor, each in a frame that
//! begins with its length.

use std::io;
use std::os::unix::net::UnixStream;

use bytes::Bytes;
use dunlin_protocol::wire;
use futures_util::{SinkExt, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc;
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

#[derive(Debug)]
pub(crate) struct FrameReader(FramedRead<OwnedReadHalf, LengthDelimitedCodec>);

pub(crate) type FrameWriter = FramedWrite<OwnedWriteHalf, LengthDelimitedCodec>;

pub(crate) fn split(socket: UnixStream) -> io::Result<(FrameReader, FrameWriter)> {
    socket.set_nonblocking(true)?;
    let (reader, writer) = tokio::net::UnixStream::from_std(socket)?.into_split();
    let codec = LengthDelimitedCodec::builder().max_frame_length(u32::MAX as usize).new_codec();
    Ok((FrameReader(FramedRead::new(reader, codec.clone())), FramedWrite::new(writer, codec)))
}

impl FrameReader {
    /// Returns `None` once the other side has closed the socket. This is safe to cancel.
    pub async fn next<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let frame = self.0.next().await.transpose()?;
        frame.map(|frame| wire::PROTOCOL.decode(&frame).map_err(io::Error::other)).transpose()
    }
}

/// Writes each message that is put in `outbox`. Messages that are waiting together share one flush.
pub(crate) async fn send_all<T: Serialize>(
    mut outbox: mpsc::Receiver<T>,
    mut writer: FrameWriter,
) -> io::Result<()> {
    while let Some(first) = outbox.recv().await {
        let mut next = Some(first);
        while let Some(message) = next {
            writer.feed(wire::PROTOCOL.encode(&message)).await?;
            next = outbox.try_recv().ok();
        }
        SinkExt::<Bytes>::flush(&mut writer).await?;
    }
    Ok(())
}

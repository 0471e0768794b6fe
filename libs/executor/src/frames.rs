//! What the agent and its supervisor say to each other, over a socket.

use std::io;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use bytes::Bytes;
use dunlin_protocol::{Exit, RunId, Stream, wire};
use futures_util::{SinkExt, StreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc;
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToSupervisor {
    Start(RunId, Spawn),
    Stop(RunId),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Spawn {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    pub cwd: Option<String>,
    pub timeout: Option<Duration>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum FromSupervisor {
    Output { id: RunId, stream: Stream, offset: u64, bytes: Bytes },
    Exited(RunId, Exit),
}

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
    /// `None` once the other side has gone. Safe to cancel.
    pub async fn next<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let frame = self.0.next().await.transpose()?;
        frame.map(|frame| wire::PROTOCOL.decode(&frame).map_err(io::Error::other)).transpose()
    }
}

/// Writes whatever is put in `outbox`, all that is waiting at once.
pub(crate) async fn send_all<T: Serialize>(
    mut outbox: mpsc::Receiver<T>,
    mut writer: FrameWriter,
) -> io::Result<()> {
    while let Some(first) = outbox.recv().await {
        let mut next = Some(first);
        while let Some(frame) = next {
            writer.feed(wire::PROTOCOL.encode(&frame)).await?;
            next = outbox.try_recv().ok();
        }
        SinkExt::<Bytes>::flush(&mut writer).await?;
    }
    Ok(())
}

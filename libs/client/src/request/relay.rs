//! Requests that a call makes through its agent, since a task has no credentials of its own.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use dunlin_protocol::{api, wire};
use futures_util::{SinkExt, StreamExt};
use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use super::link::EncodedRequest;
use crate::error::Error;

/// The cluster's reply, still encoded, or why the agent got none.
type Reply = Result<Bytes, String>;

#[derive(Debug, Serialize, Deserialize)]
struct RelayedRequest {
    number: u64,
    subject: String,
    payload: Bytes,
    work_time: Duration,
}

/// The call's end of the socket.
#[derive(Debug)]
pub struct Relay {
    requests: mpsc::UnboundedSender<(RelayedRequest, oneshot::Sender<Reply>)>,
    sent: AtomicU64,
}

impl Relay {
    pub async fn connect(path: &Path) -> io::Result<Self> {
        let (mut writer, mut reader) = frames(UnixStream::connect(path).await?).split();
        let (requests, mut outbox) = mpsc::unbounded_channel::<(RelayedRequest, _)>();
        let (awaiting, mut newly_awaiting) = mpsc::unbounded_channel();
        // Each direction has a task of its own, so neither side can block the other by not reading.
        tokio::spawn(async move {
            while let Some((request, reply_to)) = outbox.recv().await
                && awaiting.send((request.number, reply_to)).is_ok()
                && writer.send(wire::PROTOCOL.encode(&request)).await.is_ok()
            {}
            let _ = writer.close().await;
        });
        tokio::spawn(async move {
            let mut awaited = HashMap::<u64, oneshot::Sender<Reply>>::new();
            while let Some(Ok(frame)) = reader.next().await
                && let Ok((number, reply)) = wire::PROTOCOL.decode(&frame)
            {
                awaited.extend(std::iter::from_fn(|| newly_awaiting.try_recv().ok()));
                awaited.remove(&number).map(|reply_to| reply_to.send(reply));
            }
        });
        Ok(Self { requests, sent: AtomicU64::new(0) })
    }

    pub async fn send(&self, request: &EncodedRequest) -> Result<Bytes, Error> {
        let EncodedRequest { subject, ref payload, work_time } = *request;
        let number = self.sent.fetch_add(1, Ordering::Relaxed);
        let request =
            RelayedRequest { number, subject: subject.into(), payload: payload.clone(), work_time };
        let (reply_to, reply) = oneshot::channel();
        let _ = self.requests.send((request, reply_to));
        let reply = reply.await.unwrap_or_else(|_| Err("this call's agent has exited".into()));
        reply.map_err(Error::Unanswered)
    }
}

/// The agent's end. It has `send` make each request, until the call's process closes the socket.
pub async fn serve<F: Future<Output = Result<Bytes, Error>> + Send + 'static>(
    socket: UnixStream,
    send: impl Fn(EncodedRequest) -> F,
) -> Option<()> {
    let mut frames = frames(socket);
    let mut in_flight = JoinSet::new();
    loop {
        tokio::select! {
            frame = frames.next() => {
                let RelayedRequest { number, subject, payload, work_time } =
                    wire::PROTOCOL.decode(&frame?.ok()?).ok()?;
                let subject = api::SUBJECTS.iter().find(|known| **known == subject)?;
                let reply = send(EncodedRequest { subject, payload, work_time });
                in_flight.spawn(async move { (number, reply.await.map_err(|error| error.to_string())) });
            }
            Some(reply) = in_flight.join_next() => frames.send(wire::PROTOCOL.encode(&reply.ok()?)).await.ok()?,
        }
    }
}

fn frames(socket: UnixStream) -> Framed<UnixStream, LengthDelimitedCodec> {
    LengthDelimitedCodec::builder().new_framed(socket)
}

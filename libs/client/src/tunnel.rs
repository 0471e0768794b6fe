//! Carries a socket's bytes to another process and back, through two of the controller's pipes.

use std::time::Duration;

use bytes::BytesMut;
use dunlin_protocol::api::{Binary, Packet, Pull, Push, Request};
use dunlin_protocol::limits;
use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::{ReadHalf, WriteHalf};
use tokio::time::{Instant, timeout};

use crate::error::Error;
use crate::request::{LONG_POLL, Requester};

/// An end that has nothing to say sends an empty packet this often.
const KEEP_ALIVE: Duration = Duration::from_secs(5);
/// An end that has been heard once is given up after this much silence.
const SILENCE_MAX: Duration = Duration::from_secs(30);

/// What a tunnel does when the other end, or the cluster, cannot be heard.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Patience {
    /// It ends after half a minute.
    Limited,
    /// It waits for ever. Something else must end its process if the other end is gone.
    Endless,
}

pub(crate) async fn run(
    requester: &Requester,
    mut socket: UnixStream,
    outward: String,
    inward: String,
    patience: Patience,
) {
    let (reader, writer) = socket.split();
    tokio::select! {
        _ = send(requester, reader, outward, patience) => {}
        _ = receive(requester, writer, inward, patience) => {}
    }
}

async fn send(
    requester: &Requester,
    mut socket: ReadHalf<'_>,
    pipe: String,
    patience: Patience,
) -> Result<(), Error> {
    let mut buffer = BytesMut::new();
    for number in 0.. {
        buffer.reserve(limits::PIPE_BYTES);
        let mut part = (&mut socket).take(limits::PIPE_BYTES as u64);
        let is_last =
            matches!(timeout(KEEP_ALIVE, part.read_buf(&mut buffer)).await, Ok(Ok(0) | Err(_)));
        let push = Push {
            pipe: pipe.clone(),
            packet: Packet { number, data: Binary(buffer.split().freeze()), is_last },
        };
        // The other end does not confirm the last packet, and notices the silence if it misses that.
        while !ask(requester, &push, patience).await?.is_taken && !is_last {
            let readiness = socket.ready(Interest::READABLE).now_or_never();
            if number == 0 && readiness.is_some_and(|it| it.is_ok_and(|it| it.is_read_closed())) {
                return Ok(());
            }
        }
        if is_last {
            break;
        }
    }
    Ok(())
}

async fn receive(
    requester: &Requester,
    mut socket: WriteHalf<'_>,
    pipe: String,
    patience: Patience,
) -> Result<(), Error> {
    let mut pull = Pull { pipe, number: 0 };
    let mut heard = Instant::now();
    while pull.number == 0 || patience == Patience::Endless || heard.elapsed() < SILENCE_MAX {
        let Some(packet) = ask(requester, &pull, patience).await?.packet else {
            continue;
        };
        socket.write_all(&packet.data.0).await?;
        if packet.is_last {
            break;
        }
        (pull.number, heard) = (pull.number + 1, Instant::now());
    }
    Ok(())
}

async fn ask<R: Request>(
    requester: &Requester,
    request: &R,
    patience: Patience,
) -> Result<R::Reply, Error> {
    loop {
        match requester.request_within(request, LONG_POLL).await {
            Err(_) if patience == Patience::Endless => tokio::time::sleep(LONG_POLL).await,
            reply => return reply,
        }
    }
}

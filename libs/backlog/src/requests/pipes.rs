//! Passes packets from the writers of pipes to their readers. Nothing here outlasts its request.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use dunlin_protocol::api::{ApiError, ErrorCode, Packet, Pull, Pulled, Push, Pushed};
use dunlin_protocol::{Time, limits};

/// How long a request waits for the pipe's other end.
const WAIT: Duration = Duration::from_secs(2);
/// This leaves room for its owner's name.
const NAME_BYTES_MAX: usize = 128;
const PIPES_MAX: usize = 1 << 16;
const WAITING_BYTES_MAX: usize = 256 << 20;

#[derive(Debug)]
pub enum PipeRequest {
    Push(Push),
    Pull(Pull),
}

#[derive(Debug, PartialEq, serde::Serialize)]
#[serde(untagged)]
pub enum PipeReply {
    Pushed(Pushed),
    Pulled(Pulled),
}

type Replies<C> = VecDeque<(C, Result<PipeReply, ApiError>)>;

#[derive(Debug)]
pub(crate) struct Pipes<C> {
    pipes: BTreeMap<String, Pipe<C>>,
    waiting_bytes: usize,
    replies: Replies<C>,
}

#[derive(Debug)]
struct Pipe<C> {
    writer: Option<Waiting<C, Packet>>,
    /// It has the number of the packet that it wants.
    reader: Option<Waiting<C, u64>>,
}

#[derive(Debug)]
struct Waiting<C, T> {
    caller: C,
    with: T,
    until: Time,
}

impl<C> Default for Pipes<C> {
    fn default() -> Self {
        Self { pipes: BTreeMap::new(), waiting_bytes: 0, replies: VecDeque::new() }
    }
}

impl<C> Pipes<C> {
    /// A request takes the place of any earlier one from the same end, which has been given up.
    pub fn handle(&mut self, caller: C, request: PipeRequest, now: Time) {
        let (name, bytes) = match &request {
            PipeRequest::Push(Push { pipe, packet }) => (pipe.clone(), packet.data.0.len()),
            PipeRequest::Pull(Pull { pipe, .. }) => (pipe.clone(), 0),
        };
        if name.len() > NAME_BYTES_MAX || bytes > limits::PIPE_BYTES {
            let error = ErrorCode::Invalid.because("the pipe's name or the packet is too long");
            return self.replies.push_back((caller, Err(error)));
        }
        let is_one_too_many = self.pipes.len() >= PIPES_MAX && !self.pipes.contains_key(&name);
        if is_one_too_many || self.waiting_bytes + bytes > WAITING_BYTES_MAX {
            let error =
                ErrorCode::Unavailable.because("too many pipes are waiting; send this again");
            return self.replies.push_back((caller, Err(error)));
        }
        let pipe = self.pipes.entry(name).or_insert(Pipe { writer: None, reader: None });
        self.waiting_bytes -= pipe.bytes();
        let until = now + WAIT;
        match request {
            // A copy of an old request must not displace the one that has followed it.
            PipeRequest::Push(Push { packet: with, .. }) => {
                if pipe.writer.as_ref().is_none_or(|old| old.with.number <= with.number) {
                    pipe.writer = Some(Waiting { caller, with, until });
                }
            }
            PipeRequest::Pull(Pull { number: with, .. }) => {
                if pipe.reader.as_ref().is_none_or(|old| old.with <= with) {
                    pipe.reader = Some(Waiting { caller, with, until });
                }
            }
        }
        pipe.pass(&mut self.replies);
        self.waiting_bytes += pipe.bytes();
    }

    pub fn time_out(&mut self, now: Time) {
        self.pipes.retain(|_, pipe| {
            self.waiting_bytes -= pipe.bytes();
            if let Some(Waiting { caller, .. }) = pipe.writer.take_if(|it| it.until <= now) {
                self.replies.push_back((caller, Ok(PipeReply::Pushed(Pushed { is_taken: false }))));
            }
            if let Some(Waiting { caller, .. }) = pipe.reader.take_if(|it| it.until <= now) {
                self.replies.push_back((caller, Ok(PipeReply::Pulled(Pulled { packet: None }))));
            }
            self.waiting_bytes += pipe.bytes();
            pipe.writer.is_some() || pipe.reader.is_some()
        });
    }

    pub fn pop_reply(&mut self) -> Option<(C, Result<PipeReply, ApiError>)> {
        self.replies.pop_front()
    }
}

impl<C> Pipe<C> {
    fn pass(&mut self, replies: &mut Replies<C>) {
        let (Some(writer), Some(reader)) = (&self.writer, &self.reader) else { return };
        if reader.with == writer.with.number {
            let reply = PipeReply::Pulled(Pulled { packet: Some(writer.with.clone()) });
            replies.extend(self.reader.take().map(|reader| (reader.caller, Ok(reply))));
        } else if reader.with > writer.with.number {
            let reply = PipeReply::Pushed(Pushed { is_taken: true });
            replies.extend(self.writer.take().map(|writer| (writer.caller, Ok(reply))));
        }
    }

    fn bytes(&self) -> usize {
        self.writer.as_ref().map_or(0, |writer| writer.with.data.0.len())
    }
}

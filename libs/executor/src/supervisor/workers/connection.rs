//! The supervisor's side of the worker protocol, which `docs/worker-protocol.md` describes.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use dunlin_objects::{Folder, Unfiled};
use dunlin_protocol::units::Size;
use dunlin_protocol::{Function, Run, Stream, Value, limits};
use futures_util::StreamExt;
use rustix::time::{ClockId, clock_gettime};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::time::Instant;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec, LengthDelimitedCodecError};

use crate::supervisor::values::bytes_of;

/// The limit on a worker's first frame. It is small, so that a length in the wrong byte order is
/// refused at once.
const HELLO_BYTES_MAX: usize = 64;
const CLASS_NAMES_BYTES_MAX: usize = 2048;
/// A send buffer that has grown this large is freed once it is empty.
const LARGE_BUFFER_BYTES: usize = 1 << 20;

/// A worker's answer to one call.
#[derive(Debug)]
pub(crate) enum Answer {
    Result(BytesMut),
    /// A result that the worker has written as an object.
    Object(Unfiled),
    /// An error, as text.
    Error(BytesMut),
    /// An error, both as text and as an exception in the client's encoding.
    Exception {
        text: BytesMut,
        encoded: BytesMut,
    },
    /// The worker did not start the call, because its deadline had passed or an object was missing.
    Skipped,
    /// This is not yet the answer. The call has begun to wait for calls of its own, or has ceased to.
    Lending(bool),
    /// Nor is this, which is something that the call has printed.
    Printed(Stream, BytesMut),
    /// Nor is this, which names the classes of the exception that the answer will be.
    Raised(Vec<String>),
    /// This is no answer, but says that the worker's log has all those that have not come as frames.
    Logged,
    /// The worker is exiting, and starts neither this call nor any other.
    Quit,
}

/// Why a worker's connection can no longer be used.
#[derive(Debug)]
pub(crate) enum Disconnect {
    Closed,
    /// The worker broke the protocol in the way that this message describes.
    ProtocolError(String),
}

/// A time on the clock that workers read: `CLOCK_MONOTONIC`, in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WorkerTime(u64);

impl WorkerTime {
    /// Converts a time that is still to come, erring on the early side. One that has passed becomes
    /// the present.
    pub fn from_instant(time: Instant) -> Self {
        let now = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
        Self((now + time.duration_since(Instant::now())).as_nanos() as u64)
    }
}

/// The socket to one worker. Requests are buffered, and are sent while an answer is awaited.
#[derive(Debug)]
pub(crate) struct WorkerConnection {
    answers: FramedRead<OwnedReadHalf, LengthDelimitedCodec>,
    requests: OwnedWriteHalf,
    unsent: BytesMut,
    supports_pipelining: bool,
    /// Whether the worker reads and writes the files of objects itself.
    supports_objects: bool,
    supports_streaks: bool,
    /// The function that the worker was last sent.
    function: Option<Function>,
}

impl WorkerConnection {
    pub(super) fn new(socket: UnixStream) -> Self {
        let (answers, requests) = socket.into_split();
        let mut codec = LengthDelimitedCodec::new();
        codec.set_max_frame_length(HELLO_BYTES_MAX);
        Self {
            answers: FramedRead::new(answers, codec),
            requests,
            unsent: BytesMut::new(),
            supports_pipelining: false,
            supports_objects: false,
            supports_streaks: false,
            function: None,
        }
    }

    /// Waits for the frame in which the worker says that it is ready.
    pub(super) async fn read_hello(&mut self) -> Result<(), Disconnect> {
        let hello = self.answers.next().await.ok_or(Disconnect::Closed)?;
        (self.supports_pipelining, self.supports_objects, self.supports_streaks) =
            match hello.as_deref() {
                Ok(b"H1") => (false, false, false),
                Ok(b"H1 turns") => (true, false, false),
                Ok(b"H1 turns objects") => (true, true, false),
                Ok(b"H1 turns objects streaks") => (true, true, true),
                _ => {
                    return Err(protocol_error(
                        "the worker's first frame is not that of version 1 of the worker protocol",
                    ));
                }
            };
        self.answers.decoder_mut().set_max_frame_length(1 + limits::VALUE_BYTES as usize);
        Ok(())
    }

    /// Whether the worker understands calls that have a deadline. Only then may it be sent a call
    /// before it has answered the previous one.
    pub fn supports_pipelining(&self) -> bool {
        self.supports_pipelining
    }

    pub fn supports_streaks(&self) -> bool {
        self.supports_streaks
    }

    /// Sets the function for the calls that follow, unless the worker has that function already.
    /// `name_or_code` must be at hand.
    pub fn set_function(
        &mut self,
        function: &Function,
        name_or_code: &Value,
        folder: &Folder,
    ) -> io::Result<()> {
        if self.function.as_ref() == Some(function) {
            return Ok(());
        }
        match (function, name_or_code) {
            (Function::Named(_), _) => self.push_frame(b'F', &[], &joined(name_or_code, folder)?),
            (_, Value::Object(_) | Value::Parts(_)) if self.supports_objects => {
                self.push_frame(b'M', &[], &listed(name_or_code));
            }
            _ => self.push_frame(b'P', &[], &joined(name_or_code, folder)?),
        }
        self.function = Some(function.clone());
        Ok(())
    }

    /// Queues a call, whose arguments must be at hand. The worker skips it if it cannot start it by
    /// `deadline`.
    pub fn call(
        &mut self,
        run: &Run,
        arguments: &Value,
        deadline: Option<WorkerTime>,
        folder: &Folder,
    ) -> io::Result<()> {
        let head = call_head(run, deadline);
        let is_named = matches!(self.function, Some(Function::Named(_)));
        let (letter, head) = match (self.supports_objects, deadline) {
            (true, _) => (b'K', &head[..]),
            (false, Some(_)) => (b'T', &head[..8]),
            (false, None) => (b'C', &head[..0]),
        };
        match arguments {
            Value::Inline(bytes) => self.push_frame(letter, head, bytes),
            _ if self.supports_objects && !is_named => {
                self.push_frame(b'L', head, &listed(arguments))
            }
            _ => self.push_frame(letter, head, &joined(arguments, folder)?),
        }
        Ok(())
    }

    /// Queues calls whose answers may go in the worker's log, if their values have at most `value_bytes`.
    /// All but the first have the deadline.
    pub fn call_all<'a>(
        &mut self,
        calls: impl Iterator<Item = (&'a Run, &'a [u8])>,
        deadline: WorkerTime,
        log: &Path,
        value_bytes: usize,
    ) {
        let mut body = Vec::new();
        put_sized(&mut body, &[], log.as_os_str().as_bytes());
        for (place, (run, arguments)) in calls.enumerate() {
            put_sized(&mut body, &call_head(run, (place > 0).then_some(deadline)), arguments);
        }
        self.push_frame(b'B', &(value_bytes as u32).to_be_bytes(), &body);
    }

    /// Sends the queued requests while it waits for the next answer. This is safe to cancel.
    pub async fn answer(&mut self) -> Result<Answer, Disconnect> {
        let frame = loop {
            let has_unsent = !self.unsent.is_empty();
            tokio::select! {
                biased;
                sent = self.requests.write_all_buf(&mut self.unsent), if has_unsent => {
                    // A failed write is not reported. If the worker is gone, the read says so.
                    if sent.is_err() || self.unsent.try_reclaim(LARGE_BUFFER_BYTES) {
                        self.unsent = BytesMut::new();
                    }
                }
                frame = self.answers.next() => break frame,
            }
        };
        parse_answer(frame.ok_or(Disconnect::Closed)?.map_err(classify_read_error)?)
    }

    /// Whether some of an answer has reached the socket, even if the runtime has not noticed yet.
    pub fn has_answered(&self) -> bool {
        !self.answers.read_buffer().is_empty()
            || rustix::io::ioctl_fionread(self.answers.get_ref().as_ref())
                .is_ok_and(|bytes| bytes > 0)
    }

    fn push_frame(&mut self, letter: u8, head: &[u8], body: &[u8]) {
        self.unsent.put_u32((1 + head.len() + body.len()) as u32);
        self.unsent.put_u8(letter);
        self.unsent.put_slice(head);
        self.unsent.put_slice(body);
    }
}

fn call_head(Run { task, number, .. }: &Run, deadline: Option<WorkerTime>) -> [u8; 24] {
    let mut head = [0; _];
    let mut fields = &mut head[..];
    fields.put_u64(deadline.map_or(u64::MAX, |WorkerTime(deadline)| deadline));
    fields.put_u64(task.job.0);
    fields.put_u32(task.ordinal);
    fields.put_u32(*number);
    head
}

fn put_sized(to: &mut Vec<u8>, head: &[u8], body: &[u8]) {
    to.put_u32((head.len() + body.len()) as u32);
    to.put_slice(head);
    to.put_slice(body);
}

/// The bytes of all of a value's parts.
fn joined(value: &Value, folder: &Folder) -> io::Result<Vec<u8>> {
    let parts = value.parts().iter().map(|part| bytes_of(part, folder));
    let parts = parts.collect::<io::Result<Vec<_>>>()?;
    if parts.iter().map(|part| part.len() as u64).sum::<u64>() > limits::VALUE_BYTES {
        let limit = Size(limits::VALUE_BYTES);
        return Err(io::Error::other(format!("this worker can be sent at most {limit}")));
    }
    Ok(parts.concat())
}

/// A value's parts, each as a letter, a length, and either its bytes or the id of its object.
fn listed(value: &Value) -> Vec<u8> {
    let mut list = Vec::new();
    let mut push = |letter, bytes: &[u8]| {
        list.put_u8(letter);
        put_sized(&mut list, &[], bytes);
    };
    for part in value.parts() {
        match part {
            Value::Inline(bytes) => push(b'b', bytes),
            Value::Object(object) => push(b'o', object.to_string().as_bytes()),
            _ => unreachable!("the value is at hand"),
        }
    }
    list
}

fn parse_answer(mut frame: BytesMut) -> Result<Answer, Disconnect> {
    match frame.try_get_u8() {
        Ok(b'R') => Ok(Answer::Result(frame)),
        Ok(b'E') => Ok(Answer::Error(frame)),
        Ok(b'X') => match frame.try_get_u32().map(|length| length as usize) {
            Ok(length) if length <= frame.len() => {
                Ok(Answer::Exception { text: frame.split_to(length), encoded: frame })
            }
            _ => Err(protocol_error("the worker's `X` frame is shorter than the text in it")),
        },
        Ok(b'O') => match String::from_utf8_lossy(&frame).parse() {
            Ok(unfiled) => Ok(Answer::Object(unfiled)),
            Err(cause) => Err(protocol_error(format!("the worker's `O` frame is wrong: {cause}"))),
        },
        Ok(b'1') => Ok(Answer::Printed(Stream::Stdout, frame)),
        Ok(b'2') => Ok(Answer::Printed(Stream::Stderr, frame)),
        Ok(b'N') => {
            frame.truncate(CLASS_NAMES_BYTES_MAX);
            Ok(Answer::Raised(
                String::from_utf8_lossy(&frame).split(' ').map(String::from).collect(),
            ))
        }
        Ok(b'W') => Ok(Answer::Lending(true)),
        Ok(b'G') => Ok(Answer::Lending(false)),
        Ok(b'D') => Ok(Answer::Logged),
        Ok(b'S') => Ok(Answer::Skipped),
        Ok(b'Q') => Ok(Answer::Quit),
        _ => Err(protocol_error("the worker sent an answer that is not in the worker protocol")),
    }
}

fn classify_read_error(error: io::Error) -> Disconnect {
    let is_too_long = error.get_ref().is_some_and(|cause| cause.is::<LengthDelimitedCodecError>());
    if !is_too_long {
        return Disconnect::Closed;
    }
    let limit = Size(limits::VALUE_BYTES);
    protocol_error(format!("the worker's answer is over {limit}, or is not a frame"))
}

fn protocol_error(message: impl Into<String>) -> Disconnect {
    Disconnect::ProtocolError(message.into())
}

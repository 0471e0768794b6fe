//! What the current call has printed, and the error that it ends with.

use std::time::Duration;

use bytes::BytesMut;
use dunlin_protocol::{CallReport, Exit, Stream};
use tokio::time::Instant;

use crate::supervisor::output::OutputWriter;
use crate::supervisor::run_queue::RunQueue;

/// How long output is held before it is sent, in case the call ends and it can go with the result.
const LINGER: Duration = Duration::from_millis(100);

/// It holds nothing for a call that has neither printed nor raised.
pub(super) struct Transcript<'a> {
    /// A named function's standard output is its result, so all that it prints is standard error.
    is_named: bool,
    open: Option<Box<Open<'a>>>,
}

struct Open<'a> {
    stdout: OutputWriter<'a>,
    stderr: OutputWriter<'a>,
    report: CallReport,
    /// Whether all further standard error counts as the call's error.
    is_ending: bool,
    is_mid_line: bool,
    flush_at: Option<Instant>,
}

impl<'a> Transcript<'a> {
    pub fn new(is_named: bool) -> Self {
        Self { is_named, open: None }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_none()
    }

    /// When [`flush`](Self::flush) should be called.
    pub fn flush_at(&self) -> Option<Instant> {
        self.open.as_ref()?.flush_at
    }

    /// The queue's current run must be the same until [`close`](Self::close).
    pub fn open(&mut self, queue: &RunQueue<'a>) -> &mut Self {
        self.open.get_or_insert_with(|| {
            Box::new(Open {
                stdout: queue.writer(Stream::Stdout),
                stderr: queue.writer(Stream::Stderr),
                report: CallReport::default(),
                is_ending: false,
                is_mid_line: false,
                flush_at: None,
            })
        });
        self
    }

    pub async fn write(&mut self, stream: Stream, bytes: &[u8]) {
        let Some(open) = &mut self.open else { return };
        open.flush_at.get_or_insert_with(|| Instant::now() + LINGER);
        let writer = if stream == Stream::Stdout && !self.is_named {
            &mut open.stdout
        } else {
            open.report.printed_stderr_bytes += if open.is_ending { 0 } else { bytes.len() as u64 };
            open.is_mid_line = !bytes.ends_with(b"\n");
            &mut open.stderr
        };
        writer.buffer().extend_from_slice(bytes);
        writer.send_full_chunks().await;
    }

    pub async fn flush(&mut self) {
        let Some(open) = &mut self.open else { return };
        open.flush_at = None;
        open.stdout.flush().await;
        open.stderr.flush().await;
    }

    pub fn set_raised(&mut self, classes: Vec<String>) {
        self.open.iter_mut().for_each(|open| open.report.raised.clone_from(&classes));
    }

    /// Takes `error`, and any standard error after it, as the call's error. It begins on a new line.
    pub async fn end_with(&mut self, error: &[u8]) {
        let Some(open) = &mut self.open else { return };
        open.is_ending = true;
        if open.is_mid_line {
            self.write(Stream::Stderr, b"\n").await;
        }
        if !error.is_empty() {
            self.write(Stream::Stderr, error).await;
        }
    }

    /// Moves all of it into the call's result.
    pub async fn close(&mut self, exit: &mut Exit) {
        let Some(open) = self.open.take() else { return };
        exit.stdout = open.stdout.close(BytesMut::new()).await;
        exit.stderr = open.stderr.close(BytesMut::new()).await;
        exit.call = Some(open.report.into());
    }
}

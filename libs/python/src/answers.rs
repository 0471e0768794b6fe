//! A worker's side of a frame of many calls, whose quick answers go in a log that its agent reads.
//!
//! `docs/worker-protocol.md` describes the frame and the log.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{io, ptr};

use bytes::{Buf, Bytes};
use dunlin_protocol::{Streak, Usage};
use memmap2::MmapRaw;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use rustix::time::{ClockId, clock_gettime};

const COUNT_BYTES: usize = size_of::<u32>();
/// A call's deadline, its job, its place in that, and its attempt.
const HEAD_BYTES: usize = 24;

/// Yields the head and the arguments of each call in turn, until one is too late to start.
#[pyclass]
#[derive(Debug, Default)]
pub struct Calls {
    log: Option<Log>,
    /// The calls that have not been yielded.
    rest: Bytes,
    value_bytes_max: usize,
    started: Duration,
}

#[derive(Debug)]
struct Log {
    file: MmapRaw,
    length: usize,
    entry: Vec<u8>,
}

#[pymethods]
impl Calls {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// Takes the body of the next frame.
    fn begin(&mut self, body: &[u8]) {
        self.rest = Bytes::copy_from_slice(body);
        self.value_bytes_max = self.rest.get_u32() as usize;
        let length = self.rest.get_u32() as usize;
        let path = self.rest.split_to(length);
        // A worker that cannot open its log answers with frames.
        self.log = self.log.take().or_else(|| Log::open(OsStr::from_bytes(&path)).ok());
        self.log.iter_mut().for_each(|log| log.length = 0);
    }

    fn __iter__(this: PyRef<'_, Self>) -> PyRef<'_, Self> {
        this
    }

    fn __next__<'py>(
        &mut self,
        py: Python<'py>,
    ) -> Option<(Bound<'py, PyBytes>, Bound<'py, PyBytes>)> {
        let mut rest = &self.rest[..];
        let length = rest.try_get_u32().ok()? as usize;
        let (head, arguments) = rest[..length].split_at(HEAD_BYTES);
        self.started = now();
        if self.started > Duration::from_nanos((&head[..]).get_u64()) {
            return None;
        }
        let call = (PyBytes::new(py, head), PyBytes::new(py, arguments));
        self.rest.advance(COUNT_BYTES + length);
        Some(call)
    }

    /// Logs the answer to the latest call. Returns false if it must be sent as a frame instead.
    fn log(&mut self, letter: &[u8], body: &[u8]) -> bool {
        let Some(log) = &mut self.log else { return false };
        let ran = now() - self.started;
        // The agent measures what a longer call has used, and so must hear of its end at once.
        if letter == b"R" && body.len() <= self.value_bytes_max && ran < Usage::RUN_MIN {
            Streak::pack(&mut log.entry, ran, body);
            if log.append() {
                return true;
            }
        }
        log.entry.extend(Streak::BREAK);
        log.append();
        false
    }

    /// Drops the calls that were too late, and returns how many they were.
    fn skip_rest(&mut self) -> usize {
        let mut count = 0;
        while let Ok(length) = self.rest.try_get_u32() {
            self.rest.advance(length as usize);
            count += 1;
        }
        count
    }
}

impl Log {
    fn open(path: &OsStr) -> io::Result<Self> {
        let file = MmapRaw::map_raw(&File::options().read(true).write(true).open(path)?)?;
        Ok(Self { file, length: 0, entry: Vec::new() })
    }

    /// Moves `entry` to the file. Returns false if there is no room for it.
    #[expect(unsafe_code, reason = "the file is shared with another process")]
    fn append(&mut self) -> bool {
        let start = COUNT_BYTES + self.length;
        let fits = start + self.entry.len() <= self.file.len();
        if fits {
            self.length += self.entry.len();
            let file = self.file.as_mut_ptr();
            // SAFETY: both writes are inside the mapping, which begins on a page. The agent reads only
            // the bytes that the count covers, and writes only while this worker is idle.
            unsafe {
                ptr::copy_nonoverlapping(self.entry.as_ptr(), file.add(start), self.entry.len());
                AtomicU32::from_ptr(file.cast())
                    .store((self.length as u32).to_be(), Ordering::SeqCst);
            }
        }
        self.entry.clear();
        fits
    }
}

fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().expect("the clock is not negative")
}

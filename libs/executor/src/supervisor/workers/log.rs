//! The file in which a worker leaves its quick answers, so that they cost it no system call.
//!
//! It begins with the number of bytes that follow, and those are streaks with breaks between them. Each
//! break stands for an answer that comes as a frame. The file outlasts the worker, so even a crash
//! loses no answer.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::{Buf, Bytes};
use dunlin_protocol::Streak;

const COUNT_BYTES: usize = size_of::<u32>();

#[derive(Debug)]
pub(crate) struct AnswerLog {
    path: PathBuf,
    /// It is made when it is first needed.
    file: Option<File>,
    /// How many bytes have been taken, unless no calls that use the log are under way.
    taken: Option<usize>,
    /// Those that follow, as far as they have been read.
    read: Bytes,
}

impl AnswerLog {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, file: None, taken: None, read: Bytes::new() }
    }

    /// Empties the log for more calls. The worker must be idle.
    pub fn begin(&mut self) -> io::Result<&Path> {
        match &self.file {
            Some(file) => file.write_all_at(&[0; COUNT_BYTES], 0)?,
            None => {
                // A file with holes could not be written through a mapping once the disk is full.
                fs::write(&self.path, vec![0; COUNT_BYTES + Streak::BYTES_MAX])?;
                self.file = Some(File::options().read(true).write(true).open(&self.path)?);
            }
        }
        (self.taken, self.read) = (Some(0), Bytes::new());
        Ok(&self.path)
    }

    pub fn end(&mut self) {
        self.taken = None;
    }

    /// The answers that come before the next break.
    pub fn take_streak(&mut self) -> io::Result<Option<Streak>> {
        let (Some(file), Some(taken)) = (&self.file, &mut self.taken) else { return Ok(None) };
        if !self.read.starts_with(&Streak::BREAK) {
            let count = read_count(file)?.min(Streak::BYTES_MAX);
            if count > *taken + self.read.len() {
                let mut rest = vec![0; count - *taken];
                file.read_exact_at(&mut rest, (COUNT_BYTES + *taken) as u64)?;
                self.read = rest.into();
            }
        }
        let streak = Streak::take_from(&mut self.read);
        *taken += streak.as_ref().map_or(0, Streak::bytes);
        Ok(streak)
    }

    /// For an answer that has come as a frame. It has no break if the log was full.
    pub fn pass_break(&mut self) {
        if let Some(taken) = self.taken.as_mut().filter(|_| self.read.starts_with(&Streak::BREAK)) {
            self.read.advance(Streak::BREAK.len());
            *taken += Streak::BREAK.len();
        }
    }
}

/// The kernel may copy the count a byte at a time while the worker changes it, so two reads must agree.
fn read_count(file: &File) -> io::Result<usize> {
    let (mut count, mut previous) = ([0; COUNT_BYTES], None);
    loop {
        file.read_exact_at(&mut count, 0)?;
        if previous.replace(count) == Some(count) {
            return Ok(u32::from_be_bytes(count) as usize);
        }
    }
}

impl Drop for AnswerLog {
    fn drop(&mut self) {
        let _never_made = fs::remove_file(&self.path);
    }
}

//! Writes tasks' output as its exact bytes, with a tag on each line, or as JSON lines.

use std::io::{self, BufWriter, Stdout, Write};
use std::os::unix::ffi::OsStrExt;

use dunlin_protocol::api::{Data, TaskView};
use dunlin_protocol::{Stream, os_text};
use serde_json::json;

use crate::print;

pub struct LogWriter {
    stream: Stream,
    is_json: bool,
    is_tagged: bool,
    /// The task whose tagged line has been begun, and not ended.
    mid_line: Option<u64>,
    out: BufWriter<Stdout>,
}

impl LogWriter {
    pub fn new(stream: Stream, is_json: bool, is_tagged: bool) -> Self {
        Self { stream, is_json, is_tagged, mid_line: None, out: BufWriter::new(io::stdout()) }
    }

    pub fn write(&mut self, task: &TaskView, data: &Data) -> io::Result<()> {
        if data.0.is_empty() {
            Ok(())
        } else if self.is_json {
            let mut line = json!({ "index": task.index, self.stream.name(): data });
            if self.is_tagged {
                line["input"] = json!(task.input);
            }
            writeln!(self.out, "{}", print::json(&line)?)
        } else if self.is_tagged {
            self.write_tagged(task, &data.0)
        } else {
            self.out.write_all(&data.0)
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.end_line()?;
        self.flush()
    }

    fn write_tagged(&mut self, task: &TaskView, bytes: &[u8]) -> io::Result<()> {
        if self.mid_line != Some(task.index) {
            self.end_line()?;
        }
        let tag = task.input.as_ref().map_or_else(
            || task.index.to_string(),
            |input| input.chars().map(|it| if it.is_control() { ' ' } else { it }).collect(),
        );
        let tag = os_text::decode(&tag);
        for line in bytes.split_inclusive(|byte| *byte == b'\n') {
            if self.mid_line.is_none() {
                self.out.write_all(tag.as_bytes())?;
                self.out.write_all(b"\t")?;
            }
            self.out.write_all(line)?;
            self.mid_line = (!line.ends_with(b"\n")).then_some(task.index);
        }
        Ok(())
    }

    fn end_line(&mut self) -> io::Result<()> {
        self.mid_line.take().map_or(Ok(()), |_| self.out.write_all(b"\n"))
    }
}

//! Passing on what a job's calls print.

use std::collections::BTreeMap;

use bytes::Bytes;
use dunlin_protocol::Stream;
use dunlin_protocol::api::{Binary, Cursor, GetOutput, JobRef, Printed};

use crate::paging::Pager;
use crate::request::Requester;

/// Some of what one call has printed.
#[derive(Clone, Debug)]
pub struct Echoed {
    pub job: JobRef,
    pub index: u64,
    pub stream: Stream,
    pub data: Bytes,
}

/// Gives each byte once, whether it is read while its call runs or comes with the result.
#[derive(Debug, Default)]
pub(crate) struct Echo {
    /// How far each stream has been read of the calls that are running.
    cursors: BTreeMap<(u64, Stream), Cursor>,
    pub unread: Vec<Echoed>,
}

impl Echo {
    pub async fn add(&mut self, printed: Printed, job: JobRef, requester: &Requester) {
        let Printed { index, stdout, stderr, stderr_bytes } = printed;
        let streams = [(Stream::Stdout, stdout, None), (Stream::Stderr, stderr, stderr_bytes)];
        for (stream, whole, end) in streams {
            let mut cursor = self.cursors.remove(&(index, stream));
            let mut emit = |data: Bytes| {
                self.unread.extend((!data.is_empty()).then_some(Echoed {
                    job,
                    index,
                    stream,
                    data,
                }));
            };
            if let (Some(Binary(whole)), None) = (whole, cursor) {
                emit(whole);
                continue;
            }
            let mut pages =
                Pager::new(requester.clone(), GetOutput { job, task: index, stream, cursor });
            // Output that cannot be read is no reason to fail the call.
            while let Ok(Some(page)) = pages.next().await {
                // The call has ended meanwhile, and only its result says where its error begins.
                if page.data.0.is_empty() || (page.done && stderr_bytes.is_none()) {
                    break;
                }
                cursor = page.cursor;
                let excess =
                    cursor.zip(end).map_or(0, |(cursor, end)| cursor.offset.saturating_sub(end));
                emit(page.data.0.slice(..page.data.0.len().saturating_sub(excess as usize)));
            }
            if let (Some(cursor), None) = (cursor, stderr_bytes) {
                self.cursors.insert((index, stream), cursor);
            }
        }
    }
}

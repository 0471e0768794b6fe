//! Compaction, which keeps memory, the journal and the time to restart within bounds.
//!
//! Jobs that are over are archived, and the archive's segments expire. The journal is trimmed up to
//! the first record that is still needed, which is at the latest its last checkpoint. Where a few
//! needed records keep much else from being trimmed, they are relocated to the journal's end.
//!
//! While there is damage that no operator has accepted, nothing is trimmed past it and no checkpoint
//! is written. So if the damaged messages can be read after all, the next controller has what they held.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use dunlin_protocol::{Position, Time};

use super::extent::Extent;
use crate::ledger::{Ledger, NextSegment};
use crate::settings::Settings;
use crate::stored::{ByClass, Entry, Job, Record, RetentionClass};

/// How much is written between two checkpoints, and so must be read again at a restart. A journal
/// with a small budget uses a 64th of that instead.
const INTERVAL_BYTES: u64 = 4 << 20;
/// The interval is also at least this many times the size of a checkpoint.
const INTERVAL_CHECKPOINTS: u64 = 4;
/// How much memory the archived jobs of each class may take.
const ARCHIVE_BYTES: u64 = 256 << 20;
/// No job expires for lack of room sooner than this after its end. New jobs are refused instead.
const KEPT_AT_LEAST: Duration = Duration::from_mins(5);
/// The time for which jobs are kept is covered by about this many segments.
const SEGMENTS: u32 = 16;
/// How many entries are asked for at once.
const READS: usize = 256;
/// How long before its job a value may have been uploaded.
const UPLOADED_AHEAD: Duration = Duration::from_hours(2);

/// What the stores beside the journal may delete.
#[derive(Debug, PartialEq)]
pub struct Expiry {
    /// All output that was stored before this time.
    pub output_before: Time,
    /// All values that were uploaded before this time, except those in `wanted_values`.
    pub values_before: Time,
    pub wanted_values: BTreeSet<u64>,
}

/// One step of compaction.
pub(super) enum Chore {
    /// Write this record next, alone in its entry.
    Write(Box<Record>),
    Read {
        positions: Vec<Position>,
        bytes_max: u64,
    },
    Trim(Position),
}

#[derive(Debug)]
pub(super) struct Compactor {
    keep: ByClass<Duration>,
    accepted_damage: Position,
    /// The store of results is short of room, so finished calls must expire early.
    must_expire_calls: bool,
    extent: Extent,
    bytes_since_checkpoint: u64,
    /// There may be something to do.
    is_awake: bool,
    /// The low-water mark may have moved since the last trim.
    may_trim: bool,
    /// A read or a trim is under way, or the records that came of a read are not stored yet.
    is_busy: bool,
    relocation: Option<Relocation>,
    next_expiry: Time,
    took_over: Time,
}

/// A round of relocation that is under way.
#[derive(Debug)]
struct Relocation {
    /// The entries that are still to be read.
    left: BTreeSet<Position>,
    /// The round frees the journal up to this position.
    end: Position,
}

impl Compactor {
    pub fn new(settings: &Settings, extent: Extent, now: Time) -> Self {
        Self {
            keep: ByClass([settings.keep_calls, settings.keep_jobs]),
            accepted_damage: settings.accepted_damage,
            must_expire_calls: false,
            bytes_since_checkpoint: extent.bytes,
            extent,
            is_awake: true,
            may_trim: true,
            is_busy: false,
            relocation: None,
            next_expiry: now,
            took_over: now,
        }
    }

    pub fn extent(&self) -> Extent {
        self.extent
    }

    /// The positions of the damage that no operator has accepted.
    pub fn damage<'a>(&self, ledger: &'a Ledger) -> impl Iterator<Item = Position> + use<'a> {
        ledger.cluster().damage.range(self.accepted_damage.saturating_add(1)..).copied()
    }

    pub fn wake(&mut self, must_expire_calls: bool) {
        self.must_expire_calls = must_expire_calls;
        self.is_awake = true;
    }

    pub fn is_expiry_due(&self, now: Time) -> bool {
        self.next_expiry <= now
    }

    pub fn expire(&mut self, ledger: &Ledger, now: Time) -> Option<Expiry> {
        if !self.is_expiry_due(now) || !ledger.jobs().is_loaded() {
            return None;
        }
        let keep = self.keep[RetentionClass::Listed];
        self.next_expiry =
            now + (keep / SEGMENTS).clamp(Duration::from_secs(1), Duration::from_mins(10));
        // The damaged entries may hold jobs that still need their output and values.
        if self.has_damage(ledger) {
            return None;
        }
        let first = ledger.retained().first_submitted().map_or(now, |first| first.min(now));
        Some(Expiry {
            // The margin allows for a store whose clock is behind ours.
            output_before: first.less(keep.min(Duration::from_hours(1))),
            values_before: now.less(UPLOADED_AHEAD),
            wanted_values: ledger.retained().values(),
        })
    }

    /// Must be called only while no write is under way. `is_in_use` says whether another cluster still needs a
    /// part that it has run here.
    pub fn next_chore(
        &mut self,
        ledger: &Ledger,
        is_in_use: impl Fn(&Job) -> bool,
        now: Time,
    ) -> Option<Chore> {
        if self.is_busy || !self.is_awake {
            return None;
        }
        let chore = if !ledger.jobs().is_loaded() {
            Some(self.read_segments(ledger))
        } else if let Some(record) = self.next_record(ledger, is_in_use, now) {
            self.may_trim |= !matches!(record, Record::Archived(..));
            return Some(Chore::Write(record.into()));
        } else {
            self.trim(ledger).or_else(|| self.read_for_relocation(ledger))
        };
        self.is_busy = chore.is_some();
        self.is_awake = chore.is_some();
        chore
    }

    pub fn on_stored(&mut self, extent: Extent, is_checkpoint: bool) {
        if is_checkpoint {
            self.bytes_since_checkpoint = 0;
        } else {
            self.bytes_since_checkpoint += extent.bytes.saturating_sub(self.extent.bytes);
        }
        self.extent = extent;
    }

    pub fn on_trimmed(&mut self, extent: Extent) {
        self.extent = extent;
        self.resume();
    }

    pub fn resume(&mut self) {
        self.is_busy = false;
    }

    /// Takes the entries that a [`Chore::Read`] asked for, of which a damaged one is `None`. Returns
    /// records to write, after which [`resume`](Self::resume) must be called.
    pub fn on_read(
        &mut self,
        entries: Vec<(Position, Option<Entry>)>,
        ledger: &mut Ledger,
    ) -> Vec<Record> {
        let damage: Vec<_> = entries
            .iter()
            .filter(|(position, entry)| entry.is_none() && *position > self.accepted_damage)
            .map(|(position, _)| Record::Damaged(*position))
            .collect();
        let Some(mut relocation) = self.relocation.take() else {
            load_segments(entries, ledger);
            return damage;
        };
        if !damage.is_empty() {
            return damage;
        }
        let records = relocation.copy(entries, ledger);
        if !relocation.left.is_empty() {
            self.relocation = Some(relocation);
        }
        self.may_trim = true;
        records
    }

    fn has_damage(&self, ledger: &Ledger) -> bool {
        self.damage(ledger).next().is_some()
    }

    fn read_segments(&self, ledger: &Ledger) -> Chore {
        let jobs = ledger.jobs();
        let positions = jobs.unloaded().map(|original| jobs.archive().place(original).current);
        Chore::Read { positions: positions.take(READS).collect(), bytes_max: self.interval() }
    }

    /// The record that expires a segment, adds one or writes a checkpoint, if any of those is due.
    fn next_record(
        &self,
        ledger: &Ledger,
        is_in_use: impl Fn(&Job) -> bool,
        now: Time,
    ) -> Option<Record> {
        let retained = ledger.retained();
        let is_short_of_room =
            retained.journal_bytes() > self.extent.budget / 3 || self.extent.is_crowded();
        for class in RetentionClass::BOTH {
            let segments = &ledger.jobs().archive().segments[class];
            let memory: u64 = segments.iter().map(|segment| segment.memory_bytes).sum();
            // A single job that is larger than the limit is kept until others come after it.
            let is_too_large = memory > ARCHIVE_BYTES && segments.len() > 1;
            let is_in_the_way = class == RetentionClass::Calls && self.must_expire_calls;
            let is_pressed = is_short_of_room || is_too_large || is_in_the_way;
            let keep =
                if is_pressed { self.keep[class].min(KEPT_AT_LEAST) } else { self.keep[class] };
            let is_needed = |job| self.may_be_in_a_cut(job, now) || (!is_pressed && is_in_use(job));
            if segments.front().is_some_and(|oldest| {
                now - oldest.last_ended > keep
                    && !ledger.jobs().in_segment(oldest.position).any(is_needed)
            }) {
                return Some(Record::SegmentExpired(class));
            }
            let NextSegment { jobs, is_full } =
                retained.next_segment(class, self.interval() / 4, now);
            let first_ended = jobs.first().and_then(|(_, job)| job.ended);
            if first_ended.is_some_and(|ended| is_full || now - ended > keep / SEGMENTS) {
                return Some(Record::Archived(class, jobs));
            }
        }
        let interval = self.interval().max(INTERVAL_CHECKPOINTS * retained.live_bytes());
        let is_due = self.bytes_since_checkpoint > interval && !self.has_damage(ledger);
        is_due.then(|| Record::Checkpoint(ledger.checkpoint().into()))
    }

    /// Whether this is another cluster's part that may be waiting out a cut. The time before this controller
    /// took over does not count, since its clock may differ from its predecessor's.
    fn may_be_in_a_cut(&self, job: &Job, now: Time) -> bool {
        let part = job.spec.options.part.as_ref().zip(job.ended);
        part.is_some_and(|(of, ended)| now - ended.max(self.took_over) < 2 * of.lease)
    }

    fn trim(&mut self, ledger: &Ledger) -> Option<Chore> {
        if !mem::take(&mut self.may_trim) {
            return None;
        }
        let first_kept =
            self.damage(ledger).fold(ledger.retained().low_water_mark(), Position::min);
        (first_kept > self.extent.first).then_some(Chore::Trim(first_kept))
    }

    fn read_for_relocation(&mut self, ledger: &Ledger) -> Option<Chore> {
        if self.relocation.is_none() && self.should_relocate(ledger) {
            let left = ledger.retained().entries();
            self.relocation = Some(Relocation { left, end: ledger.last_checkpoint() });
        }
        let Relocation { left, .. } = self.relocation.as_mut()?;
        *left = left.split_off(&self.extent.first);
        let positions = left.iter().take(READS).copied().collect();
        Some(Chore::Read { positions, bytes_max: self.interval() / 4 })
    }

    /// A round of relocation must free more than it copies, unless the journal is filling up.
    fn should_relocate(&self, ledger: &Ledger) -> bool {
        let Extent { first, bytes, budget } = self.extent;
        let needed = ledger.retained().journal_bytes();
        let waste = bytes.saturating_sub(needed + self.bytes_since_checkpoint);
        let is_worthwhile =
            waste > needed + 4 * self.interval() || (bytes > budget / 2 && waste > budget / 16);
        let would_free = ledger.last_checkpoint() > ledger.jobs().archive().relocated_to.max(first);
        is_worthwhile && would_free && !self.has_damage(ledger)
    }

    /// The least that is written between two checkpoints, in bytes.
    fn interval(&self) -> u64 {
        INTERVAL_BYTES.min(self.extent.budget / 64)
    }
}

impl Relocation {
    /// Returns the records that copy what is still needed of these entries to the journal's end.
    fn copy(&mut self, entries: Vec<(Position, Option<Entry>)>, ledger: &Ledger) -> Vec<Record> {
        let retained = ledger.retained();
        let mut records = Vec::new();
        let mut never_moved = Vec::new();
        for (position, entry) in entries {
            self.left.remove(&position);
            let Some(entry) = entry else { continue };
            for record in entry.records {
                match record {
                    Record::Relocated(from, mut moved) => {
                        moved.retain(|(original, record)| retained.includes(*original, record));
                        if !moved.is_empty() {
                            records.push(Record::Relocated(from, moved));
                        }
                    }
                    record if retained.includes(position, &record) => {
                        never_moved.push((position, record));
                    }
                    _ => {}
                }
            }
        }
        let reached = self.left.first().copied().unwrap_or(self.end);
        records.push(Record::Relocated(ledger.jobs().archive().relocated_to..reached, never_moved));
        records
    }
}

/// Gives the ledger the segments in these entries. A segment whose entry is damaged is loaded empty.
fn load_segments(entries: Vec<(Position, Option<Entry>)>, ledger: &mut Ledger) {
    let read: BTreeSet<_> = entries.iter().map(|(position, _)| *position).collect();
    let mut expected: BTreeSet<_> = ledger.jobs().unloaded().collect();
    expected.retain(|original| read.contains(&ledger.jobs().archive().place(*original).current));
    for (position, entry) in entries {
        let Some(entry) = entry else { continue };
        for (original, record) in entry.unpack(position) {
            if let Record::Archived(_, jobs) = record
                && expected.remove(&original)
            {
                ledger.load_segment(original, jobs);
            }
        }
    }
    for damaged in expected {
        ledger.load_segment(damaged, Vec::new());
    }
}

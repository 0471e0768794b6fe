//! One slowness, as estimated from noisy run times that may change at any moment.

use std::time::Duration;

use dunlin_protocol::{KindId, Time};

/// The mean follows roughly this many of the latest runs.
const MEMORY: f32 = 32.0;
/// One run counts as at most this many standard deviations from the mean.
const SURPRISE_MAX: f32 = 3.0;
/// A slowness is noted once it is this large, and this many standard errors from zero.
const NOTED_FROM: f32 = 0.26;
const ERRORS_TO_NOTE: f32 = 3.5;
/// It then stays noted while it is this large.
const NOTED_DOWN_TO: f32 = 0.18;
/// The scores at which a streak is taken for a change. A node that is being avoided runs few tasks, so
/// less is asked of the evidence that it has recovered.
const CHANGE_SCORE: f32 = 3.5;
const RECOVERY_SCORE: f32 = 1.5;

/// A fading mean, which starts afresh when a CUSUM test (Page, 1954) finds that the level has changed.
#[derive(Clone, Debug, Default)]
pub(super) struct Estimate {
    mean: f32,
    /// The inverse of the mean's variance.
    precision: f32,
    /// When it was last noted, if it is now.
    noted_at: Option<Time>,
    last_run: Time,
    rise: Streak,
    fall: Streak,
}

/// What one run says of a slowness.
#[derive(Clone, Copy)]
pub(super) struct Evidence {
    pub slowness: f32,
    /// The standard deviation of such evidence.
    pub spread: f32,
    pub kind: KindId,
    pub at: Time,
}

/// The latest runs, for as long as they have strayed in one direction.
#[derive(Clone, Copy, Debug, Default)]
struct Streak {
    score: f32,
    weighted_sum: f32,
    precision: f32,
    first_kind: KindId,
    has_other_kinds: bool,
}

impl Estimate {
    /// It is zero unless it has been noted.
    pub fn slowness(&self) -> f32 {
        if self.noted_at.is_some() { self.mean } else { 0.0 }
    }

    /// The slowness, if it was noted before this time. Runs that started later can then test it.
    pub fn slowness_known_at(&self, time: Time) -> f32 {
        if self.noted_at.is_some_and(|at| at <= time) { self.mean } else { 0.0 }
    }

    pub fn silence(&self, now: Time) -> Duration {
        now - self.last_run
    }

    /// With `needs_two_kinds`, the runs of a single kind do not make it rise at once.
    pub fn observe(&mut self, evidence: Evidence, needs_two_kinds: bool) {
        let Evidence { slowness, spread, at, .. } = evidence;
        let surprise = ((slowness - self.mean) / spread).clamp(-SURPRISE_MAX, SURPRISE_MAX);
        let weight = spread.powi(-2);
        self.last_run = at;
        self.precision = (self.precision + weight).clamp(2.0 * weight, MEMORY * weight);
        self.mean += surprise * spread * weight / self.precision;
        self.rise.add(surprise, evidence);
        self.fall.add(-surprise, evidence);

        let fall_score = if self.slowness() > 0.0 { RECOVERY_SCORE } else { CHANGE_SCORE };
        if self.rise.score > CHANGE_SCORE && (self.rise.has_other_kinds || !needs_two_kinds) {
            self.restart_from(self.rise);
        } else if self.fall.score > fall_score {
            self.restart_from(self.fall);
        }

        let size = self.mean.abs();
        if size < NOTED_DOWN_TO {
            self.noted_at = None;
        } else if size > NOTED_FROM && size * self.precision.sqrt() > ERRORS_TO_NOTE {
            self.noted_at.get_or_insert(at);
        }
    }

    fn restart_from(&mut self, Streak { weighted_sum, precision, .. }: Streak) {
        let mean = weighted_sum / precision;
        *self = Self { mean, precision, last_run: self.last_run, ..Self::default() };
    }
}

impl Streak {
    /// A run extends the streak by as much as its `surprise` exceeds one standard deviation.
    fn add(&mut self, surprise: f32, Evidence { slowness, spread, kind, .. }: Evidence) {
        if self.score == 0.0 {
            *self = Self { first_kind: kind, ..Self::default() };
        }
        self.score = (self.score + surprise - 1.0).max(0.0);
        self.weighted_sum += slowness * spread.powi(-2);
        self.precision += spread.powi(-2);
        self.has_other_kinds |= kind != self.first_kind && surprise > 1.0;
    }
}

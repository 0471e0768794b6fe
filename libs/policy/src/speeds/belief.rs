//! What is believed of one slowness, given noisy run times.
//!
//! This is a Bayes filter on a grid of levels. A slowness stays as it is until it jumps, which it may do
//! at any moment.

use std::array;
use std::time::Duration;

use dunlin_protocol::Time;

/// The levels run from 2.7 times faster than usual to 16 times slower.
const LEVELS: usize = 16;
const USUAL: usize = 4;
const STEP: f32 = 0.25;
/// The chance, before any evidence, that a slowness is not zero. A level below zero has a tenth of the
/// chance of one above.
const ODD_CHANCE: f32 = 0.12;
/// However far a run is from a level, it is taken to be this likely there, against 1 for a perfect match.
const OUTLIER: f32 = 0.002;
/// A smaller slowness is taken for none.
const NOTED_FROM: f32 = 0.18;
/// A slowness is sure once the chance that there is none is below this.
const DOUBT_MAX: f32 = 0.02;

/// How readily a slowness is expected to jump.
#[derive(Clone, Copy)]
pub(super) struct Volatility {
    /// The chance of a jump at each run.
    pub per_run: f32,
    /// What has held for a long time is likely to hold on. This is the most time that counts for that.
    pub settled_after: Duration,
}

#[derive(Clone, Debug)]
pub(super) struct Belief {
    chances: [f32; LEVELS],
    slowness: f32,
    is_sure: bool,
    /// Since when the slowness has been sure, or has not.
    since: Time,
    last_run: Time,
}

impl Belief {
    /// `suspicion` is how many times likelier than usual a slowness is at first.
    pub fn new(suspicion: f32, now: Time) -> Self {
        Self {
            chances: prior(suspicion * ODD_CHANCE),
            slowness: 0.0,
            is_sure: false,
            since: now,
            last_run: now,
        }
    }

    /// The mean, to the nearest level, so that nodes which differ only by noise mostly tie.
    pub fn slowness(&self) -> f32 {
        self.slowness
    }

    /// The slowness, if it was sure before this time. Runs that started later can then test it.
    pub fn sure_at(&self, time: Time) -> f32 {
        if self.is_sure && self.since <= time { self.slowness } else { 0.0 }
    }

    pub fn silence(&self, now: Time) -> Duration {
        now - self.last_run
    }

    /// The chance that there is by now no slowness.
    pub fn doubt(&self, volatility: Volatility, now: Time) -> f32 {
        let doubt: f32 = self.chances[..=USUAL].iter().sum();
        doubt + (1.0 - doubt) * self.jump_chance(volatility, now)
    }

    /// Allows for a jump since the last run.
    pub fn age(&mut self, volatility: Volatility, now: Time) {
        let jump = self.jump_chance(volatility, now);
        for (chance, prior) in self.chances.iter_mut().zip(prior(ODD_CHANCE)) {
            *chance += jump * (prior - *chance);
        }
        self.last_run = now;
    }

    /// Takes in a run whose slowness, `seen`, is the sum of these two and of noise with this `spread`.
    pub fn observe(beliefs: [&mut Self; 2], seen: f32, spread: f32) {
        let of_sums: [f32; 2 * LEVELS] = array::from_fn(|sum| {
            let error = (seen - level(sum) + STEP * USUAL as f32) / spread;
            OUTLIER + (-0.5 * error * error).exp()
        });
        let others = [beliefs[1].chances, beliefs[0].chances];
        for (belief, other) in beliefs.into_iter().zip(others) {
            belief.weigh(|own| other.iter().zip(&of_sums[own..]).map(|(a, b)| a * b).sum());
        }
    }

    fn weigh(&mut self, likelihood: impl Fn(usize) -> f32) {
        let weights: [f32; LEVELS] =
            array::from_fn(|index| self.chances[index] * likelihood(index));
        let total: f32 = weights.iter().sum();
        self.chances = weights.map(|weight| weight / total);

        let mean: f32 =
            self.chances.iter().enumerate().map(|(index, chance)| chance * level(index)).sum();
        self.slowness = if mean.abs() < NOTED_FROM { 0.0 } else { STEP * (mean / STEP).round() };
        let doubt_allowed = if self.is_sure { 0.5 } else { DOUBT_MAX };
        if self.is_sure != (self.chances[USUAL] < doubt_allowed) {
            (self.is_sure, self.since) = (!self.is_sure, self.last_run);
        }
    }

    fn jump_chance(&self, Volatility { per_run, settled_after }: Volatility, now: Time) -> f32 {
        let held = (self.last_run - self.since).clamp(settled_after / 4, settled_after);
        (per_run + self.silence(now).div_duration_f32(2 * held)).min(0.5)
    }
}

fn level(index: usize) -> f32 {
    STEP * (index as f32 - USUAL as f32)
}

fn prior(odd_chance: f32) -> [f32; LEVELS] {
    let slow = odd_chance / ((LEVELS - USUAL - 1) as f32 + 0.1 * USUAL as f32);
    array::from_fn(|index| match index {
        ..USUAL => 0.1 * slow,
        USUAL => 1.0 - odd_chance,
        _ => slow,
    })
}

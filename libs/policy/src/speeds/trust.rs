//! Whether what is learnt of nodes comes true.

/// The average follows roughly this many of the latest tests.
const MEMORY: f32 = 24.0;
/// It starts as if this many tests had failed.
const DOUBTS: f32 = 4.0;

/// Tasks of one kind may differ widely, and those that run together are often alike. Equal nodes then
/// seem slow or fast by chance. So no slowness is acted on unless later runs have been bearing them out.
#[derive(Debug, Default)]
pub(super) struct Trust {
    /// What share of the predicted slowness has been seen.
    borne_out: f32,
    tests: f32,
}

impl Trust {
    pub fn is_earned(&self) -> bool {
        self.borne_out > 0.55
    }

    /// `predicted` must have been known before the run started.
    pub fn test(&mut self, predicted: f32, seen: f32) {
        self.tests = (self.tests + 1.0).min(MEMORY - DOUBTS);
        let share = (seen / predicted).clamp(-0.5, 1.25);
        self.borne_out += (share - self.borne_out) / (self.tests + DOUBTS);
    }
}

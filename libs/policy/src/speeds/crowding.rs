//! How much tasks of one class slow each other when they share a node.

/// Runs are grouped by how many tasks shared the node, in steps of this much in its logarithm.
const STEP: f32 = 0.4;
/// Each group follows roughly this many of its latest runs.
const MEMORY: f32 = 64.0;
/// Crowding is noted once its exponent is this large, and this many standard errors from zero.
const NOTED_FROM: f32 = 0.25;
const ERRORS_TO_NOTE: f32 = 5.0;
const EXPONENT_MAX: f32 = 2.0;

/// Fits a line to the logarithms of run time and of company.
///
/// Once crowding is known, tasks are kept apart and crowded runs become rare. So each group fades only
/// as runs of its own arrive, and the crowded ones are not forgotten.
#[derive(Clone, Debug, Default)]
pub(super) struct Crowding {
    groups: [Group; 8],
    exponent: f32,
}

#[derive(Clone, Copy, Debug, Default)]
struct Group {
    runs: f32,
    company: f32,
    time: f32,
}

impl Crowding {
    /// As in [`Profile::crowding`](dunlin_protocol::Profile::crowding). It is zero unless it is sure.
    pub fn exponent(&self) -> f32 {
        self.exponent
    }

    /// `company` and `time` are both logarithms.
    pub fn observe(&mut self, company: f32, time: f32) {
        let group = &mut self.groups[((company / STEP).round() as usize).min(7)];
        group.runs = (group.runs + 1.0).min(MEMORY);
        group.company += (company - group.company) / group.runs;
        group.time += (time - group.time) / group.runs;
    }

    /// `spread` is the standard deviation of the times.
    pub fn refit(&mut self, spread: f32) {
        let sum = |of: &dyn Fn(&Group) -> f32| -> f32 {
            self.groups.iter().map(|group| group.runs * of(group)).sum()
        };
        let mean = sum(&|group| group.company) / sum(&|_| 1.0).max(1.0);
        let variation = sum(&|group| (group.company - mean).powi(2));
        let slope = sum(&|group| (group.company - mean) * group.time) / variation.max(1e-3);
        let is_sure = self.exponent > 0.0 || slope * variation.sqrt() > ERRORS_TO_NOTE * spread;
        self.exponent = if is_sure && slope > NOTED_FROM { slope.min(EXPONENT_MAX) } else { 0.0 };
    }
}

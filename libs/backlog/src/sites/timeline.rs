//! When the CPUs of one site come free, as tasks are booked on them. Times are in seconds from now.

/// Beyond this many steps, a new one is merged with its neighbour.
const STEPS_MAX: usize = 64;
/// The time of the CPUs that are free now. It lets a task that has begun already be booked.
const LONG_AGO: f64 = -1e9;
const EPSILON: f64 = 1e-6;

/// The steps are in order of time.
#[derive(Clone, Debug, Default)]
pub(super) struct Timeline(Vec<Step>);

#[derive(Clone, Copy, Debug)]
struct Step {
    at: f64,
    cpus: f64,
}

/// What one task takes of a timeline.
#[derive(Clone, Copy, Debug)]
pub(super) struct Turn {
    /// At most all that the timeline has.
    pub cpus: f64,
    pub run: f64,
    /// It cannot start before this.
    pub ready: f64,
}

impl Timeline {
    /// `room` is as in an [offer](dunlin_protocol::sites::Offer::room) that is `age` seconds old.
    pub fn new(room: &[(f64, f64)], age: f64) -> Self {
        let mut timeline = Self::default();
        for &(at, cpus) in room {
            timeline.add(Step { at: if at > 0.0 { (at - age).abs() } else { LONG_AGO }, cpus });
        }
        timeline
    }

    pub fn cpus(&self) -> f64 {
        self.0.iter().map(|step| step.cpus).sum()
    }

    pub fn slots(&self, cpus: f64) -> u32 {
        (self.cpus() / cpus + EPSILON) as u32
    }

    /// When the next such task would start.
    pub fn start(&self, turn: Turn) -> f64 {
        self.slot_starts(turn).next().map_or(f64::INFINITY, |(start, _)| start)
    }

    /// How many such tasks could have ended by this time.
    pub fn finished_by(&self, time: f64, turn: Turn) -> u32 {
        let rounds = |start: f64| ((time - start) / turn.run + EPSILON).floor().max(0.0);
        self.slot_starts(turn).map(|(start, slots)| slots * rounds(start)).sum::<f64>() as u32
    }

    /// Returns when the last of the tasks should end. One that is overdue is given as long again.
    pub fn book(&mut self, mut count: u32, turn: Turn) -> f64 {
        let last_rounds = self.slots(turn.cpus).max(1).saturating_mul(2);
        if count > last_rounds.saturating_mul(2) {
            self.pour(
                f64::from(count - last_rounds) * turn.cpus * turn.run,
                turn.ready.max(-turn.run),
            );
            count = last_rounds;
        }
        let mut end = turn.ready;
        while count > 0 && !self.0.is_empty() {
            // Of the CPUs that are free in time, the latest are taken, to leave the others for sooner tasks.
            let place = self.0.partition_point(|step| step.at <= turn.ready).saturating_sub(1);
            let at_once = ((self.0[place].cpus / turn.cpus + EPSILON) as u32).clamp(1, count);
            let taken = self.take(place, f64::from(at_once) * turn.cpus);
            let at = (taken.at.max(turn.ready) + turn.run).abs();
            self.add(Step { at, ..taken });
            (end, count) = (end.max(at), count - at_once);
        }
        end
    }

    /// Each time at which further such tasks could start, with how many.
    fn slot_starts(&self, turn: Turn) -> impl Iterator<Item = (f64, f64)> {
        let slots_in = move |cpus: f64| (cpus / turn.cpus + EPSILON).floor();
        let starts = self.0.iter().scan(0.0, move |free, step| {
            let before = slots_in(*free);
            *free += step.cpus;
            Some((step.at.max(turn.ready), slots_in(*free) - before))
        });
        starts.filter(|(_, slots)| *slots > 0.0)
    }

    /// Takes CPUs from the step at `place` and those before it, and then from those after it.
    fn take(&mut self, mut place: usize, cpus: f64) -> Step {
        let mut taken = Step { at: LONG_AGO, cpus: 0.0 };
        while taken.cpus < cpus - EPSILON
            && let Some(step) = self.0.get_mut(place)
        {
            let part = step.cpus.min(cpus - taken.cpus);
            taken = Step { at: taken.at.max(step.at), cpus: taken.cpus + part };
            step.cpus -= part;
            if step.cpus < EPSILON {
                self.0.remove(place);
                place = place.saturating_sub(1);
            }
        }
        taken
    }

    /// Books CPU-seconds as if they could be divided at will.
    fn pour(&mut self, mut work: f64, ready: f64) {
        let mut level = Step { at: ready, cpus: 0.0 };
        let mut covered = 0;
        for step in &self.0 {
            let rise = (step.at - level.at).max(0.0);
            if rise * level.cpus > work {
                break;
            }
            work -= rise * level.cpus;
            level = Step { at: level.at + rise, cpus: level.cpus + step.cpus };
            covered += 1;
        }
        level.at += work / level.cpus;
        self.0.splice(..covered, [level]);
    }

    fn add(&mut self, new: Step) {
        if new.cpus < EPSILON {
            return;
        }
        let place = self.0.partition_point(|step| step.at < new.at);
        let is_full = self.0.len() >= STEPS_MAX;
        let neighbours = place.saturating_sub(1)..self.0.len().min(place + 1);
        let gap = |step: &Step| (step.at - new.at).abs();
        match self.0[neighbours].iter_mut().min_by(|a, b| gap(a).total_cmp(&gap(b))) {
            Some(near) if gap(near) < EPSILON || (is_full && near.at > LONG_AGO) => {
                near.at += (new.at - near.at) * new.cpus / (near.cpus + new.cpus);
                near.cpus += new.cpus;
            }
            _ => self.0.insert(place, new),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TURN: Turn = Turn { cpus: 2.0, run: 10.0, ready: 1.0 };

    #[test]
    fn tasks_take_the_cpus_in_waves_as_those_come_free() {
        let mut timeline = Timeline::new(&[(0.0, 5.0), (7.0, 1.0)], 1.0);
        assert_eq!(
            [10.9, 11.0, 16.0, 21.0].map(|time| timeline.finished_by(time, TURN)),
            [0, 2, 3, 5]
        );
        assert_eq!(timeline.book(4, TURN), 21.0);
        assert_eq!(timeline.start(TURN), 11.0);
    }

    #[test]
    fn a_long_queue_is_booked_to_within_one_run() {
        let mut timeline = Timeline::new(&[(0.0, 8.0), (500.0, 8.0)], 0.0);
        let end = timeline.book(1_000_000, TURN);
        assert!((end - (1e6 * 10.0 + 4.0 * 501.0) / 8.0).abs() <= TURN.run, "{end}");
        assert_eq!(timeline.cpus(), 16.0);
    }

    #[test]
    fn a_task_that_is_overdue_is_given_as_long_again() {
        let mut timeline = Timeline::new(&[(0.0, 2.0)], 0.0);
        assert_eq!(timeline.book(1, Turn { ready: -13.0, ..TURN }), 3.0);
    }
}

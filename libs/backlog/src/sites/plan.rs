//! Choosing among bids: how many of some like tasks each site is to run. Times are in seconds from now.

use super::timeline::{Timeline, Turn};

const BISECTIONS: u32 = 48;

/// What one site, or home, would do with some like tasks.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bid {
    /// Its place in the market.
    pub venue: usize,
    pub turn: Turn,
    /// How long it is from a task's expected end until what it made is where that is wanted. It includes one
    /// standard deviation of the run, since a job waits for its slowest task.
    pub back: f64,
    /// Seconds that are added to its finish when bids are compared, to leave a crowded site to other tasks.
    pub toll: f64,
    /// How long a task itself should run, and the standard deviation of that.
    pub run: f64,
    pub deviation: f64,
    /// The price of a second of one task's run.
    pub rate: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Goal {
    pub due: Option<f64>,
    pub budget: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Plan {
    /// How many tasks go to each bid, in the order of the bids.
    pub counts: Vec<u32>,
    pub finish: f64,
    pub cost: f64,
}

/// The bids for some like tasks, of which there is at least one.
pub(super) struct Auction<'a> {
    bids: Vec<(Bid, &'a Timeline)>,
    /// The positions of the bids, cheapest first.
    by_cost: Vec<usize>,
    count: u32,
}

impl Bid {
    pub fn cost(&self) -> f64 {
        self.rate * self.run
    }

    /// When the next task would be over, with the toll.
    pub fn finish(&self, timeline: &Timeline) -> f64 {
        timeline.start(self.turn) + self.turn.run + self.back + self.toll
    }
}

impl<'a> Auction<'a> {
    pub fn new(bids: Vec<(Bid, &'a Timeline)>, count: u32) -> Self {
        let mut by_cost = Vec::from_iter(0..bids.len());
        let rank = |position: &usize| {
            (bids[*position].0.cost(), bids[*position].0.finish(bids[*position].1))
        };
        by_cost.sort_by(|a, b| rank(a).partial_cmp(&rank(b)).expect("bids are numbers"));
        Self { bids, by_cost, count }
    }

    /// The cheapest plan that meets the deadline, or else the fastest within the budget.
    pub fn plan(&self, Goal { due, budget }: Goal) -> Plan {
        let Some(due) = due else { return self.fastest(budget) };
        let free = self.fastest(0.0);
        if free.cost == 0.0 && free.finish <= due {
            return free;
        }
        self.cheapest_by(due)
            .filter(|plan| plan.cost <= budget)
            .unwrap_or_else(|| self.fastest(budget))
    }

    /// For like tasks, it is best to fill the cheapest site first. Returns `None` if they cannot all end in time.
    pub fn cheapest_by(&self, finish: f64) -> Option<Plan> {
        let mut plan = Plan { counts: vec![0; self.bids.len()], finish, cost: 0.0 };
        let mut left = self.count;
        for &position in &self.by_cost {
            let (bid, timeline) = &self.bids[position];
            let count = timeline.finished_by(finish - bid.back - bid.toll, bid.turn).min(left);
            plan.counts[position] = count;
            plan.cost += f64::from(count) * bid.cost();
            left -= count;
        }
        (left == 0).then_some(plan)
    }

    /// If no plan is within the budget, this is the fastest of those that cost least.
    pub fn fastest(&self, budget: f64) -> Plan {
        let (cheapest, timeline) = &self.bids[self.by_cost[0]];
        let budget = budget.max(f64::from(self.count) * cheapest.cost() * (1.0 + 1e-9));
        let within_budget = |finish| self.cheapest_by(finish).filter(|plan| plan.cost <= budget);
        if self.count == 1 {
            let plans =
                self.bids.iter().filter_map(|(bid, timeline)| within_budget(bid.finish(timeline)));
            if let Some(plan) = plans.min_by(|a, b| a.finish.total_cmp(&b.finish)) {
                return plan;
            }
        }
        let mut early = 0.0;
        let finish = cheapest.finish(timeline) + f64::from(self.count) * cheapest.turn.run;
        let mut counts = vec![0; self.bids.len()];
        counts[self.by_cost[0]] = self.count;
        let mut best = Plan { counts, finish, cost: f64::from(self.count) * cheapest.cost() };
        for _ in 0..BISECTIONS {
            let middle = (early + best.finish) / 2.0;
            match within_budget(middle) {
                Some(plan) => best = plan,
                None => early = middle,
            }
            if best.finish - early < 1e-2 * cheapest.turn.run {
                break;
            }
        }
        best
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Home is free, and has 2 slots. The sites have 4 each: one is cheap and slow, the other dear and fast.
    fn plan(count: u32, due: Option<f64>, budget: f64) -> Plan {
        let sites = [(2.0, 10.0, 0.0), (4.0, 20.0, 0.05), (4.0, 5.0, 1.0)];
        let timelines = sites.map(|(cpus, ..)| Timeline::new(&[(0.0, cpus)], 0.0));
        let bids =
            sites.iter().zip(&timelines).enumerate().map(|(venue, (&(_, run, rate), timeline))| {
                let turn = Turn { cpus: 1.0, run, ready: 0.0 };
                (Bid { venue, turn, back: 0.0, toll: 0.0, run, deviation: 0.0, rate }, timeline)
            });
        Auction::new(bids.collect(), count).plan(Goal { due, budget })
    }

    #[test]
    fn with_no_limits_every_site_ends_at_about_the_same_time() {
        assert_eq!(plan(48, None, f64::INFINITY).counts, [8, 8, 32]);
        assert_eq!(plan(1, None, f64::INFINITY).counts, [0, 0, 1]);
    }

    #[test]
    fn a_deadline_buys_only_what_home_cannot_do_and_the_cheapest_first() {
        assert_eq!(plan(48, Some(240.0), 100.0).counts, [48, 0, 0]);
        assert_eq!(plan(48, Some(120.0), 100.0).counts, [24, 24, 0]);
        assert_eq!(plan(48, Some(100.0), 100.0).counts, [20, 20, 8]);
    }

    #[test]
    fn a_budget_is_kept_even_if_the_deadline_is_missed() {
        let plan = plan(48, Some(100.0), 30.0);
        assert_eq!((&plan.counts[..], plan.finish.round()), (&[24, 24, 0][..], 120.0));
    }
}

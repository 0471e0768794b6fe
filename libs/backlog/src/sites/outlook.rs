//! What the broker's latest plan says of a job.

use std::time::Duration;

use dunlin_protocol::Time;
use dunlin_protocol::api::Prospect;
use dunlin_protocol::units::Amount;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Outlook {
    pub finish: Time,
    /// All that it should have cost by then.
    pub cost: f64,
    /// The least that it would cost to meet its deadline, if any plan does.
    pub cost_in_time: Option<f64>,
    /// Nothing is known of how long its tasks take.
    pub is_guessed: bool,
}

impl Outlook {
    /// Joins the outlooks of two sets of tasks, of which this was planned first.
    pub(super) fn and(self, later: Self) -> Self {
        Self {
            finish: self.finish.max(later.finish),
            cost: self.cost.max(later.cost),
            cost_in_time: self.cost_in_time.zip(later.cost_in_time).map(|(a, b)| a.max(b)),
            is_guessed: self.is_guessed || later.is_guessed,
        }
    }

    /// Says so if even the cheapest plan is beyond the budget.
    pub fn shortfall(self, budget: f64) -> Option<String> {
        (!self.is_guessed && self.cost > budget).then(|| {
            format!(
                "it should cost about {}, so it will be stopped when its budget of {} is spent",
                Amount(self.cost),
                Amount(budget)
            )
        })
    }

    pub fn prospect(self, due: Time, budget: Option<f64>, now: Time) -> (Prospect, Option<String>) {
        let time = Duration::from_millis((self.finish - now).as_millis() as u64);
        let reason = match (self.cost_in_time, budget) {
            _ if self.is_guessed => {
                return (
                    Prospect::Unknown,
                    Some("no task of its kind has ended yet, and it has no estimate".into()),
                );
            }
            (Some(cost), Some(budget)) if cost > budget => format!(
                "meeting it would cost about {}, and the budget is {}; as it is, the job would take {time:.1?}",
                Amount(cost),
                Amount(budget)
            ),
            _ if self.finish <= due => return (Prospect::Reachable, None),
            (_, Some(budget)) => format!(
                "with every site that a budget of {} can pay for, it would take {time:.1?}",
                Amount(budget)
            ),
            _ => format!("even with every site that may run it, it would take {time:.1?}"),
        };
        (Prospect::OutOfReach, Some(reason))
    }
}

//! What a batch system adds to a plan: nodes whose time runs out, and tasks that span several nodes.

use std::time::Duration;

use dunlin_policy::{Random, Seed};
use dunlin_protocol::api::Submit;
use dunlin_protocol::units::Span;
use rand::RngExt;

use super::draw::{pick, time_in_fault_period, up_to_seconds};
use super::{JobPlan, Operation, Plan, Scheduled, TaskBehaviour};
use crate::faults::ids::OperationId;

impl Plan {
    /// Adds gangs to half of all plans, and time limits to half of those that have faults.
    pub fn with_allocations(mut self, seed: Seed) -> Self {
        let random = &mut seed.stream("allocations");
        if random.random_bool(0.5) && !self.is_fault_free {
            for host in &mut self.hosts {
                let limit = Duration::from_secs(6) + up_to_seconds(random, 20.0);
                host.time_limit = random.random_bool(0.6).then_some(limit);
            }
        }
        let gangs = if self.hosts.len() > 1 { pick(random, [0, 0, 2, 5]) } else { 0 };
        for _ in 0..gangs {
            let (at, submission) =
                (time_in_fault_period(random), OperationId(self.operations.len()));
            let job = draw_gangs(submission, self.hosts.len().min(4) as u32, random);
            self.operations.push(Scheduled { at, item: Operation::Submit(job.into()) });
            if random.random_bool(0.25) {
                let item = Operation::Cancel { submission, task: None };
                self.operations.push(Scheduled { at: at + up_to_seconds(random, 2.0), item });
            }
        }
        self
    }
}

fn draw_gangs(id: OperationId, nodes_max: u32, random: &mut Random) -> JobPlan {
    let (task_count, run_millis) = (pick(random, [1, 1, 4]), pick(random, [1, 300, 1500, 9000]));
    let at_most_once = random.random_bool(0.2);
    let submit = Submit {
        command: vec![id.key()],
        key: Some(id.key()),
        array: Some(format!("1-{task_count}")),
        nodes: Some(random.random_range(2..=nodes_max)),
        cpus: Some(pick(random, [1.0, 2.0]).into()),
        kind: Some(format!("gang-{run_millis}")),
        retries: if at_most_once { 0 } else { pick(random, [0, 0, 2]) },
        at_most_once,
        grace: random.random_bool(0.3).then_some(Span(Duration::from_secs(3))),
        ..Submit::default()
    };
    let behaviour = TaskBehaviour {
        run_time: Duration::from_millis(run_millis),
        failure_rate: pick(random, [0.0, 0.0, 0.3]),
        unstartable_rate: 0.0,
        output_bytes: 200,
        product_bytes: 200,
        is_repeatable: true,
        children: None,
        kills_its_node: false,
    };
    JobPlan { submit, task_count, depends_on: None, behaviour, object: None, needs_blob: false }
}

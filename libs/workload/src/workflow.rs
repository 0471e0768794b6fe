//! What a workflow adds to a workload: which tasks wait for which, and the files that they pass.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::arrival::{Arrival, Served};

/// It has a step for each task of its workload, and each step comes after its parents.
#[derive(Clone, Debug, PartialEq)]
pub struct Workflow(pub(crate) Vec<Step>);

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    /// The indices of the tasks that it waits for, and whose outputs it is given.
    pub parents: Vec<usize>,
    /// The files that it reads and that no task makes.
    pub inputs: Vec<InputFile>,
    /// The size of all the files that it writes, which travel as one archive.
    pub output_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct InputFile {
    /// Tasks that read the same file have the same number for it.
    pub number: usize,
    pub bytes: u64,
}

/// The bytes of objects that reached nodes from elsewhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BytesMoved {
    pub between_nodes: u64,
    pub from_store: u64,
}

/// The figures that are reported only for a workflow.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct WorkflowTotals {
    /// The time from the submission to the end of the last task.
    pub makespan_s: f64,
    pub bytes_moved: u64,
    /// The part of those that came from the durable store.
    pub bytes_from_store: u64,
}

impl Workflow {
    pub fn steps(&self) -> &[Step] {
        &self.0
    }

    /// How long the workflow would take if no task waited for anything but its parents.
    pub(crate) fn critical_path(&self, tasks: &[Arrival]) -> Duration {
        let mut ends: Vec<Duration> = Vec::with_capacity(tasks.len());
        for (step, task) in self.0.iter().zip(tasks) {
            let start = step.parents.iter().map(|parent| ends[*parent]).max().unwrap_or_default();
            ends.push(start + task.duration);
        }
        ends.into_iter().max().unwrap_or_default()
    }

    pub(crate) fn since_ready(&self, served: &[Option<Served>]) -> Vec<Option<Served>> {
        let since_ready = |(step, own): (&Step, &Option<Served>)| {
            let ready = step.parents.iter().filter_map(|it| Some(served[*it]?.taken())).max();
            own.map(|own| Served {
                wait: own.wait.saturating_sub(ready.unwrap_or_default()),
                ..own
            })
        };
        self.0.iter().zip(served).map(since_ready).collect()
    }
}

impl WorkflowTotals {
    pub(crate) fn new(served: &[Option<Served>], moved: BytesMoved) -> Self {
        let ends = served.iter().flatten().map(|served| served.taken());
        Self {
            makespan_s: ends.max().unwrap_or_default().as_millis() as f64 / 1000.0,
            bytes_moved: moved.between_nodes + moved.from_store,
            bytes_from_store: moved.from_store,
        }
    }
}

impl fmt::Display for WorkflowTotals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mib = |bytes| bytes as f64 / f64::from(1 << 20);
        write!(
            f,
            "makespan {:.3} s; {:.1} MiB moved, of which {:.1} MiB came from the durable store",
            self.makespan_s,
            mib(self.bytes_moved),
            mib(self.bytes_from_store)
        )
    }
}

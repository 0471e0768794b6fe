//! The judge's record of what each task has made, by which it checks the inputs of others.

use std::collections::BTreeMap;

use dunlin_protocol::api::{Attachment, Submit};
use dunlin_protocol::{Artifact, Exit, TaskId, Value};

use super::outcomes::Outcomes;
use crate::faults::plan::graph_parents;

/// Each list has what every successful run of the task made, since a task may run more than once.
#[derive(Default)]
pub(super) struct Products {
    values: BTreeMap<TaskId, Vec<Value>>,
    files: BTreeMap<TaskId, Vec<Value>>,
}

impl Products {
    pub fn on_exit(&mut self, task: TaskId, exit: &Exit) {
        if let Some(value) = exit.product() {
            self.values.entry(task).or_default().push(value);
        }
        if let Artifact::Files(files) = &exit.artifact
            && exit.ending.is_success()
        {
            self.files.entry(task).or_default().extend(files.whole());
        }
    }

    pub fn has_made(&self, task: TaskId, value: &Value) -> bool {
        self.values.get(&task).is_some_and(|values| values.contains(value))
    }

    /// Checks that a task is given exactly what its submission names, in order.
    pub fn check_inputs(&self, task: TaskId, inputs: &[Value], outcomes: &Outcomes) {
        let expected = self.expected(task, outcomes.submission(task.job), outcomes);
        let is_right = inputs.len() == expected.len()
            && inputs.iter().zip(&expected).all(|(input, choices)| choices.contains(input));
        assert!(is_right, "{task} was given {inputs:?} in place of {expected:?}");
    }

    /// For each of a task's inputs, the values that would be right.
    fn expected(&self, task: TaskId, submit: &Submit, outcomes: &Outcomes) -> Vec<Vec<Value>> {
        let made = |made: &BTreeMap<_, Vec<_>>, by| made.get(&by).cloned().unwrap_or_default();
        if let Some(payloads) = &submit.payloads {
            let parts = payloads[task.ordinal as usize].parts().iter().map(|part| match part {
                Value::Result(producer) => made(&self.values, producer.seen_from(task.job)),
                given => vec![given.clone()],
            });
            return parts.collect();
        }
        let sent = submit.send.values().map(|file| match file {
            Attachment::Stored(blob) => vec![Value::Stored(*blob)],
            Attachment::Object { object } => vec![Value::Object(*object)],
            Attachment::Inline(data) => vec![Value::Inline(data.0.clone())],
            Attachment::Local(_) => unreachable!("a simulated client has no files of its own"),
        });
        let has_outputs = |parent: &u32| {
            submit.tasks.get(*parent as usize).is_some_and(|parent| !parent.outputs.is_empty())
        };
        let parents = graph_parents(task.ordinal).filter(has_outputs);
        let outputs = parents.map(|ordinal| made(&self.values, TaskId { ordinal, ..task }));
        let sources = submit.inputs_from.iter().flat_map(|job| outcomes.tasks_of(job.0));
        sent.chain(outputs).chain(sources.map(|source| made(&self.files, source))).collect()
    }
}

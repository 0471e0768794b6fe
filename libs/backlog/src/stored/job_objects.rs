//! The objects that one job names.

use std::collections::{BTreeMap, BTreeSet};

use dunlin_protocol::{Artifact, Exit, JobSpec, ObjectId, Value};
use serde::{Deserialize, Serialize};

/// What one listed object takes in memory.
const OBJECT_BYTES: usize = 64;

/// Only a job that has to do with objects has one of these.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct JobObjects {
    /// Its sent files, function and arguments, for as long as it or a retry of it could need them.
    pub inputs: Vec<ObjectId>,
    /// By ordinal, each long value that a call returned, or long outputs that a graph's task left.
    pub products: BTreeMap<u32, ObjectId>,
    /// Its other long artifacts, which are all in the durable store.
    pub artifacts: Vec<ObjectId>,
    /// The tasks of a graph that have had to run again because their outputs were lost.
    pub remade: BTreeSet<u32>,
}

impl JobObjects {
    pub fn of(spec: &JobSpec) -> Option<Box<Self>> {
        let inputs = Vec::from_iter(BTreeSet::from_iter(spec.objects()));
        let is_needed = !(inputs.is_empty() && spec.inputs_from().is_empty());
        is_needed.then(|| Box::new(Self { inputs, ..Self::default() }))
    }

    pub fn add(&mut self, ordinal: u32, exit: &Exit) {
        if let Some(Value::Object(product)) = exit.product() {
            self.products.insert(ordinal, product);
        }
        if !matches!(exit.artifact, Artifact::Value(_)) {
            self.artifacts.extend(exit.artifact.object());
        }
    }

    pub fn memory_bytes(&self) -> usize {
        let count = self.inputs.len() + self.products.len() + self.artifacts.len();
        OBJECT_BYTES * (count + self.remade.len())
    }
}

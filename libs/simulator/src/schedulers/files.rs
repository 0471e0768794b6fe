//! The files of a simulated workflow: which node has each, and how long they take to cross the links.
//!
//! Every node has a link in each direction, and the durable store has one out. A link carries one
//! object after another. An object has arrived once it has crossed both its sender's link and its
//! receiver's, and has itself reached the sender.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use dunlin_backlog::StoredPieces;
use dunlin_protocol::{Body, JobSpec, ObjectId, RunId, SentFile, Time, Value, limits};
use dunlin_workload::{BytesMoved, InputFile, Step};

use crate::cluster::Cluster;

/// Tasks are named by their index in the workload, and nodes by theirs in the cluster.
pub(super) struct Files<'a> {
    /// It is empty for a workload that is not a workflow.
    steps: &'a [Step],
    bytes_per_second: f64,
    hosts: Vec<Host>,
    store_link: Link,
    moved: BytesMoved,
}

#[derive(Default)]
struct Host {
    held: BTreeSet<ObjectId>,
    /// The objects that are being fetched, each with when it will have come, once that is known.
    arriving: BTreeMap<ObjectId, Option<Time>>,
    /// The runs that wait for objects, each with those that it lacks.
    staging: Vec<(StagedRun, BTreeSet<ObjectId>)>,
    uplink: Link,
    downlink: Link,
}

#[derive(Clone, Copy)]
pub(super) struct StagedRun {
    pub id: RunId,
    pub task: usize,
    pub launched_at: Time,
}

#[derive(Default)]
struct Link {
    busy_until: Time,
}

impl<'a> Files<'a> {
    pub fn new(steps: &'a [Step], cluster: &Cluster) -> Self {
        Self {
            steps,
            bytes_per_second: cluster.bandwidth as f64,
            hosts: cluster.nodes.iter().map(|_| Host::default()).collect(),
            store_link: Link::default(),
            moved: BytesMoved::default(),
        }
    }

    pub fn moved(&self) -> BytesMoved {
        self.moved
    }

    /// The workflow's own inputs, which are in the durable store before it is submitted.
    pub fn stored_pieces(&self) -> StoredPieces {
        let inputs = self.steps.iter().flat_map(|step| &step.inputs);
        let objects: BTreeSet<_> = inputs.map(input_object).collect();
        let pieces_of = |object: ObjectId| (0..object.pieces()).map(move |piece| (object, piece));
        objects.into_iter().flat_map(pieces_of).collect()
    }

    /// Sends each task of the workflow's graph those of the inputs that it reads.
    pub fn send_inputs(&self, spec: &mut JobSpec) {
        for (vertex, step) in spec.graph.iter_mut().zip(self.steps) {
            if let Body::Command(command) = &mut Arc::make_mut(&mut vertex.template).body {
                command.send.extend(step.inputs.iter().map(|file| SentFile {
                    path: file.number.to_string(),
                    mode: SentFile::DEFAULT_MODE,
                    contents: Some(Value::Object(input_object(file))),
                    modified: None,
                }));
            }
        }
    }

    /// Returns the archive of a task's outputs, which stays on its node unless it fits in a result.
    pub fn make_outputs(&mut self, node: usize, task: usize) -> Option<Value> {
        let outputs = self.outputs(task)?;
        self.hosts[node].held.extend(outputs.objects());
        Some(outputs)
    }

    /// Returns the objects that a run lacks. If there are any, it waits for them to arrive.
    pub fn stage(&mut self, node: usize, run: StagedRun) -> BTreeSet<ObjectId> {
        let Some(step) = self.steps.get(run.task) else { return BTreeSet::new() };
        let mut missing: BTreeSet<_> = step.inputs.iter().map(input_object).collect();
        for outputs in step.parents.iter().filter_map(|parent| self.outputs(*parent)) {
            missing.extend(outputs.objects());
        }
        let host = &mut self.hosts[node];
        missing.retain(|object| !host.held.contains(object));
        if !missing.is_empty() {
            host.staging.push((run, missing.clone()));
        }
        missing
    }

    /// Returns whether the node must ask where the object is, as it neither has it nor is fetching it.
    pub fn begin_fetch(&mut self, node: usize, object: ObjectId) -> bool {
        let Host { held, arriving, .. } = &mut self.hosts[node];
        let is_new = !held.contains(&object) && !arriving.contains_key(&object);
        if is_new {
            arriving.insert(object, None);
        }
        is_new
    }

    /// Starts a transfer from another node, or else from the durable store, and returns when it will
    /// be over. Returns `None` if that node has nothing to send.
    pub fn transfer(
        &mut self,
        object: ObjectId,
        from: Option<usize>,
        to: usize,
        now: Time,
    ) -> Option<Time> {
        let time = Duration::from_secs_f64(object.length() as f64 / self.bytes_per_second);
        let sent_at = if let Some(from) = from {
            let Host { held, arriving, uplink, .. } = &mut self.hosts[from];
            let whole_at = if held.contains(&object) { now } else { (*arriving.get(&object)?)? };
            self.moved.between_nodes += object.length();
            uplink.carry(time, now).max(whole_at)
        } else {
            self.moved.from_store += object.length();
            self.store_link.carry(time, now)
        };
        let arrives_at = self.hosts[to].downlink.carry(time, now).max(sent_at);
        self.hosts[to].arriving.insert(object, Some(arrives_at));
        Some(arrives_at)
    }

    /// Returns the runs that now have all their objects.
    pub fn on_arrived(&mut self, node: usize, object: ObjectId) -> Vec<StagedRun> {
        let host = &mut self.hosts[node];
        host.arriving.remove(&object);
        host.held.insert(object);
        let is_ready =
            |(_, missing): &mut (_, BTreeSet<_>)| missing.remove(&object) && missing.is_empty();
        host.staging.extract_if(.., is_ready).map(|(run, _)| run).collect()
    }

    pub fn drop_object(&mut self, node: usize, object: ObjectId) {
        self.hosts[node].held.remove(&object);
    }

    fn outputs(&self, task: usize) -> Option<Value> {
        Some(match self.steps.get(task)?.output_bytes {
            0 => return None,
            short if short <= limits::OUTPUT_INLINE_BYTES as u64 => {
                Value::Inline(vec![0; short as usize].into())
            }
            long => Value::Object(ObjectId::imagined(2 * task as u128, long)),
        })
    }
}

impl Link {
    /// Queues something that takes this long to cross, and returns when it will have.
    fn carry(&mut self, time: Duration, now: Time) -> Time {
        self.busy_until = self.busy_until.max(now) + time;
        self.busy_until
    }
}

/// The hashes of inputs are odd, and those of outputs are even.
fn input_object(file: &InputFile) -> ObjectId {
    ObjectId::imagined(2 * file.number as u128 + 1, file.bytes)
}

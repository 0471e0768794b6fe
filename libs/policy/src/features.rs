//! The model's contract: how a [`Situation`] becomes a row of numbers.
//!
//! `schemas/model.json` is generated from the tables here. Any change to them needs a new
//! [`CONTRACT`] number, since a model that was trained on the old rows would misread the new ones.
//! Each table begins with the columns that it had in contract 1.

use std::iter;
use std::time::Duration;

use crate::{Action, NEIGHBOURS, Room, Situation, rules};

pub const CONTRACT: u32 = 2;
/// The key under which a model's ONNX metadata states its contract.
pub const CONTRACT_KEY: &str = "dunlin.contract";
/// The names of the model's input and output tensors.
pub const INPUT: &str = "features";
pub const OUTPUT: &str = "probabilities";

/// The length of a row. It holds the task's features, then the deciding node's, and then each
/// neighbour's. It is padded with zeros if there are fewer than [`NEIGHBOURS`] neighbours.
pub const FEATURES: usize = TASK.len() + (1 + NEIGHBOURS) * NODE_FEATURES;
/// Each node has the features of its [`ROOM`], and then those of its [`ROLE`].
pub const NODE_FEATURES: usize = ROOM.len() + ROLE.len();

/// One column of the row.
#[derive(Debug)]
pub struct Feature<F> {
    pub name: &'static str,
    pub meaning: &'static str,
    value: F,
}

type TaskFeature = Feature<fn(&Situation) -> f32>;
type RoomFeature = Feature<fn(&Situation, &Room) -> f32>;
type RoleFeature = Feature<fn(Role) -> f32>;

/// The part that one node has in a decision.
#[derive(Clone, Copy, Debug)]
pub struct Role {
    /// It is `None` for the deciding node.
    neighbour: Option<usize>,
    by_rule: Action,
    firmness: f32,
}

pub const TASK: [TaskFeature; 16] = [
    Feature {
        name: "age",
        meaning: "ln(1 + milliseconds since it was dealt) / 4",
        value: |task| log_time(task.age),
    },
    Feature {
        name: "moves",
        meaning: "times it changed owner / 8, at most 2",
        value: |task| (f32::from(task.moves) / 8.0).min(2.0),
    },
    Feature {
        name: "size",
        meaning: "the share of the deciding node that it needs",
        value: |task| share(1.0, &task.local),
    },
    Feature {
        name: "expected_run",
        meaning: "ln(1 + predicted milliseconds) / 4, or 0 if unknown",
        value: |task| task.expected_run.map_or(0.0, log_time),
    },
    Feature {
        name: "alike",
        meaning: "ln(tasks like it that the decision is about) / 4",
        value: |task| (task.alike as f32).ln() / 4.0,
    },
    Feature {
        name: "largest",
        meaning: "the share of the deciding node that the largest recent request needs",
        value: |task| share(task.largest, &task.local),
    },
    Feature {
        name: "is_largest",
        meaning: "1 if no recent request was larger",
        value: |task| (task.largest <= 1.0).into(),
    },
    Feature {
        name: "load",
        meaning: "5 * (the share of the cluster that was spoken for when it was dealt - 0.8), from -1 to 2",
        value: |task| (5.0 * (task.load - 0.8)).clamp(-1.0, 2.0),
    },
    Feature {
        name: "compared",
        meaning: "ln(nodes that the controller compares in dealing) / 4",
        value: |task| f32::from(task.compared.max(1)).ln() / 4.0,
    },
    Feature {
        name: "gaps",
        meaning: "neighbours on which the largest recent request could start now / 4",
        value: |task| task.gaps() as f32 / 4.0,
    },
    Feature {
        name: "usual_run",
        meaning: "ln(1 + the usual milliseconds of its kind) / 4, or 0 if unknown",
        value: |task| task.profile.map_or(0.0, |profile| log_time(profile.usual)),
    },
    Feature {
        name: "crowding",
        meaning: "with n tasks of its class on a node, it runs n to this power times as long",
        value: |task| task.profile.map_or(0.0, |profile| profile.crowding),
    },
    Feature { name: "is_computing", meaning: "1 if that is its class", value: is_of_class::<0> },
    Feature { name: "is_waiting", meaning: "1 if that is its class", value: is_of_class::<1> },
    Feature { name: "is_disk", meaning: "1 if that is its class", value: is_of_class::<2> },
    Feature { name: "is_memory", meaning: "1 if that is its class", value: is_of_class::<3> },
];

pub const ROOM: [RoomFeature; 21] = [
    Feature { name: "present", meaning: "1", value: |_, _| 1.0 },
    Feature {
        name: "fits",
        meaning: "1 if the task could start there now",
        value: |_, room| room.fits().into(),
    },
    Feature {
        name: "copies",
        meaning: "copies of the task that could start there now / 4, at most 1",
        value: |_, room| (room.free / 4.0).clamp(0.0, 1.0),
    },
    Feature {
        name: "free",
        meaning: "the share of the node that is free",
        value: |_, room| share(room.free, room),
    },
    Feature {
        name: "spare",
        meaning: "the share that is free less the share that is queued, at least -2",
        value: |_, room| share(room.spare, room),
    },
    Feature {
        name: "fits_largest",
        meaning: "1 if the largest recent request could start there now",
        value: |task, room| (room.free >= task.largest).into(),
    },
    Feature {
        name: "fits_both",
        meaning: "1 if the task and the largest recent request could both start there now",
        value: |task, room| (room.free >= task.largest + 1.0).into(),
    },
    Feature { name: "preference", meaning: "0", value: |_, _| 0.0 },
    Feature {
        name: "age",
        meaning: "ln(1 + milliseconds since these figures were current) / 4",
        value: |_, room| log_time(room.age),
    },
    Feature {
        name: "slowness",
        meaning: "ln(how many times longer than usual tasks have lately run there)",
        value: |_, room| room.slowness,
    },
    Feature {
        name: "kind_slowness",
        meaning: "the same for tasks of this kind",
        value: |_, room| room.kind_slowness,
    },
    Feature {
        name: "pressure",
        meaning: "ln(1 + threads from outside Dunlin that want to run, for each CPU of the host)",
        value: |_, room| room.pressure.ln_1p(),
    },
    Feature {
        name: "alike",
        meaning: "ln(1 + tasks of its class there)",
        value: |task, room| task.alike_in(room).ln_1p(),
    },
    Feature {
        name: "computing",
        meaning: "ln(1 + tasks of that class there)",
        value: of_class::<0>,
    },
    Feature { name: "waiting", meaning: "ln(1 + tasks of that class there)", value: of_class::<1> },
    Feature { name: "disk", meaning: "ln(1 + tasks of that class there)", value: of_class::<2> },
    Feature { name: "memory", meaning: "ln(1 + tasks of that class there)", value: of_class::<3> },
    Feature {
        name: "fetch",
        meaning: "ln(1 + the time to fetch its missing inputs / its usual run time)",
        value: |task, room| in_usual_runs(room.fetch, task),
    },
    Feature {
        name: "is_cold",
        meaning: "1 if it is a call, and there is no worker for it there",
        value: |_, room| room.is_cold.into(),
    },
    Feature {
        name: "next_room",
        meaning: "ln(1 + the time until a task there should end / its usual run time), or 0 if it fits",
        value: |task, room| if room.fits() { 0.0 } else { in_usual_runs(room.next_end, task) },
    },
    Feature {
        name: "finish",
        meaning: "ln(how many times its usual run time `rule` expects it to take to finish there)",
        value: |task, room| task.finish_factor(room).ln().min(4.0),
    },
];

pub const ROLE: [RoleFeature; 3] = [
    Feature {
        name: "is_here",
        meaning: "1 for the deciding node",
        value: |role| role.neighbour.is_none().into(),
    },
    Feature {
        name: "rule_sends",
        meaning: "how firm `rule` is, from 1 up, if it would let the task wait there or hop it there",
        value: |role| role.if_rule_takes(role.neighbour.map_or(Action::Wait, Action::Hop)),
    },
    Feature {
        name: "rule_probes",
        meaning: "the same, if `rule` would forward the task there",
        value: |role| role.neighbour.map_or(0.0, |it| role.if_rule_takes(Action::Forward(it))),
    },
];

impl Role {
    fn if_rule_takes(self, action: Action) -> f32 {
        if self.by_rule == action { self.firmness } else { 0.0 }
    }
}

/// The columns of a row that make up a row of an earlier or the present contract, in its order.
pub fn columns_of(contract: u32) -> Option<Vec<usize>> {
    let (of_task, of_node) = match contract {
        1 => (10, 9),
        CONTRACT => (TASK.len(), NODE_FEATURES),
        _ => return None,
    };
    let starts = (0..=NEIGHBOURS).map(|node| TASK.len() + node * NODE_FEATURES);
    Some((0..of_task).chain(starts.flat_map(|start| start..start + of_node)).collect())
}

/// Appends the [`FEATURES`] numbers for `situation` to `rows`. `by_rule` is what `rule` would do.
pub(crate) fn append_row(situation: &Situation, by_rule: Action, rows: &mut Vec<f32>) {
    let end = rows.len() + FEATURES;
    let firmness = rules::firmness(situation);
    rows.extend(TASK.iter().map(|feature| (feature.value)(situation)));
    for (place, room) in iter::once(&situation.local).chain(&situation.neighbours).enumerate() {
        let role = Role { neighbour: place.checked_sub(1), by_rule, firmness };
        rows.extend(ROOM.iter().map(|feature| (feature.value)(situation, room)));
        rows.extend(ROLE.iter().map(|feature| (feature.value)(role)));
    }
    rows.resize(end, 0.0);
}

fn is_of_class<const CLASS: usize>(task: &Situation) -> f32 {
    task.profile.is_some_and(|profile| profile.class_index() == CLASS).into()
}

fn of_class<const CLASS: usize>(_: &Situation, room: &Room) -> f32 {
    f32::from(room.classes[CLASS]).ln_1p()
}

fn in_usual_runs(seconds: f32, task: &Situation) -> f32 {
    task.profile.map_or(0.0, |it| (seconds / it.usual.as_secs_f32()).ln_1p().min(4.0))
}

fn log_time(span: Duration) -> f32 {
    (span.as_secs_f32() * 1000.0).ln_1p() / 4.0
}

/// The share of a node's capacity that this many copies of the task would take.
fn share(copies: f32, room: &Room) -> f32 {
    (copies / room.capacity.max(1.0)).clamp(-2.0, 2.0)
}

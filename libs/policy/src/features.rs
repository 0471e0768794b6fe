//! The model's contract: how a [`Situation`] becomes a row of numbers.
//!
//! `schemas/model.json` is generated from the tables here. Any change to them needs a new
//! [`CONTRACT`] number, since a model that was trained on the old rows would misread the new ones.

use std::iter;
use std::time::Duration;

use crate::{NEIGHBOURS, Room, Situation};

pub const CONTRACT: u32 = 1;
/// The key under which a model's ONNX metadata states its contract.
pub const CONTRACT_KEY: &str = "dunlin.contract";
/// The names of the model's input and output tensors.
pub const INPUT: &str = "features";
pub const OUTPUT: &str = "probabilities";

/// The length of a row. It holds the task's features, then the deciding node's, and then each
/// neighbour's. It is padded with zeros if there are fewer than [`NEIGHBOURS`] neighbours.
pub const FEATURES: usize = TASK.len() + (1 + NEIGHBOURS) * ROOM.len();

/// One column of the row.
#[derive(Debug)]
pub struct Feature<F> {
    pub name: &'static str,
    pub meaning: &'static str,
    value: F,
}

type TaskFeature = Feature<fn(&Situation) -> f32>;
type RoomFeature = Feature<fn(&Situation, &Room) -> f32>;

pub const TASK: [TaskFeature; 10] = [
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
];

pub const ROOM: [RoomFeature; 9] = [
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
    Feature {
        name: "preference",
        meaning: "how much the task would rather be there, from 0 to 1",
        value: |_, room| room.preference,
    },
    Feature {
        name: "age",
        meaning: "ln(1 + milliseconds since these figures were current) / 4",
        value: |_, room| log_time(room.age),
    },
];

/// Appends the [`FEATURES`] numbers for `situation` to `rows`.
pub fn append_row(situation: &Situation, rows: &mut Vec<f32>) {
    let end = rows.len() + FEATURES;
    rows.extend(TASK.iter().map(|feature| (feature.value)(situation)));
    for room in iter::once(&situation.local).chain(&situation.neighbours) {
        rows.extend(ROOM.iter().map(|feature| (feature.value)(situation, room)));
    }
    rows.resize(end, 0.0);
}

fn log_time(span: Duration) -> f32 {
    (span.as_secs_f32() * 1000.0).ln_1p() / 4.0
}

/// The share of a node's capacity that this many copies of the task would take.
fn share(copies: f32, room: &Room) -> f32 {
    (copies / room.capacity.max(1.0)).clamp(-2.0, 2.0)
}

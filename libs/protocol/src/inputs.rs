//! The indices and values that make a job's tasks differ from each other.

use std::borrow::Cow;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Value;

/// Roughly the encoded size of a [`Stride`].
const STRIDE_BYTES: usize = 24;

/// The inputs of some tasks. Each task has an index, and the indices rise. Either every task also
/// has a value, or none does.
///
/// A task's *ordinal* is its place here, from 0. Its *index* is the number that the user sees.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    pub(crate) strides: Vec<Stride>,
    pub(crate) count: u32,
    /// Each task's value, by ordinal.
    pub(crate) values: Vec<Value>,
    /// A product has these in place of `values`. A task's index picks one row from each axis, and
    /// its value is those rows joined into one JSON object.
    pub(crate) axes: Vec<Axis>,
}

/// One factor of a product.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Axis {
    /// The rows are JSON objects, none of which is empty.
    Rows(Vec<String>),
    /// Each row has one column, called `name`, which holds one of the indices in `numbers`. If
    /// `width` is not 0, the column is text that is padded with zeros to that width.
    Numbers { name: String, numbers: Inputs, width: u8 },
}

/// Evenly spaced indices. They belong to the tasks from `ordinal` up to the next stride's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stride {
    pub ordinal: u32,
    pub first: u64,
    pub step: u64,
}

/// The input of one task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    pub index: u64,
    /// A command's line or row, a task's name in a graph, or a call's arguments.
    pub value: Option<Value>,
}

impl Inputs {
    pub fn range(first_index: u64, count: u32) -> Self {
        let mut inputs = Self::default();
        inputs.extend(first_index, 1, count);
        inputs
    }

    pub fn values(values: Vec<Value>) -> Self {
        let indices = Self::range(0, values.len() as u32);
        Self { values, ..indices }
    }

    /// Makes an input for each combination of the axes' rows, of which there must be `count`. The
    /// last axis varies fastest.
    pub(crate) fn product(axes: Vec<Axis>, count: u32) -> Self {
        Self { axes, ..Self::range(0, count) }
    }

    /// Adds `count` evenly spaced indices, which must be above those that are there.
    pub(crate) fn extend(&mut self, first: u64, step: u64, count: u32) {
        let continues = self
            .strides
            .last()
            .is_some_and(|last| last.step == step && self.index(self.count) == first);
        if !continues {
            self.strides.push(Stride { ordinal: self.count, first, step });
        }
        self.count += count;
    }

    /// Adds one index, which must be above those that are there. If the last stride has only one
    /// index, its step is changed so that it covers this one too.
    fn push(&mut self, index: u64) {
        let count = self.count;
        if let Some(last) = self.strides.last_mut().filter(|last| last.ordinal + 1 == count) {
            last.step = index - last.first;
        }
        let step = self.strides.last().map_or(1, |last| last.step);
        self.extend(index, step, 1);
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn index(&self, ordinal: u32) -> u64 {
        let place = self.strides.partition_point(|stride| stride.ordinal <= ordinal);
        let stride = self.strides.get(place.wrapping_sub(1)).copied().unwrap_or_default();
        stride.first.wrapping_add(stride.step.wrapping_mul((ordinal - stride.ordinal).into()))
    }

    pub fn get(&self, ordinal: u32) -> Input {
        let index = self.index(ordinal);
        Input {
            index,
            value: self.values.get(ordinal as usize).cloned().or_else(|| self.combination(index)),
        }
    }

    pub fn ordinal_of(&self, index: u64) -> Option<u32> {
        let place = self.strides.partition_point(|stride| stride.first <= index).checked_sub(1)?;
        let Stride { ordinal, first, step } = self.strides[place];
        let ordinal = ordinal.checked_add(((index - first) / step).try_into().ok()?)?;
        (ordinal < self.count && self.index(ordinal) == index).then_some(ordinal)
    }

    /// Copies the inputs at `ordinals`. It stops early once they take `bytes`, but copies at least
    /// one.
    pub fn slice(&self, ordinals: Range<u32>, bytes: usize) -> Self {
        let mut slice = Self::default();
        let mut taken = 0;
        for ordinal in ordinals {
            let Input { index, value } = self.get(ordinal);
            let strides = slice.strides.len();
            slice.push(index);
            taken += value.as_ref().map_or(0, Value::bytes)
                + STRIDE_BYTES * (slice.strides.len() - strides);
            if let Some(value) = value {
                slice.values.push(value);
            }
            if taken >= bytes {
                break;
            }
        }
        slice
    }

    /// Copies the inputs at these ordinals, which must rise. The inputs keep their indices.
    pub fn select(&self, ordinals: impl Iterator<Item = u32>) -> Self {
        let mut chosen = Self { axes: self.axes.clone(), ..Self::default() };
        for ordinal in ordinals {
            chosen.push(self.index(ordinal));
            if let Some(value) = self.values.get(ordinal as usize) {
                chosen.values.push(value.clone());
            }
        }
        chosen
    }

    /// The value at `index` of a product, or `None` if these inputs are not a product.
    fn combination(&self, mut index: u64) -> Option<Value> {
        let mut members = Vec::with_capacity(self.axes.len());
        for axis in self.axes.iter().rev() {
            members.push(axis.members(index.checked_rem(axis.len())? as u32));
            index /= axis.len();
        }
        members.reverse();
        (!members.is_empty()).then(|| format!("{{{}}}", members.join(",")).into())
    }

    /// How many values and rows are held in memory.
    pub fn value_count(&self) -> usize {
        self.values.len() + self.axes.iter().map(|axis| axis.rows().len()).sum::<usize>()
    }

    /// The tasks' values, by ordinal. A range or a product lists none.
    pub fn listed(&self) -> &[Value] {
        &self.values
    }

    pub fn listed_mut(&mut self) -> &mut [Value] {
        &mut self.values
    }

    /// Estimates the encoded size, in bytes.
    pub fn bytes(&self) -> usize {
        let axes = self.axes.iter().map(Axis::bytes);
        self.values.iter().map(Value::bytes).chain(axes).sum::<usize>()
            + STRIDE_BYTES * self.strides.len()
    }
}

impl Axis {
    pub fn len(&self) -> u64 {
        match self {
            Self::Rows(rows) => rows.len() as u64,
            Self::Numbers { numbers, .. } => numbers.count.into(),
        }
    }

    /// The most bytes that this axis adds to a task's value.
    pub fn longest(&self) -> usize {
        let last = || self.members(self.len() as u32 - 1).len();
        self.rows().iter().map(String::len).max().unwrap_or_else(last)
    }

    /// The text of one row, without its braces.
    fn members(&self, place: u32) -> Cow<'_, str> {
        match self {
            Self::Rows(rows) => {
                let row = &rows[place as usize];
                row[1..row.len() - 1].into()
            }
            Self::Numbers { name, numbers, width } => {
                let name = json!(name);
                let number = numbers.index(place);
                match usize::from(*width) {
                    0 => format!("{name}:{number}").into(),
                    width => format!("{name}:\"{number:0width$}\"").into(),
                }
            }
        }
    }

    fn rows(&self) -> &[String] {
        if let Self::Rows(rows) = self { rows } else { &[] }
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Rows(rows) => rows.iter().map(|row| 3 + row.len()).sum(),
            Self::Numbers { name, numbers, .. } => name.len() + numbers.bytes(),
        }
    }
}

/// The indices must rise.
impl FromIterator<Input> for Inputs {
    fn from_iter<I: IntoIterator<Item = Input>>(all: I) -> Self {
        let mut inputs = Self::default();
        for Input { index, value } in all {
            inputs.push(index);
            inputs.values.extend(value);
        }
        inputs
    }
}

impl From<Input> for Inputs {
    fn from(input: Input) -> Self {
        Self { values: input.value.into_iter().collect(), ..Self::range(input.index, 1) }
    }
}

impl Input {
    pub fn text(&self) -> Option<&str> {
        match self.value.as_ref()? {
            Value::Inline(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }
}

//! Limits on the lengths of a request's lists.
//!
//! One byte of a request can become tens of bytes in a decoded list, so a list is refused as soon
//! as it is known to be too long.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{Error, IntoDeserializer, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::JobRef;
use super::checks::command_too_long;
use crate::{Inputs, Value, limits};

const FEW: usize = 64;

/// Decodes a list that has at most `limit` items.
struct AtMost<T> {
    limit: usize,
    /// Makes the error for a longer list.
    refusal: fn() -> String,
    items: PhantomData<T>,
}

/// A list of lines, rows or calls' arguments, which may have [`limits::LISTED_TASKS`] items.
#[derive(Debug)]
pub(super) struct Listed<T>(pub Vec<T>);

/// Decodes either one job's id or a list of them.
struct OneOrMany;

/// The error for a job with more than [`limits::LISTED_TASKS`] lines, rows or calls.
pub fn too_many_listed() -> String {
    format!("a job may have at most {} lines, rows or calls; split it", limits::LISTED_TASKS)
}

/// The error for a graph with more than [`limits::GRAPH_TASKS`] tasks.
pub fn too_many_in_graph() -> String {
    format!("a graph may have at most {} tasks; split it", limits::GRAPH_TASKS)
}

pub(super) fn too_many_awaited() -> String {
    format!("a job may wait for at most {} others", limits::AFTER_JOBS)
}

pub(super) fn too_many_tasks() -> String {
    format!("there may be at most {} tasks; split the job", limits::TASKS_PER_JOB)
}

/// Makes one input for each value, unless there are none or too many.
pub(super) fn listed_inputs(values: Vec<Value>) -> Result<Inputs, String> {
    match values.len() {
        0 => Err("there are no lines or arguments, so there would be no calls or tasks".into()),
        count if count > limits::LISTED_TASKS => Err(too_many_listed()),
        _ => Ok(Inputs::values(values)),
    }
}

pub(super) fn listed<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<Vec<T>>, D::Error> {
    Ok(Option::<Listed<T>>::deserialize(deserializer)?.map(|listed| listed.0))
}

/// Decodes a graph's tasks, or a list of their names.
pub(super) fn in_graph<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    deserializer.deserialize_seq(AtMost::new(limits::GRAPH_TASKS, too_many_in_graph))
}

/// Decodes a command's arguments or paths. Each takes at least one byte of the command's limit, so
/// that limit bounds their number too.
pub(super) fn words<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    deserializer.deserialize_seq(AtMost::new(limits::COMMAND_BYTES, command_too_long))
}

/// Decodes a list that has no reason to be long.
pub(super) fn few<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    deserializer.deserialize_seq(AtMost::new(FEW, || format!("give at most {FEW}")))
}

pub(super) fn one_or_many<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<JobRef>, D::Error> {
    deserializer.deserialize_any(OneOrMany)
}

impl<T> AtMost<T> {
    fn new(limit: usize, refusal: fn() -> String) -> Self {
        Self { limit, refusal, items: PhantomData }
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for AtMost<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<T>, A::Error> {
        // MessagePack states a list's length at its start. JSON does not.
        let stated = list.size_hint().unwrap_or(0);
        if stated > self.limit {
            return Err(A::Error::custom((self.refusal)()));
        }
        let mut items = Vec::with_capacity(stated.min(4096));
        while let Some(item) = list.next_element()? {
            if items.len() == self.limit {
                return Err(A::Error::custom((self.refusal)()));
            }
            items.push(item);
        }
        Ok(items)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Listed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(AtMost::new(limits::LISTED_TASKS, too_many_listed)).map(Self)
    }
}

impl<'de> Visitor<'de> for OneOrMany {
    type Value = Vec<JobRef>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a job's id, or a list of them")
    }

    fn visit_str<E: Error>(self, id: &str) -> Result<Self::Value, E> {
        JobRef::deserialize(id.into_deserializer()).map(|job| vec![job])
    }

    fn visit_u64<E: Error>(self, id: u64) -> Result<Self::Value, E> {
        JobRef::deserialize(id.into_deserializer()).map(|job| vec![job])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
        AtMost::new(limits::AFTER_JOBS, too_many_awaited).visit_seq(list)
    }
}

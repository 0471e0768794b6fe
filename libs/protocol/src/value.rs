//! A task's line, a call's arguments or a file's contents.

use std::sync::Arc;
use std::{fmt, slice};

use bytes::Bytes;
use schemars::JsonSchema;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::api::TaskRef;
use crate::blob::BlobRef;
use crate::{ObjectId, TaskId, limits};

/// Some bytes, or where to find them if they are too many to travel with a task or do not exist yet.
#[derive(Clone, Debug, PartialEq, Eq, Hash, JsonSchema)]
#[schemars(with = "ValueForm")]
pub enum Value {
    Inline(Bytes),
    /// Bytes that were sent through `dunlin.upload` with `keep`.
    Stored(BlobRef),
    Object(ObjectId),
    /// What another call returns. Its job may be [`JobId::OWN`](crate::JobId::OWN).
    Result(TaskId),
    /// A function or a call's arguments, in several parts. No part has parts of its own.
    Parts(Arc<[Value]>),
}

/// Bytes, or a map that says where to find them.
#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes a value's encoding, for the schemas")]
enum ValueForm {
    Inline(String),
    Map(ValueMap),
}

/// It has either `id` and `length`, or else one of the other members.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ValueMap {
    /// The id of something that was sent through `dunlin.upload` with `keep`.
    id: Option<u64>,
    /// That upload's length.
    length: Option<u64>,
    /// An object that is in the durable store.
    object: Option<ObjectId>,
    /// What another call returns. This call waits for that one, and fails if that one does.
    result: Option<TaskRef>,
    /// Several of the other forms. A named function gets them joined together, as its JSON.
    parts: Option<Vec<Value>>,
}

impl Value {
    /// The value's parts. A value that is not in parts is its own only part.
    pub fn parts(&self) -> &[Self] {
        if let Self::Parts(parts) = self { parts } else { slice::from_ref(self) }
    }

    pub fn uploads(&self) -> impl Iterator<Item = BlobRef> {
        self.parts().iter().filter_map(|part| match part {
            Self::Stored(blob) => Some(*blob),
            _ => None,
        })
    }

    pub fn objects(&self) -> impl Iterator<Item = ObjectId> {
        self.parts().iter().filter_map(|part| match part {
            Self::Object(object) => Some(*object),
            _ => None,
        })
    }

    /// The tasks whose results it refers to.
    pub fn results(&self) -> impl Iterator<Item = TaskId> {
        self.parts().iter().filter_map(|part| match part {
            Self::Result(task) => Some(*task),
            _ => None,
        })
    }

    /// Replaces each reference to a result for which `value_of` gives something.
    pub fn resolve(&mut self, mut value_of: impl FnMut(TaskId) -> Option<Self>) {
        if self.results().next().is_none() {
            return;
        }
        let parts = match self {
            Self::Parts(parts) => Arc::make_mut(parts),
            only => slice::from_mut(only),
        };
        for part in parts {
            if let Self::Result(task) = part
                && let Some(value) = value_of(*task)
            {
                *part = value;
            }
        }
    }

    /// Checks that a task with these arguments would fit in a message.
    pub fn check_size(&self) -> Result<(), &'static str> {
        if self.parts().len() > 1 && self.bytes() > limits::TASK_BYTES {
            return Err(
                "a call takes too many results and objects; the limit is about 10,000, so \
                        combine them in stages",
            );
        }
        Ok(())
    }

    /// Estimates the encoded size, in bytes.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Inline(bytes) => 3 + bytes.len(),
            Self::Stored(_) | Self::Result(_) => 32,
            Self::Object(_) => 56,
            Self::Parts(parts) => 12 + parts.iter().map(Self::bytes).sum::<usize>(),
        }
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Inline(text.into())
    }
}

// A value is encoded as an untagged enum. The code is written by hand, because the derived form
// would buffer each of a job's many values twice.
impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Inline(bytes) => serializer.serialize_bytes(bytes),
            Self::Stored(blob) => blob.serialize(serializer),
            Self::Object(object) => map_of_one(serializer, "object", object),
            Self::Result(task) => map_of_one(serializer, "result", TaskRef::from(*task)),
            Self::Parts(parts) => map_of_one(serializer, "parts", parts),
        }
    }
}

fn map_of_one<S: Serializer>(
    serializer: S,
    key: &str,
    value: impl Serialize,
) -> Result<S::Ok, S::Error> {
    let mut map = serializer.serialize_map(Some(1))?;
    map.serialize_entry(key, &value)?;
    map.end()
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("bytes, text, or a map that names an upload, an object, a result or parts")
    }

    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<Value, E> {
        Ok(Value::Inline(Bytes::copy_from_slice(bytes)))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Value, E> {
        self.visit_bytes(text.as_bytes())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, fields: A) -> Result<Value, A::Error> {
        BlobRef::deserialize(SeqAccessDeserializer::new(fields)).map(Value::Stored)
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Value, A::Error> {
        let ValueMap { id, length, object, result, parts } =
            ValueMap::deserialize(MapAccessDeserializer::new(fields))?;
        match (id, length, object, result, parts) {
            (Some(id), Some(length), None, None, None) => Ok(Value::Stored(BlobRef { id, length })),
            (None, None, Some(object), None, None) => Ok(Value::Object(object)),
            (None, None, None, Some(task), None) => Ok(Value::Result(task.into())),
            (None, None, None, None, Some(parts)) => {
                if parts.iter().any(|part| matches!(part, Value::Parts(_))) {
                    return Err(Error::custom("a part cannot have `parts` of its own"));
                }
                Ok(Value::Parts(parts.into()))
            }
            _ => Err(Error::custom(
                "give `id` and `length`, or else one of `object`, `result` and `parts`",
            )),
        }
    }
}

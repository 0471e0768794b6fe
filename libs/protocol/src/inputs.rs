//! What sets a job's tasks apart.

use std::ops::Range;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::message::BlobRef;

/// A run of consecutive indices, each with a value or none of them.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Inputs {
    first_index: u64,
    count: u32,
    values: Vec<Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    pub index: u64,
    /// A command's line, or a call's arguments.
    pub value: Option<Value>,
}

/// Bytes, or where to find them if they are too many to travel with a task.
#[derive(Clone, Debug, PartialEq, Eq, Hash, JsonSchema)]
#[serde(untagged)]
pub enum Value {
    Inline(#[schemars(with = "String")] Bytes),
    /// Sent through `dunlin.upload` with `keep`.
    Stored(BlobRef),
}

impl Inputs {
    pub fn range(first_index: u64, count: u32) -> Self {
        Self { first_index, count, values: Vec::new() }
    }

    pub fn values(values: Vec<Value>) -> Self {
        Self { first_index: 0, count: values.len() as u32, values }
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn index(&self, ordinal: u32) -> u64 {
        self.first_index.wrapping_add(ordinal.into())
    }

    pub fn get(&self, ordinal: u32) -> Input {
        Input { index: self.index(ordinal), value: self.values.get(ordinal as usize).cloned() }
    }

    pub fn ordinal_of(&self, index: u64) -> Option<u32> {
        let ordinal = index.checked_sub(self.first_index)?.try_into().ok()?;
        (ordinal < self.count).then_some(ordinal)
    }

    /// The inputs at `ordinals`; fewer, but at least one, if their values exceed `bytes`.
    pub fn slice(&self, ordinals: Range<u32>, bytes: usize) -> Self {
        let first_index = self.index(ordinals.start);
        if self.values.is_empty() {
            return Self::range(first_index, ordinals.len() as u32);
        }
        let mut taken = 0;
        let values = self.values[ordinals.start as usize..ordinals.end as usize].iter();
        let values = values.take_while(|value| {
            let before = taken;
            taken += value.bytes();
            before < bytes
        });
        Self { first_index, ..Self::values(values.cloned().collect()) }
    }

    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    pub fn stored(&self) -> impl Iterator<Item = BlobRef> {
        self.values.iter().filter_map(Value::stored)
    }

    /// Roughly their encoded size.
    pub fn bytes(&self) -> usize {
        self.values.iter().map(Value::bytes).sum()
    }
}

impl From<Input> for Inputs {
    fn from(input: Input) -> Self {
        Self { first_index: input.index, count: 1, values: input.value.into_iter().collect() }
    }
}

impl Input {
    pub fn text(&self) -> Option<&str> {
        match self.value.as_ref()? {
            Value::Inline(bytes) => str::from_utf8(bytes).ok(),
            Value::Stored(_) => None,
        }
    }
}

impl Value {
    pub fn stored(&self) -> Option<BlobRef> {
        match self {
            Self::Inline(_) => None,
            Self::Stored(blob) => Some(*blob),
        }
    }

    /// Roughly its encoded size.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Inline(bytes) => 3 + bytes.len(),
            Self::Stored(_) => 32,
        }
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Inline(text.into())
    }
}

/// Untagged. Written out, as the derived form would buffer each of a job's many values twice.
mod encoding {
    use std::fmt;

    use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
    use serde::de::{Error, MapAccess, SeqAccess, Visitor};
    use serde::{Deserializer, Serializer};

    use super::*;

    impl Serialize for Value {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            match self {
                Self::Inline(bytes) => serializer.serialize_bytes(bytes),
                Self::Stored(blob) => blob.serialize(serializer),
            }
        }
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
            f.write_str("bytes, text, or an upload's id and length")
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
            BlobRef::deserialize(MapAccessDeserializer::new(fields)).map(Value::Stored)
        }
    }
}

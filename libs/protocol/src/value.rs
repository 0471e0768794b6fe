//! A task's line, a call's arguments or a file's contents.

use std::fmt;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::blob::BlobRef;

/// Some bytes, or where to find them if they are too many to travel with a task.
#[derive(Clone, Debug, PartialEq, Eq, Hash, JsonSchema)]
#[serde(untagged)]
pub enum Value {
    Inline(#[schemars(with = "String")] Bytes),
    /// Bytes that were sent through `dunlin.upload` with `keep`.
    Stored(BlobRef),
}

impl Value {
    pub fn stored(&self) -> Option<BlobRef> {
        match self {
            Self::Inline(_) => None,
            Self::Stored(blob) => Some(*blob),
        }
    }

    /// Estimates the encoded size, in bytes.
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

// A value is encoded as an untagged enum. The code is written by hand, because the derived form
// would buffer each of a job's many values twice.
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

//! Bytes and JSON values inside requests and replies, which each encoding writes in its own way.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::value::{RawValue, to_raw_value};

/// Exact bytes. They are written as text if they are valid UTF-8. Otherwise they are binary in
/// MessagePack, and `{"base64": "..."}` in JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, JsonSchema)]
#[schemars(with = "DataForm")]
pub struct Data(pub Bytes);

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) if serializer.is_human_readable() => {
                DataForm::Encoded { base64: BASE64_STANDARD.encode(&self.0) }.serialize(serializer)
            }
            Err(_) => serializer.serialize_bytes(&self.0),
        }
    }
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match DataForm::deserialize(deserializer)? {
            DataForm::Plain(bytes) => Ok(Self(bytes)),
            DataForm::Encoded { base64 } => BASE64_STANDARD
                .decode(base64)
                .map(|bytes| Self(bytes.into()))
                .map_err(de::Error::custom),
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
enum DataForm {
    Plain(#[schemars(with = "String")] Bytes),
    Encoded { base64: String },
}

/// Exact bytes, which are written as binary in MessagePack and as base64 text in JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String")]
pub struct Binary(pub Bytes);

impl Serialize for Binary {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => serializer.serialize_str(&BASE64_STANDARD.encode(&self.0)),
            false => serializer.serialize_bytes(&self.0),
        }
    }
}

impl<'de> Deserialize<'de> for Binary {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return Bytes::deserialize(deserializer).map(Self);
        }
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?);
        bytes.map(|bytes| Self(bytes.into())).map_err(de::Error::custom)
    }
}

/// Any JSON value. Its text passes unchanged between a JSON client and a worker, so no number loses
/// digits.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(with = "serde_json::Value")]
pub struct Json(Box<RawValue>);

impl Json {
    pub fn parse(text: &[u8]) -> Option<Self> {
        serde_json::from_slice(text).ok().map(Self)
    }

    pub fn text(&self) -> &str {
        self.0.get()
    }

    /// Decodes a field of a flattened struct, whose original text serde cannot provide.
    pub(super) fn through_value<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<Self>, D::Error> {
        serde_json::Value::deserialize(deserializer).map(|value| Some(value.into()))
    }
}

impl From<serde_json::Value> for Json {
    fn from(value: serde_json::Value) -> Self {
        Self(to_raw_value(&value).expect("a JSON value is JSON"))
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => self.0.serialize(serializer),
            false => serde_json::from_str::<serde_json::Value>(self.text())
                .unwrap_or_default()
                .serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.is_human_readable() {
            true => Box::deserialize(deserializer).map(Self),
            false => serde_json::Value::deserialize(deserializer).map(Self::from),
        }
    }
}

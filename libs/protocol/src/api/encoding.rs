//! The two encodings that clients may use.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use schemars::JsonSchema;
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

use super::{ApiError, ErrorCode};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Json,
    MessagePack,
}

#[derive(Serialize, Deserialize)]
struct Failure<E> {
    error: E,
}

impl Encoding {
    /// Every request is a map, and no JSON text begins as a MessagePack map does.
    pub fn of(payload: &[u8]) -> Self {
        match payload.first() {
            Some(0x80..=0x8f | 0xde | 0xdf) => Self::MessagePack,
            _ => Self::Json,
        }
    }

    pub fn encode<T: Serialize>(self, value: &T) -> Bytes {
        let encoded = match self {
            Self::Json => serde_json::to_vec(value).ok(),
            Self::MessagePack => rmp_serde::to_vec_named(value).ok(),
        };
        encoded.expect("API types have only text as keys").into()
    }

    pub fn encode_reply<T: Serialize>(self, reply: &Result<T, ApiError>) -> Bytes {
        match reply {
            Ok(reply) => self.encode(reply),
            Err(error) => self.encode(&Failure { error }),
        }
    }

    /// An empty payload stands for `{}`. An error names the field at fault.
    pub fn decode<T: DeserializeOwned>(self, payload: &[u8]) -> Result<T, ApiError> {
        // Tracing the path is slow, so it is left for a second pass over what is known to be bad.
        let quick = match self {
            Self::MessagePack => rmp_serde::from_slice(payload).ok(),
            Self::Json => {
                serde_json::from_slice(payload).ok().filter(|_| payload.starts_with(b"{"))
            }
        };
        if let Some(value) = quick {
            return Ok(value);
        }
        let decoded = match (self, payload.trim_ascii()) {
            (Self::MessagePack, _) => traced(&mut rmp_serde::Deserializer::from_read_ref(payload)),
            (Self::Json, []) => traced(&mut serde_json::Deserializer::from_slice(b"{}")),
            (Self::Json, [b'{', ..]) => {
                let mut json = serde_json::Deserializer::from_slice(payload);
                traced(&mut json)
                    .and_then(|value| json.end().map(|()| value).map_err(|e| e.to_string()))
            }
            (Self::Json, _) => Err("it must be a JSON object or a MessagePack map".into()),
        };
        decoded.map_err(|cause| ErrorCode::Invalid.because(format!("bad request: {cause}")))
    }

    pub fn decode_reply<T: DeserializeOwned>(self, payload: &[u8]) -> Result<T, ApiError> {
        let failure: &[u8] = match self {
            Self::Json => br#"{"error":"#,
            Self::MessagePack => b"\x81\xa5error",
        };
        if payload.starts_with(failure) {
            Err(self.decode::<Failure<_>>(payload)?.error)
        } else {
            self.decode(payload)
        }
    }
}

fn traced<'de, T: Deserialize<'de>>(deserializer: impl Deserializer<'de>) -> Result<T, String> {
    serde_path_to_error::deserialize(deserializer).map_err(|error| {
        let names = [
            ("a sequence", "a list"),
            ("u32", "a whole number"),
            ("u64", "a whole number"),
            ("i32", "a whole number"),
            ("f64", "a number"),
        ];
        let reword = |text: String, (rust, plain)| {
            text.replace(&format!("expected {rust}"), &format!("expected {plain}"))
        };
        names.into_iter().fold(error.to_string(), reword)
    })
}

/// Exact bytes. Text if they are valid UTF-8; if not, binary in MessagePack and
/// `{"base64": "..."}` in JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, JsonSchema)]
#[schemars(with = "DataForm")]
pub struct Data(pub Bytes);

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
enum DataForm {
    Plain(#[schemars(with = "String")] Bytes),
    Encoded { base64: String },
}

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

/// Exact bytes: binary in MessagePack, and base64 text in JSON.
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

/// Any JSON value. Between JSON clients and workers its text is kept, so no number loses digits.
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

    /// For a field that is flattened, and so cannot be read as text.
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Upload;

    #[test]
    fn bytes_survive_both_encodings() {
        for encoding in [Encoding::Json, Encoding::MessagePack] {
            for bytes in [&b"plain\n"[..], b"\xff\x00\xfe", b""] {
                let sent = Upload { id: 1, offset: 0, keep: false, data: Data(bytes.into()) };
                let payload = encoding.encode(&sent);
                assert_eq!(Encoding::of(&payload), encoding);
                assert_eq!(encoding.decode::<Upload>(&payload).unwrap().data, sent.data);
            }
        }
    }

    #[test]
    fn an_error_reply_is_told_from_a_result() {
        let error = ErrorCode::NotFound.because("no job 9");
        let payload = Encoding::Json.encode_reply::<()>(&Err(error.clone()));
        assert_eq!(&payload[..], br#"{"error":{"code":"not_found","message":"no job 9"}}"#);
        assert_eq!(Encoding::Json.decode_reply::<Upload>(&payload).unwrap_err(), error);
    }
}

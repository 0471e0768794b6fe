//! The two encodings that clients may use.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

use super::{ApiError, ErrorCode};

/// What serde's errors call some types, and what a user should read instead.
const PLAIN_TYPE_NAMES: [(&str, &str); 5] = [
    ("a sequence", "a list"),
    ("u32", "a whole number"),
    ("u64", "a whole number"),
    ("i32", "a whole number"),
    ("f64", "a number"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Json,
    MessagePack,
}

/// The reply to a request that failed.
#[derive(Serialize, Deserialize)]
struct ErrorReply<E> {
    error: E,
}

impl Encoding {
    /// Tells which encoding a request is in. Every request is a map, and no JSON text begins with a
    /// byte that begins a MessagePack map.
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
            Err(error) => self.encode(&ErrorReply { error }),
        }
    }

    /// Decodes a request or a reply. An empty payload stands for `{}`. An error names the field at
    /// fault.
    pub fn decode<T: DeserializeOwned>(self, payload: &[u8]) -> Result<T, ApiError> {
        // Tracking the path to each field is slow, so it is done only in a second pass, over a
        // payload that the first could not decode.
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
            (Self::MessagePack, _) => {
                decode_with_path(&mut rmp_serde::Deserializer::from_read_ref(payload))
            }
            (Self::Json, []) => decode_with_path(&mut serde_json::Deserializer::from_slice(b"{}")),
            (Self::Json, [b'{', ..]) => {
                let mut json = serde_json::Deserializer::from_slice(payload);
                decode_with_path(&mut json)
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
            Err(self.decode::<ErrorReply<_>>(payload)?.error)
        } else {
            self.decode(payload)
        }
    }
}

fn decode_with_path<'de, T: Deserialize<'de>>(
    deserializer: impl Deserializer<'de>,
) -> Result<T, String> {
    serde_path_to_error::deserialize(deserializer).map_err(|error| {
        let mut message = error.to_string();
        for (rust, plain) in PLAIN_TYPE_NAMES {
            message = message.replace(&format!("expected {rust}"), &format!("expected {plain}"));
        }
        message
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{Data, Upload};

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

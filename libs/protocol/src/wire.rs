//! The encoding that is used between services and on disk: a version and then the value, both in
//! MessagePack.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A family of encoded values that changes version together.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    name: &'static str,
    /// The version must be below 128, so that MessagePack writes it as one byte of the same value.
    pub version: u8,
}

/// The format of messages between running processes.
pub const PROTOCOL: Format = Format { name: "protocol", version: 2 };

/// The format in which the journal's entries are written. Earlier versions can still be read.
pub const STORED: Format = Format { name: "storage format", version: 2 };

/// The format of the decision log and the samples.
pub const LEARNING: Format = Format { name: "learning format", version: 1 };

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("the message is empty")]
    Empty,
    #[error("it is in {name} version {found}, and this build of Dunlin reads version {expected}")]
    Version { name: &'static str, found: u8, expected: u8 },
    #[error("it is not what this build of Dunlin expects: {0}")]
    Malformed(#[from] rmp_serde::decode::Error),
}

/// A stored value that can be read from every format in which it was ever written.
pub trait Versioned: Sized {
    fn decode(bytes: &[u8]) -> Result<Self, DecodeError>;
}

impl Format {
    pub const STORED_1: Self = Self { version: 1, ..STORED };

    pub fn encode<T: Serialize + ?Sized>(self, value: &T) -> Bytes {
        let mut bytes = Vec::with_capacity(256);
        bytes.push(self.version);
        rmp_serde::encode::write(&mut bytes, value).expect("our types encode, into memory");
        bytes.into()
    }

    pub fn decode<T: DeserializeOwned>(self, bytes: &[u8]) -> Result<T, DecodeError> {
        match bytes {
            [] => Err(DecodeError::Empty),
            [found, body @ ..] if *found == self.version => Ok(rmp_serde::from_slice(body)?),
            [found, ..] => {
                Err(DecodeError::Version { name: self.name, found: *found, expected: self.version })
            }
        }
    }
}

/// A checksum that is the same in every build, and so may be stored.
pub fn digest(value: &impl Serialize) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&STORED.encode(value)[1..])
}

/// Splits `items` into messages of at most about `bytes`, in order. An item is never split.
pub fn batches<T>(items: Vec<T>, bytes: usize, size_of: impl Fn(&T) -> usize) -> Vec<Vec<T>> {
    if items.iter().map(&size_of).sum::<usize>() <= bytes {
        return vec![items];
    }
    let mut batches: Vec<Vec<T>> = Vec::new();
    let mut filled = usize::MAX;
    for item in items {
        let size = size_of(&item);
        filled = filled.saturating_add(size);
        match batches.last_mut() {
            Some(batch) if filled <= bytes => batch.push(item),
            _ => {
                batches.push(vec![item]);
                filled = size;
            }
        }
    }
    batches
}

/// How many bytes to put in one NATS message with [`batches`]. This is half of the default payload
/// limit, because the sizes of items are only estimates.
pub const MESSAGE_BYTES: usize = 512 << 10;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Order;

    #[test]
    fn another_version_is_refused_by_name() {
        let newer = Format { version: 99, ..PROTOCOL }.encode(&Order::RollCall);
        let error = PROTOCOL.decode::<Order>(&newer).unwrap_err();
        assert!(error.to_string().contains("protocol version 99"), "{error}");
    }

    #[test]
    fn no_part_of_a_message_passes_for_a_whole_one() {
        let whole = PROTOCOL.encode(&Order::Recorded(0..1 << 40));
        assert_eq!(PROTOCOL.decode::<Order>(&whole).unwrap(), Order::Recorded(0..1 << 40));
        assert!((0..whole.len()).all(|cut| PROTOCOL.decode::<Order>(&whole[..cut]).is_err()));
    }

    #[test]
    fn batches_keep_order_and_respect_the_size() {
        let split = batches(vec![3, 4, 9, 1, 1], 7, |size| *size);
        assert_eq!(split, [vec![3, 4], vec![9], vec![1, 1]]);
    }
}

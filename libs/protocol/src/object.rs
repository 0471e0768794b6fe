//! Objects: values and files that are too large for a message, and so are known by their hashes.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::limits::CHUNK_BYTES;

/// Names some bytes that never change. It is written as the first 32 hexadecimal digits of their
/// BLAKE3 hash, a dash, and their length.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
#[schemars(with = "String")]
pub struct ObjectId {
    hash: [u8; 16],
    length: u64,
}

/// Works out the id of bytes that come a part at a time.
#[derive(Clone, Debug, Default)]
pub struct ObjectHasher(blake3::Hasher);

/// The key from which a node's tickets are made. Only that node and the controller know it.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct TicketKey(pub [u8; 32]);

/// What a ticket allows its bearer to do on one node.
#[derive(Clone, Copy, Debug)]
pub enum Right {
    Read(ObjectId),
    /// Give the node any object. That tells the bearer nothing of the node's other objects.
    Write,
}

/// How to reach the objects on a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    /// The host and the port.
    pub address: String,
    /// The node's own TLS certificate, as DER in base64. Nothing else is trusted at that address.
    pub certificate: String,
    pub key: TicketKey,
}

/// Processes that have the same host id can share the files of objects, and so never copy them.
pub type HostId = u32;

impl ObjectId {
    /// The rate that a transfer is assumed to have, in bytes a second.
    pub const TRANSFER_RATE: f64 = 100e6;

    pub fn of(bytes: &[u8]) -> Self {
        ObjectHasher::default().update(bytes).finish()
    }

    /// An id that stands for bytes which do not exist, as in a simulation.
    pub fn imagined(hash: u128, length: u64) -> Self {
        Self { hash: hash.to_be_bytes(), length }
    }

    pub fn length(self) -> u64 {
        self.length
    }

    /// The durable store keeps an object in this many pieces. Even an empty object has one.
    pub fn pieces(self) -> u32 {
        self.length.div_ceil(CHUNK_BYTES as u64).clamp(1, u32::MAX.into()) as u32
    }

    /// Which of the object's bytes are in a piece.
    pub fn piece(self, piece: u32) -> Range<u64> {
        let start = |piece: u64| self.length.min(piece * CHUNK_BYTES as u64);
        start(piece.into())..start(u64::from(piece) + 1)
    }

    /// The piece that has the byte at `offset`.
    pub fn piece_at(offset: u64) -> u32 {
        (offset / CHUNK_BYTES as u64) as u32
    }
}

impl ObjectHasher {
    pub fn update(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.update(bytes);
        self
    }

    /// How many bytes it has been given.
    pub fn length(&self) -> u64 {
        self.0.count()
    }

    pub fn finish(&self) -> ObjectId {
        let mut hash = [0; 16];
        self.0.finalize_xof().fill(&mut hash);
        ObjectId { hash, length: self.length() }
    }
}

impl TicketKey {
    pub fn ticket(&self, right: Right) -> String {
        self.sign(right).to_string()
    }

    /// The comparison takes the same time however much of the ticket is right.
    pub fn accepts(&self, ticket: &[u8], right: Right) -> bool {
        blake3::Hash::from_hex(ticket).is_ok_and(|ticket| ticket == self.sign(right))
    }

    fn sign(&self, right: Right) -> blake3::Hash {
        let claim = match right {
            Right::Read(object) => format!("read {object}"),
            Right::Write => "write".into(),
        };
        blake3::keyed_hash(&self.0, claim.as_bytes())
    }
}

impl fmt::Debug for TicketKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TicketKey(..)")
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}-{}", u128::from_be_bytes(self.hash), self.length)
    }
}

impl fmt::Debug for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for ObjectId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (hash, length) = text.split_once('-').filter(|(hash, _)| hash.len() == 32)?;
            // The limit keeps sums of lengths from overflowing.
            let length = length.parse().ok().filter(|length| *length < 1 << 48)?;
            Some(Self { hash: u128::from_str_radix(hash, 16).ok()?.to_be_bytes(), length })
        };
        parse().ok_or("an object's id is 32 hexadecimal digits, a dash and a length")
    }
}

impl TryFrom<String> for ObjectId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<ObjectId> for String {
    fn from(object: ObjectId) -> Self {
        object.to_string()
    }
}

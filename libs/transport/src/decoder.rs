//! Decoding the messages between services.

use async_nats::Message;
use dunlin_protocol::wire;
use serde::de::DeserializeOwned;
use tracing::warn;

/// Decodes messages, and ignores those that are malformed. So that they cannot flood the log, it
/// warns only of the first, second, fourth, eighth and so on.
#[derive(Debug, Default)]
pub struct Decoder {
    malformed: u64,
}

impl Decoder {
    pub fn decode<T: DeserializeOwned>(&mut self, message: &Message) -> Option<T> {
        match wire::PROTOCOL.decode(&message.payload) {
            Ok(decoded) => Some(decoded),
            Err(error) => {
                self.malformed += 1;
                if self.malformed.is_power_of_two() {
                    warn!(
                        "ignored a message on {} that could not be decoded ({} so far): {error}",
                        message.subject, self.malformed
                    );
                }
                None
            }
        }
    }
}

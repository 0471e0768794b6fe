//! Whoever made a request.

use async_nats::{Message, Subject};
use dunlin_protocol::api::{ApiError, Encoding, ErrorCode};
use dunlin_transport::Bus;
use serde::Serialize;
use tracing::warn;

#[derive(Clone, Debug)]
pub struct Caller {
    /// `None` for a plain publish.
    reply_to: Option<Subject>,
    pub encoding: Encoding,
}

impl Caller {
    pub fn of(message: &Message) -> Self {
        Self { reply_to: message.reply.clone(), encoding: Encoding::of(&message.payload) }
    }

    pub async fn reply<T: Serialize>(self, bus: &Bus, reply: Result<T, ApiError>) {
        match (self.reply_to, &reply) {
            (Some(subject), _) => bus.publish(subject, self.encoding.encode_reply(&reply)).await,
            (None, Err(error)) => {
                warn!("refused a request that had no reply address: {:?}", error.message)
            }
            (None, Ok(_)) => {}
        }
    }

    pub async fn refuse(self, bus: &Bus, mut error: ApiError) {
        // A message may quote the request, which can be as large as a reply is allowed to be.
        error.message.truncate(error.message.floor_char_boundary(2000));
        self.reply::<()>(bus, Err(error)).await;
    }
}

pub fn unavailable(error: impl ToString) -> ApiError {
    ErrorCode::Unavailable.because(error.to_string())
}

//! Whoever made a request.

use async_nats::{Message, Subject};
use dunlin_protocol::api::{ApiError, Encoding, ErrorCode, WritePiece};
use dunlin_transport::Bus;
use serde::Serialize;
use tracing::warn;

/// A longer reply goes on the connection for data, so that no order queues behind it.
const SHORT_REPLY_BYTES: usize = 32 << 10;

#[derive(Clone, Debug)]
pub struct Caller {
    /// `None` for a plain publish.
    reply_to: Option<Subject>,
    pub encoding: Encoding,
    /// The piece that the caller wants stored, while the backlog decides whether it may be.
    pub piece: Option<Box<WritePiece>>,
    /// The caller is not the operator, and not an agent on its own behalf.
    pub is_user: bool,
}

impl Caller {
    pub fn of(message: &Message) -> Self {
        Self {
            reply_to: message.reply.clone(),
            encoding: Encoding::of(&message.payload),
            piece: None,
            is_user: false,
        }
    }

    pub async fn reply<T: Serialize>(self, bus: &Bus, reply: Result<T, ApiError>) {
        match (self.reply_to, &reply) {
            (Some(subject), _) => match self.encoding.encode_reply(&reply) {
                reply if reply.len() > SHORT_REPLY_BYTES => {
                    bus.data().publish(subject, reply).await
                }
                reply => bus.publish(subject, reply).await,
            },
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

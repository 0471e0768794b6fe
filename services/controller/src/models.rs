//! The requests about models that need the trainer or the blob store.

use async_nats::RequestErrorKind;
use bytes::Bytes;
use dunlin_protocol::api::{ApiError, Data, Encoding, ErrorCode, Exported, ModelView};
use dunlin_protocol::message::{BlobRef, TrainingRequest};
use dunlin_protocol::{Timing, limits, subjects, wire};
use dunlin_transport::Bus;
use dunlin_transport::blobs::Blobs;

use crate::caller::unavailable;

pub async fn ask_trainer(bus: Bus, request: TrainingRequest) -> Result<ModelView, ApiError> {
    let request = async_nats::Request::new().payload(wire::PROTOCOL.encode(&request));
    match bus.nats().send_request(subjects::TRAIN, request.timeout(Some(Timing::TRAINING))).await {
        Ok(reply) => Encoding::MessagePack.decode_reply(&reply.payload),
        Err(error) if error.kind() == RequestErrorKind::NoResponders => {
            Err(ErrorCode::Conflict
                .because("no trainer is running; start one with `dunlin trainer`"))
        }
        Err(error) => Err(unavailable(format_args!("the trainer did not answer: {error}"))),
    }
}

pub async fn export(models: Blobs, file: Option<BlobRef>, from: u64) -> Result<Exported, ApiError> {
    let missing = || ErrorCode::Expired.because("the model's file is no longer stored");
    let whole: Bytes = match file {
        Some(file) => models.get(file).await.map_err(unavailable)?.ok_or_else(missing)?.into(),
        None => dunlin_inference::BUILT_IN.into(),
    };
    let start = whole.len().min(from as usize);
    let end = whole.len().min(start + limits::PAGE_BYTES);
    Ok(Exported {
        data: Data(whole.slice(start..end)),
        next: (end < whole.len()).then_some(end as u64),
    })
}

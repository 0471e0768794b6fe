//! Converting the spans that the state machines report into OpenTelemetry's.

use std::time::{Duration, SystemTime};

use dunlin_protocol::spans::{Part, TraceSpan};
use opentelemetry::trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceState};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_sdk::trace::{SpanData, SpanProcessor};

/// Hands `processor` a span that has just ended.
///
/// A task's trace has the root span `task`. Its children are one span for each node that held the
/// task, named `hop`, `forward` or `stay` for how the task's time there ended. A `stay` has the
/// child `run`.
pub(crate) fn export(processor: &impl SpanProcessor, span: TraceSpan, place: &str) {
    let TraceSpan { trace, task, lasted, part } = span;
    let end_time = SystemTime::now();
    // The root's id is derived from the trace's, so that every node can name it as a parent.
    let root = SpanId::from(trace as u64);
    let send = |name: &'static str, id: SpanId, parent_span_id, lasted: Duration, status| {
        let span_context =
            SpanContext::new(trace.into(), id, TraceFlags::SAMPLED, false, TraceState::NONE);
        processor.on_end(SpanData {
            span_context,
            parent_span_id,
            parent_span_is_remote: parent_span_id == root,
            span_kind: SpanKind::Internal,
            name: name.into(),
            start_time: end_time.checked_sub(lasted).unwrap_or(end_time),
            end_time,
            attributes: vec![
                KeyValue::new("dunlin.job", task.job.to_string()),
                KeyValue::new("dunlin.task.position", i64::from(task.ordinal)),
                KeyValue::new("dunlin.place", place.to_owned()),
            ],
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status,
            instrumentation_scope: InstrumentationScope::builder("dunlin").build(),
        });
    };
    let random_id = || SpanId::from(rand::random::<u64>());
    match part {
        Part::Whole { succeeded } => {
            let status = if succeeded { Status::Ok } else { Status::error("it did not succeed") };
            send("task", root, SpanId::INVALID, lasted, status);
        }
        Part::Hop => send("hop", random_id(), root, lasted, Status::Unset),
        Part::Forward => send("forward", random_id(), root, lasted, Status::Unset),
        Part::Run(ran) => {
            let stay = random_id();
            send("stay", stay, root, lasted, Status::Unset);
            send("run", random_id(), stay, ran, Status::Unset);
        }
    }
}

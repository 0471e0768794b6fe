//! From the state machines' spans to OpenTelemetry's.

use std::time::{Duration, SystemTime};

use dunlin_protocol::spans::{Part, TraceSpan};
use opentelemetry::trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceState};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_sdk::trace::{SpanData, SpanProcessor};

use crate::Telemetry;

impl Telemetry {
    pub fn sends_spans(&self) -> bool {
        self.spans.is_some()
    }

    /// `place` is the name of the node, or else of the service.
    pub fn send(&self, TraceSpan { trace, task, lasted, part }: TraceSpan, place: &str) {
        let Some(processor) = &self.spans else { return };
        // The root's id follows from the trace's, so that every node can name it as a parent.
        let (end_time, root) = (SystemTime::now(), SpanId::from(trace as u64));
        let send = |name: &'static str, id: SpanId, parent_span_id, lasted: Duration, status| {
            processor.on_end(SpanData {
                span_context: SpanContext::new(
                    trace.into(),
                    id,
                    TraceFlags::SAMPLED,
                    false,
                    TraceState::NONE,
                ),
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
        let [stay, run] = rand::random::<[u64; 2]>().map(SpanId::from);
        match part {
            Part::Whole { succeeded: true } => {
                send("task", root, SpanId::INVALID, lasted, Status::Ok)
            }
            Part::Whole { succeeded: false } => {
                send("task", root, SpanId::INVALID, lasted, Status::error("it did not succeed"))
            }
            Part::Hop => send("hop", stay, root, lasted, Status::Unset),
            Part::Forward => send("forward", stay, root, lasted, Status::Unset),
            Part::Run(ran) => {
                send("stay", stay, root, lasted, Status::Unset);
                send("run", run, stay, ran, Status::Unset);
            }
        }
    }
}

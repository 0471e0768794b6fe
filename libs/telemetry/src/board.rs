//! Metrics for figures that a service keeps anyway. The service posts a snapshot of them whenever
//! they change, and the metrics are read from the latest snapshot only when they are collected.

use std::sync::{Arc, Mutex};

use opentelemetry::KeyValue;
use opentelemetry::metrics::{AsyncInstrument, Meter};

/// The series of one metric. Each is a value of the metric's label, with the function that reads
/// its figure from a snapshot. The list is static, so the number of series cannot grow.
type Series<T> = &'static [(&'static str, fn(&T) -> u64)];

/// The latest snapshot of type `T`, and the metrics that are read from it.
#[derive(Clone, Debug)]
pub struct SnapshotMetrics<T> {
    meter: Meter,
    latest: Arc<Mutex<T>>,
}

impl<T: Default> SnapshotMetrics<T> {
    pub(crate) fn new(meter: Meter) -> Self {
        Self { meter, latest: Arc::default() }
    }
}

impl<T: Send + 'static> SnapshotMetrics<T> {
    pub fn post(&self, snapshot: T) {
        *self.latest.lock().expect("nothing panics while holding the snapshot") = snapshot;
    }

    /// Adds a counter. For one that has a single series, pass an empty `label`.
    pub fn counter(
        self,
        name: &'static str,
        description: &'static str,
        label: &'static str,
        series: Series<T>,
    ) -> Self {
        self.meter
            .u64_observable_counter(name)
            .with_description(description)
            .with_callback(self.reader(label, series))
            .build();
        self
    }

    /// Adds a gauge. For one that has a single series, pass an empty `label`.
    pub fn gauge(
        self,
        name: &'static str,
        description: &'static str,
        label: &'static str,
        series: Series<T>,
    ) -> Self {
        self.meter
            .u64_observable_gauge(name)
            .with_description(description)
            .with_callback(self.reader(label, series))
            .build();
        self
    }

    fn reader(
        &self,
        label: &'static str,
        series: Series<T>,
    ) -> impl Fn(&dyn AsyncInstrument<u64>) + Send + Sync + use<T> {
        let latest = Arc::clone(&self.latest);
        move |instrument| {
            let snapshot = latest.lock().expect("nothing panics while holding the snapshot");
            for (value, read) in series {
                let attribute = (!label.is_empty()).then(|| KeyValue::new(label, *value));
                instrument.observe(read(&snapshot), attribute.as_slice());
            }
        }
    }
}

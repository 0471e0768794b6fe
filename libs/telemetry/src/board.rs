//! Figures that a service keeps anyway. It posts them as they change, and they are read only when
//! somebody collects.

use std::sync::{Arc, Mutex};

use opentelemetry::KeyValue;
use opentelemetry::metrics::{AsyncInstrument, Meter};

/// Each value that one label takes, and how to read its figure. They are fixed, so that the number of
/// series is.
type Series<T> = &'static [(&'static str, fn(&T) -> u64)];

#[derive(Clone, Debug)]
pub struct Board<T> {
    meter: Meter,
    latest: Arc<Mutex<T>>,
}

impl<T: Default> Board<T> {
    pub(crate) fn new(meter: Meter) -> Self {
        Self { meter, latest: Arc::default() }
    }
}

impl<T: Send + 'static> Board<T> {
    pub fn post(&self, figures: T) {
        *self.latest.lock().expect("no holder panics") = figures;
    }

    /// With an empty `label` for a figure that has only one series.
    pub fn counter(
        self,
        name: &'static str,
        meaning: &'static str,
        label: &'static str,
        series: Series<T>,
    ) -> Self {
        self.meter
            .u64_observable_counter(name)
            .with_description(meaning)
            .with_callback(self.reader(label, series))
            .build();
        self
    }

    pub fn gauge(
        self,
        name: &'static str,
        meaning: &'static str,
        label: &'static str,
        series: Series<T>,
    ) -> Self {
        self.meter
            .u64_observable_gauge(name)
            .with_description(meaning)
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
            let figures = latest.lock().expect("no holder panics");
            for (value, read) in series {
                instrument.observe(
                    read(&figures),
                    (!label.is_empty()).then(|| KeyValue::new(label, *value)).as_slice(),
                );
            }
        }
    }
}

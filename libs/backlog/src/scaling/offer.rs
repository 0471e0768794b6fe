//! What a source's nodes could run, and how soon, by its description and by what its nodes have shown.

use std::time::Duration;

use dunlin_protocol::api::SourceState;
use dunlin_protocol::{GPUS, Length, Resources};

use crate::stored::Source;

#[derive(Clone, Copy)]
pub(super) struct Offer<'a>(pub &'a Source);

/// The nodes that a source could add.
pub(crate) struct Growth {
    pub shape: Resources,
    pub nodes: u32,
    pub cpus: f64,
    /// How long work would wait for them.
    pub notice: Duration,
}

impl Offer<'_> {
    /// Until its first node has shown what it offers, each is counted for one CPU.
    pub fn growth(self, nodes: u32) -> Growth {
        let Source { spec, status, .. } = self.0;
        let shape = status.shape.clone().unwrap_or_else(|| spec.largest_shape());
        let cpus = status.shape.as_ref().map(Resources::cpus).or(spec.cpus).unwrap_or(1.0);
        Growth { shape, nodes, cpus: cpus * f64::from(nodes), notice: self.horizon() }
    }

    /// Until its first node has shown what it offers, the source is given the benefit of the doubt.
    pub fn could_run(self, needs: &Resources, length: Length) -> bool {
        let Source { spec, status, .. } = self.0;
        status.state != SourceState::Removing
            && needs.fits_in(status.shape.as_ref().unwrap_or(&spec.largest_shape()))
            && spec.lifetime().is_none_or(|lifetime| lifetime.admits(length))
    }

    pub fn has_gpus(self) -> bool {
        let Source { spec, status, .. } = self.0;
        status.shape.as_ref().map_or(spec.gpus > Some(0), |shape| shape.amount_of(GPUS) > 0)
    }

    /// Work that should start within this time is no reason for another node.
    pub fn horizon(self) -> Duration {
        self.lead().saturating_add(self.0.spec.target_wait.0)
    }

    /// How many such tasks a node that is asked for now should start within the horizon.
    pub fn starts_per_node(self, needs: &Resources, run: Duration, horizon: Duration) -> f64 {
        let Source { spec, status, .. } = self.0;
        let mut guess =
            spec.largest_shape().with(GPUS, spec.gpus.map_or(needs.amount_of(GPUS), u64::from));
        guess.millicpus = spec.cpus.map_or(needs.millicpus, |_| guess.millicpus);
        let slots = needs.copies_in(status.shape.as_ref().unwrap_or(&guess)).floor().max(1.0);
        let usable = spec.lifetime().map_or(Duration::MAX, |lifetime| lifetime.usable(None));
        let time = horizon.saturating_sub(self.lead()).min(usable);
        slots * time.div_duration_f64(run.max(Duration::from_micros(1))).ceil().max(1.0)
    }

    fn lead(self) -> Duration {
        self.0.status.lead.unwrap_or_default()
    }
}

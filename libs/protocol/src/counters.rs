//! The counts that a node keeps of its own work.

use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What a node has done since it started.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
        pub struct Counters {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl Counters {
            pub fn since(&self, earlier: &Self) -> Self {
                Self { $($name: self.$name.saturating_sub(earlier.$name),)* }
            }
        }

        impl AddAssign<&Self> for Counters {
            fn add_assign(&mut self, other: &Self) {
                $(self.$name += other.$name;)*
            }
        }
    };
}

counters! {
    /// Decisions to wait, which include decisions to start a task at once.
    waits,
    /// Decisions to probe neighbours for room.
    forwards,
    /// Decisions to hand a task to a neighbour.
    hops,
    /// Decisions of any kind that a model made.
    by_model,
    /// Those of them that differed from what `rule` would have done.
    overrides,
    /// The milliseconds that the model expected those to save.
    saved_ms,
    /// Deals received, plus probes, answers, confirmations, cancellations and hops sent. A message
    /// counts once for each task that it names.
    messages,
    /// Probes sent.
    probes,
    /// Records for training that were dropped because there was no room to log them.
    dropped,
    /// Acknowledgements of moves.
    acknowledgements,
    /// Reports to the controller, heartbeats included.
    reports,
    /// Exchanges of state with Redis.
    exchanges,
    /// Messages that could not be decoded.
    malformed,
}

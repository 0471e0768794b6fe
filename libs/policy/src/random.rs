//! Reproducible randomness.

use std::hash::{Hash, Hasher};

use rand::SeedableRng;
use rustc_hash::FxHasher;

/// A generator that gives the same numbers on every platform.
pub type Random = rand::rngs::Xoshiro256PlusPlus;

/// The source of an independent random stream for each purpose. So if one policy draws more numbers
/// than another, the rest of a simulation stays the same and the two can be compared.
#[derive(Clone, Copy, Debug)]
pub struct Seed(pub u64);

impl Seed {
    pub fn stream(self, purpose: impl Hash) -> Random {
        let mut hasher = FxHasher::default();
        (self.0, purpose).hash(&mut hasher);
        Random::seed_from_u64(hasher.finish())
    }
}

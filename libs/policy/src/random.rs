//! Reproducible randomness.

use std::hash::{Hash, Hasher};

use rand::SeedableRng;
use rustc_hash::FxHasher;

/// Gives the same numbers on every platform.
pub type Random = rand::rngs::Xoshiro256PlusPlus;

/// The source of one random stream per purpose, so that drawing more from one, as another policy
/// would, changes none of the others.
#[derive(Clone, Copy, Debug)]
pub struct Seed(pub u64);

impl Seed {
    pub fn stream(self, purpose: impl Hash) -> Random {
        let mut hasher = FxHasher::default();
        (self.0, purpose).hash(&mut hasher);
        Random::seed_from_u64(hasher.finish())
    }
}

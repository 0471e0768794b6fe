//! Amounts of CPUs, memory and named resources.

use std::fmt;
use std::ops::{AddAssign, SubAssign};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::units::Size;

/// The name of the resource whose units are devices.
pub const GPUS: &str = "gpus";
/// How much of a label's resource a node with that label has. It is more than its tasks could use
/// up.
const LABEL_ROOM: u64 = 1 << 32;

/// What a task needs, or what a node has. A resource that is not named counts as zero.
///
/// A label is a resource named `KEY=VALUE`. A task that requires the label needs one unit of it,
/// and a node with the label has more than could be used up.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Resources {
    /// CPUs, in thousandths.
    pub millicpus: u64,
    /// Memory, in bytes.
    pub memory: u64,
    /// Every other resource whose amount is not zero, sorted by name. The list is usually empty, so
    /// a copy seldom allocates.
    named: Vec<(Arc<str>, u64)>,
}

impl Resources {
    pub fn new(cpus: f64, memory: u64) -> Self {
        Self { millicpus: (cpus * 1000.0).round() as u64, memory, named: Vec::new() }
    }

    /// Sets the amount of the counted resource `name`.
    pub fn with(mut self, name: &str, amount: u64) -> Self {
        self.set(&name.into(), amount);
        self
    }

    /// Adds a label to what a task needs.
    pub fn requiring(self, key: &str, value: &str) -> Self {
        self.with(&format!("{key}={value}"), 1)
    }

    /// Adds a label to what a node has.
    pub fn labelled(self, key: &str, value: &str) -> Self {
        self.with(&format!("{key}={value}"), LABEL_ROOM)
    }

    /// For resources that a user has encoded, and whose list may be in any order.
    pub(crate) fn normalised(mut self) -> Self {
        let named =
            std::mem::take(&mut self.named).into_iter().take(2 * crate::limits::NAMED_RESOURCES);
        named.fold(self, |all, (name, amount)| all.with(&name, amount.min(u32::MAX.into())))
    }

    pub fn without_label(mut self, key: &str) -> Self {
        self.named.retain(|(name, _)| name.split_once('=').is_none_or(|(other, _)| other != key));
        self
    }

    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.named.iter().filter_map(|(name, _)| name.split_once('='))
    }

    /// The named resources that are not labels, such as GPUs.
    pub fn counted(&self) -> impl Iterator<Item = (&str, u64)> {
        self.named
            .iter()
            .map(|(name, amount)| (&**name, *amount))
            .filter(|(name, _)| !name.contains('='))
    }

    pub fn cpus(&self) -> f64 {
        self.millicpus as f64 / 1000.0
    }

    pub fn fits_in(&self, room: &Self) -> bool {
        self.beside(room).all(|(need, have)| need <= have)
    }

    /// How many times these needs fit in `room`, with any fraction.
    pub fn copies_in(&self, room: &Self) -> f64 {
        self.beside(room).map(|(need, have)| have as f64 / need as f64).fold(f64::MAX, f64::min)
    }

    /// How many times these needs fit in `room` once `taken` has been served. The result is
    /// negative if `taken` is more than `room` holds.
    pub fn copies_after(&self, room: &Self, taken: &Self) -> f64 {
        let amounts = self.beside(room).zip(self.beside(taken));
        let copies =
            amounts.map(|((need, have), (_, gone))| (have as f64 - gone as f64) / need as f64);
        copies.fold(f64::MAX, f64::min)
    }

    /// The smallest amount of each resource that is needed. This says which resources a task needs,
    /// but not how much of them.
    pub fn kinds(&self) -> Self {
        let named = self.named.iter().map(|(name, _)| (Arc::clone(name), 1)).collect();
        Self { millicpus: self.millicpus.min(1), memory: self.memory.min(1), named }
    }

    /// Multiplies every amount by `factor`, and rounds it up.
    pub fn scaled(&self, factor: f64) -> Self {
        let scale = |amount: u64| (amount as f64 * factor).ceil() as u64;
        let named = self.named.iter().map(|(name, amount)| (name.clone(), scale(*amount)));
        Self {
            millicpus: scale(self.millicpus),
            memory: scale(self.memory),
            named: named.filter(|(_, amount)| *amount > 0).collect(),
        }
    }

    /// Pairs each amount that `self` needs with the amount that `other` has.
    fn beside<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (u64, u64)> + 'a {
        let fixed = [(self.millicpus, other.millicpus), (self.memory, other.memory)];
        let named = self.named.iter().map(|(name, need)| (*need, other.amount_of(name)));
        fixed.into_iter().chain(named).filter(|(need, _)| *need > 0)
    }

    pub fn amount_of(&self, name: &str) -> u64 {
        self.place_of(name).map_or(0, |place| self.named[place].1)
    }

    fn place_of(&self, name: &str) -> Result<usize, usize> {
        self.named.binary_search_by(|(other, _)| (**other).cmp(name))
    }

    fn set(&mut self, name: &Arc<str>, amount: u64) {
        match (self.place_of(name), amount) {
            (Ok(place), 0) => drop(self.named.remove(place)),
            (Ok(place), _) => self.named[place].1 = amount,
            (Err(_), 0) => {}
            (Err(place), _) => self.named.insert(place, (Arc::clone(name), amount)),
        }
    }

    fn combine(&mut self, other: &Self, operation: fn(u64, u64) -> u64) {
        self.millicpus = operation(self.millicpus, other.millicpus);
        self.memory = operation(self.memory, other.memory);
        for (name, amount) in &other.named {
            self.set(name, operation(self.amount_of(name), *amount));
        }
    }
}

impl AddAssign<&Self> for Resources {
    fn add_assign(&mut self, other: &Self) {
        self.combine(other, u64::saturating_add);
    }
}

/// An amount that would be negative becomes zero.
impl SubAssign<&Self> for Resources {
    fn sub_assign(&mut self, other: &Self) {
        self.combine(other, u64::saturating_sub);
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.cpus(), if self.millicpus == 1000 { "CPU" } else { "CPUs" })?;
        if self.memory > 0 {
            write!(f, ", {} of memory", Size(self.memory))?;
        }
        for (name, amount) in self.counted() {
            write!(f, ", {name} = {amount}")?;
        }
        for (key, value) in self.labels() {
            write!(f, ", the label {key}={value}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scarcest_resource_decides_what_fits() {
        let node = Resources::new(8.0, 1000).with("gpus", 2);
        assert_eq!(Resources::new(1.0, 0).copies_in(&node), 8.0);
        assert_eq!(Resources::new(1.0, 400).copies_in(&node), 2.5);
        assert_eq!(Resources::new(1.0, 0).with("gpus", 1).copies_in(&node), 2.0);
        assert!(!Resources::new(1.0, 0).with("licences", 1).fits_in(&node));
    }

    #[test]
    fn an_overbooked_node_has_negative_room() {
        let (free, queued) = (Resources::new(1.0, 0), Resources::new(5.0, 0));
        assert_eq!(Resources::new(2.0, 0).copies_after(&free, &queued), -2.0);
    }

    #[test]
    fn giving_back_what_was_taken_restores_the_vector() {
        let node = Resources::new(8.0, 1000).with("gpus", 1);
        let task = Resources::new(0.5, 10).with("gpus", 1);
        let mut free = node.clone();
        free -= &task;
        assert_eq!(free, Resources::new(7.5, 990));
        free += &task;
        assert_eq!(free, node);
    }
}

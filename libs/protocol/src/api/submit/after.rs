//! Works out which tasks an entry of `after` stands for, in a graph that has sweeps.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use super::sweep::Expansion;
use crate::placeholder::{self, Filling};
use crate::units::Size;
use crate::{Input, limits};

/// What a dependency takes in memory, apart from the name in it.
const LINK_BYTES: usize = 24;

/// One entry of the submission's `tasks`, and the names of the tasks that it makes.
pub(super) struct Named<'a> {
    /// The name as it was given, with any placeholders.
    pub step: &'a String,
    pub sweep: Option<&'a Rc<Expansion>>,
    pub names: Vec<String>,
}

pub(super) struct Links<'a> {
    steps: HashMap<&'a String, &'a Named<'a>>,
    /// For a step and some placeholders of its name, its tasks by their values of those.
    groups: HashMap<(&'a String, Vec<&'a str>), Groups<'a>>,
}

type Groups<'a> = HashMap<Vec<String>, Vec<&'a String>>;

/// How much more a graph may grow by. It is spent first, so that a few lines cannot fill the memory.
pub(super) struct Budget {
    bytes_left: usize,
}

impl<'a> Links<'a> {
    pub fn new(named: &'a [Named<'a>]) -> Result<Self, String> {
        let mut steps = HashMap::with_capacity(named.len());
        for step in named {
            if steps.insert(step.step, step).is_some() {
                return Err(format!("two tasks are named `{}`", step.step));
            }
        }
        Ok(Self { steps, groups: HashMap::new() })
    }

    /// Adds to `after` the names that `text` stands for, in one task of the step `child`. A name
    /// that is no task's is added all the same, and is refused when the graph is linked.
    pub fn resolve(
        &mut self,
        text: &String,
        child: &Named,
        (ordinal, input): (usize, &Input),
        after: &mut Vec<String>,
        budget: &mut Budget,
    ) -> Result<(), String> {
        let filling = child.sweep.map_or(Filling::Nothing, |sweep| sweep.filling());
        let Some(&parent) = self.steps.get(text) else {
            return add_filled(text, input, filling, after, budget);
        };
        let parents = match (parent.sweep, child.sweep) {
            (None, _) => vec![&parent.names[0]],
            (Some(theirs), Some(ours)) if Rc::ptr_eq(theirs, ours) => vec![&parent.names[ordinal]],
            (Some(theirs), ours) => {
                let in_both = |name: &&str| {
                    theirs.placeholders.contains(name)
                        && ours.is_some_and(|ours| ours.placeholders.contains(name))
                };
                let common: Vec<_> =
                    placeholder::names([parent.step]).into_iter().filter(in_both).collect();
                let values = values_of(&common, input, filling);
                let groups = match self.groups.entry((parent.step, common)) {
                    Entry::Occupied(entry) => entry.into_mut(),
                    Entry::Vacant(entry) => {
                        budget.spend(LINK_BYTES * parent.names.len())?;
                        let groups = group(&parent.names, theirs, &entry.key().1);
                        entry.insert(groups)
                    }
                };
                groups.get(&values).cloned().unwrap_or_default()
            }
        };
        if parents.is_empty() {
            return add_filled(text, input, filling, after, budget);
        }
        budget.spend(parents.iter().map(|name| LINK_BYTES + name.len()).sum())?;
        after.extend(parents.into_iter().cloned());
        Ok(())
    }
}

fn add_filled(
    text: &str,
    input: &Input,
    filling: Filling,
    after: &mut Vec<String>,
    budget: &mut Budget,
) -> Result<(), String> {
    budget.check_filling(text.matches('{').count(), input)?;
    let name = placeholder::fill(text, input, filling);
    budget.spend(LINK_BYTES + name.len())?;
    after.push(name);
    Ok(())
}

fn group<'a>(names: &'a [String], sweep: &Expansion, by: &[&str]) -> Groups<'a> {
    let mut groups = Groups::new();
    for (ordinal, name) in (0..).zip(names) {
        let values = values_of(by, &sweep.inputs.get(ordinal), sweep.filling());
        groups.entry(values).or_default().push(name);
    }
    groups
}

fn values_of(placeholders: &[&str], input: &Input, filling: Filling) -> Vec<String> {
    placeholders.iter().map(|name| placeholder::value_of(name, input, filling)).collect()
}

impl Default for Budget {
    fn default() -> Self {
        Self { bytes_left: limits::SUBMISSION_BYTES }
    }
}

impl Budget {
    pub fn spend(&mut self, bytes: usize) -> Result<(), String> {
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or_else(too_large)?;
        Ok(())
    }

    /// Checks that there is room to fill in this many placeholders, however long their values are.
    pub fn check_filling(&self, placeholders: usize, input: &Input) -> Result<(), String> {
        let most = placeholders * input.text().map_or(0, str::len);
        if most > self.bytes_left { Err(too_large()) } else { Ok(()) }
    }
}

fn too_large() -> String {
    format!(
        "with its sweeps written out, the graph's commands and dependencies exceed {}; split it, \
         or put one task between two large sweeps",
        Size(limits::SUBMISSION_BYTES as u64)
    )
}

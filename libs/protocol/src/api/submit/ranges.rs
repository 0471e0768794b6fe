//! Ranges of whole numbers, such as `1-9`, `0-100:5` or `7`, separated by commas.

use crate::api::lists::{too_many_listed, too_many_tasks};
use crate::{Inputs, limits};

/// Every `step`th number from `first`, up to `last` at most.
#[derive(Clone, Copy)]
struct NumberRange {
    first: u64,
    last: u64,
    step: u64,
}

impl NumberRange {
    /// Reads the numbers of a range, without checking that they make sense.
    fn read(text: &str) -> Option<Self> {
        let (bounds, step) = text.split_once(':').unwrap_or((text, "1"));
        let (first, last) = bounds.split_once('-').unwrap_or((bounds, bounds));
        let number = |text: &str| text.trim().parse().ok();
        Some(Self { first: number(first)?, last: number(last)?, step: number(step)? })
    }

    fn parse(text: &str) -> Result<Self, String> {
        match Self::read(text) {
            Some(Self { first, last, .. }) if last < first => {
                Err(format!("the range `{text}` runs backwards; write {last}-{first}"))
            }
            Some(range) if range.step > 0 => Ok(range),
            _ => {
                Err(format!("`{text}` is not a range; write one like 1-1000, 0-100:5 or 1,4,10-20"))
            }
        }
    }

    /// How many numbers follow the first.
    fn steps(self) -> u64 {
        (self.last - self.first) / self.step
    }
}

/// Makes one input for each number, in rising order. The ranges may not overlap.
pub(super) fn parse(text: &str) -> Result<Inputs, String> {
    if text.split(',').nth(limits::LISTED_TASKS).is_some() {
        return Err(too_many_listed());
    }
    let mut ranges = text.split(',').map(NumberRange::parse).collect::<Result<Vec<_>, _>>()?;
    ranges.sort_unstable_by_key(|range| (range.first, range.step, range.last));
    let mut inputs = Inputs::default();
    for range in ranges {
        if inputs.count() > 0 && inputs.index(inputs.count() - 1) >= range.first {
            return Err(format!("the ranges overlap at {}", range.first));
        }
        if range.steps() >= u64::from(limits::TASKS_PER_JOB - inputs.count()) {
            return Err(too_many_tasks());
        }
        inputs.extend(range.first, range.step, range.steps() as u32 + 1);
    }
    Ok(inputs)
}

/// Whether a parameter's text holds a range, and so is not a list of words. Single numbers count as
/// words, and so do dates and months such as `2024-11`.
pub(super) fn has_range(text: &str) -> bool {
    let is_month = |part: &str| part.trim().split('-').map(str::len).eq([4, 2]);
    text.split(',')
        .any(|part| part.contains('-') && NumberRange::read(part).is_some() && !is_month(part))
}

/// The number of digits to which all the numbers are padded, which for `01-12` is 2. It is 0 if no
/// bound has a leading zero.
pub(super) fn padded_width(text: &str) -> u8 {
    let without_steps = text.split(',').flat_map(|part| part.split(':').take(1));
    let bounds = without_steps.flat_map(|part| part.split('-')).map(str::trim);
    let padded = bounds.filter(|bound| bound.len() > 1 && bound.starts_with('0'));
    padded.map(str::len).max().unwrap_or(0).min(u8::MAX.into()) as u8
}

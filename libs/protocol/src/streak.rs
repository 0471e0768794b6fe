//! The values of a streak: consecutive calls that each soon returned a short value.
//!
//! A worker packs them, and they stay packed through its node, the controller and the journal. So all
//! of those handle one result where they would otherwise handle a thousand.

use std::iter;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

/// One or more entries. Each has a call's run time in nanoseconds, in 32 bits, the length of its value,
/// in 16 bits, and that value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Bytes", into = "Bytes")]
pub struct Streak {
    packed: Bytes,
    count: u32,
}

impl Streak {
    /// What each entry takes, besides its value.
    pub const HEADER_BYTES: usize = 6;
    /// The most that a worker packs for one launch.
    pub const BYTES_MAX: usize = u16::MAX as usize;
    /// The header of an entry that can never be whole. In a worker's log it ends a streak.
    pub const BREAK: [u8; Self::HEADER_BYTES] = [u8::MAX; _];

    /// Appends an entry, whose value must be shorter than [`BYTES_MAX`](Self::BYTES_MAX).
    pub fn pack(mut to: impl BufMut, ran: Duration, value: &[u8]) {
        to.put_u32(ran.as_nanos().try_into().unwrap_or(u32::MAX));
        to.put_u16(value.len() as u16);
        to.put_slice(value);
    }

    /// Takes the whole entries from the start of `bytes`. Returns `None` if there is none.
    pub fn take_from(bytes: &mut Bytes) -> Option<Self> {
        let (count, length) = entries(bytes).fold((0, 0), |(count, length), (_, value)| {
            (count + 1, length + Self::HEADER_BYTES + value.len())
        });
        (count > 0).then(|| Self { packed: bytes.split_to(length), count })
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn bytes(&self) -> usize {
        self.packed.len()
    }

    pub fn run_times(&self) -> impl Iterator<Item = Duration> {
        entries(&self.packed).map(|(ran, _)| ran)
    }

    pub fn values(&self) -> impl Iterator<Item = Bytes> {
        entries(&self.packed).map(|(_, value)| self.packed.slice_ref(value))
    }
}

fn entries(mut packed: &[u8]) -> impl Iterator<Item = (Duration, &[u8])> {
    iter::from_fn(move || {
        let ran = Duration::from_nanos(packed.try_get_u32().ok()?.into());
        let length = packed.try_get_u16().ok()?;
        Some((ran, packed.split_off(..length.into())?))
    })
}

impl TryFrom<Bytes> for Streak {
    type Error = &'static str;

    fn try_from(mut packed: Bytes) -> Result<Self, Self::Error> {
        Self::take_from(&mut packed).filter(|_| packed.is_empty()).ok_or("a streak is cut short")
    }
}

impl From<Streak> for Bytes {
    fn from(streak: Streak) -> Self {
        streak.packed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_streak_ends_at_a_break_or_at_an_entry_that_is_cut_short() {
        let mut log = Vec::new();
        Streak::pack(&mut log, Duration::from_nanos(7), b"one");
        Streak::pack(&mut log, Duration::from_nanos(9), b"");
        log.extend(Streak::BREAK);
        Streak::pack(&mut log, Duration::ZERO, b"three");
        let mut log = Bytes::from(log);

        let streak = Streak::take_from(&mut log).unwrap();
        assert_eq!(streak.values().collect::<Vec<_>>(), ["one", ""]);
        assert_eq!(streak.run_times().sum::<Duration>(), Duration::from_nanos(16));
        assert_eq!(Streak::take_from(&mut log), None);
        log.advance(Streak::HEADER_BYTES);
        assert!(Streak::try_from(log.slice(..log.len() - 1)).is_err());
        assert_eq!(Streak::try_from(log).unwrap().count(), 1);
    }
}

//! The 2n + 1 actions.

use dunlin_protocol::ActionKind;

/// How many neighbours a policy sees. A node with more shows it those with the most room.
pub const NEIGHBOURS: usize = 8;
pub const ACTIONS: usize = 2 * NEIGHBOURS + 1;

/// A neighbour is named by its place in [`Situation::neighbours`](crate::Situation::neighbours).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Keep the task, and start it as soon as it fits.
    Wait,
    /// Probe this neighbour and one other.
    Forward(usize),
    /// Give the task to this neighbour.
    Hop(usize),
}

impl Action {
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        (0..ACTIONS).filter_map(Self::from_index)
    }

    /// Its place in the model's output.
    pub fn index(self) -> usize {
        match self {
            Self::Wait => 0,
            Self::Forward(neighbour) => 1 + neighbour,
            Self::Hop(neighbour) => 1 + NEIGHBOURS + neighbour,
        }
    }

    pub fn from_index(index: usize) -> Option<Self> {
        match index {
            0 => Some(Self::Wait),
            1..=NEIGHBOURS => Some(Self::Forward(index - 1)),
            _ => (index < ACTIONS).then(|| Self::Hop(index - 1 - NEIGHBOURS)),
        }
    }

    pub fn kind(self) -> ActionKind {
        match self {
            Self::Wait => ActionKind::Wait,
            Self::Forward(_) => ActionKind::Forward,
            Self::Hop(_) => ActionKind::Hop,
        }
    }
}

/// The actions that the node would carry out, one bit each. Waiting is always among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Legal(pub u32);

impl Legal {
    pub const WAIT: Self = Self(1);

    pub fn allow(&mut self, action: Action) {
        self.0 |= 1 << action.index();
    }

    pub fn allows(self, action: Action) -> bool {
        self.0 & (1 << action.index()) != 0
    }

    pub fn actions(self) -> impl Iterator<Item = Action> + Clone {
        Action::all().filter(move |action| self.allows(*action))
    }

    /// The action with the highest score, or of equals the first. The fused probabilities are too
    /// even to sample from.
    pub fn best(self, scores: &[f32; ACTIONS]) -> Action {
        let better_first = |a: &Action, b: &Action| scores[b.index()].total_cmp(&scores[a.index()]);
        self.actions().min_by(better_first).unwrap_or(Action::Wait)
    }

    /// The neighbours that may be probed.
    pub fn forwards(self) -> impl Iterator<Item = usize> + Clone {
        (0..NEIGHBOURS).filter(move |neighbour| self.allows(Action::Forward(*neighbour)))
    }
}

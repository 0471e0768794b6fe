//! What a node can do with a task: let it wait, or forward or hop it to one of the neighbours.

use dunlin_protocol::ActionKind;

/// How many neighbours a policy sees. If a node has more, these are the ones with the most room.
pub const NEIGHBOURS: usize = 8;
pub const ACTIONS: usize = 2 * NEIGHBOURS + 1;

/// A neighbour is named by its index in [`Situation::neighbours`](crate::Situation::neighbours).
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

    /// The action's index in the model's output.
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

/// The action that a policy would take.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Proposal {
    pub action: Action,
    /// For a forward, the other neighbour to probe.
    pub second_probe: Option<usize>,
}

impl Proposal {
    pub fn forward(first: usize, second_probe: Option<usize>) -> Self {
        Self { action: Action::Forward(first), second_probe }
    }
}

impl From<Action> for Proposal {
    fn from(action: Action) -> Self {
        Self { action, second_probe: None }
    }
}

/// The actions that the node allows, with one bit for each index. Waiting is always among them.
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

    /// The legal action with the highest score, or the first of those that tie. The action is not
    /// sampled, because the probabilities that the model gives are too close to each other for that.
    pub fn best(self, scores: &[f32; ACTIONS]) -> Action {
        let better_first = |a: &Action, b: &Action| scores[b.index()].total_cmp(&scores[a.index()]);
        self.actions().min_by(better_first).unwrap_or(Action::Wait)
    }

    /// The neighbours that may be probed.
    pub fn forwards(self) -> impl Iterator<Item = usize> + Clone {
        (0..NEIGHBOURS).filter(move |neighbour| self.allows(Action::Forward(*neighbour)))
    }
}

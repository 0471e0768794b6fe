//! The agent's state machine. It has no sockets, clocks or threads: a driver hands it
//! [`Event`]s and carries out its [`Effect`]s.
//!
//! Most events only record what happened. The work is done at the next [`Event::Tick`], which
//! [`Node::next_deadline`] asks for at once. So whatever arrives together is decided and sent
//! together, and nothing waits for a batch to fill.
//!
//! [`Node`] routes each event to these parts:
//!
//! | Module | Job |
//! |---|---|
//! | `controller` | Refuses the orders of a controller that has been replaced |
//! | `admission` | Lets each task batch in once |
//! | `scheduler` | Holds the node's tasks, and gives out its room |
//! | `placer` | Asks the policy whether a queued task should wait, probe or hop |
//! | `objects` | Knows which objects are here, and which to fetch, store or drop |
//! | `tenure` | Knows when a temporary node is to stop its tasks, retire and leave |
//! | `reporter` | Writes the reports to the controller |
//! | `comms` | Collects what the other parts have to send, and knows the neighbours' states |

mod admission;
mod comms;
mod controller;
mod interface;
mod node;
mod objects;
mod placer;
mod reporter;
mod scheduler;
mod settings;
mod task;
mod tenure;
#[cfg(test)]
mod tests;

pub use crate::interface::{Effect, Event, Gauges, Identity, ObjectStore};
pub use crate::node::Node;
pub use crate::settings::Settings;
pub use crate::tenure::Terms;

//! The envelope in which orders and notes reach a node.

use serde::{Deserialize, Serialize};

use super::{NodeState, Note, Order};
use crate::{Epoch, NodeId};

/// Everything that arrives on a node's subjects.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToNode {
    Orders { epoch: Epoch, orders: Vec<Order> },
    Notes { from: NodeId, state: NodeState, notes: Vec<Note> },
}

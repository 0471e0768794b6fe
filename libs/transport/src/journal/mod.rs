//! The journal: one stream, which is appended to by compare-and-set.
//!
//! An entry of any size is split into parts of one message each. If an entry's last part is missing,
//! the entry was never acknowledged, and it is skipped. The last part of a checkpoint has a subject of
//! its own, by which a reader finds where to begin.
//!
//! | When a message | The reader |
//! |---|---|
//! | cannot be loaded by the server | asks for it again |
//! | stays missing | reports it as damage, and skips it |
//! | is intact but not understood | fails permanently, since going on would lose what it holds |

mod part;
mod reader;
mod writer;

pub use reader::{Loss, Reader};
pub use writer::{Deposed, Writer};

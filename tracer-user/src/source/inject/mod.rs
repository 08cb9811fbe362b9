//! What inject-lib sees from inside a process. `docs/attach.md` has the protocol.

mod agents;
mod args;
mod attachment;
mod calls;
mod context;
mod correlation;
mod decoder;
mod link;
mod preload;
mod registers;
mod resident;
mod submits;
mod sweep;
mod threads;
mod totals;
mod window;
mod words;

pub use self::args::{Args, AttachConfig};
pub use self::attachment::Attachment;
pub use self::context::Context;
pub use self::preload::{Preload, tool_environment};
pub use self::words::NOT_INITIALISED;
pub(super) use self::words::fault as describe_fault;

#[cfg(test)]
use crate::source::driver::seeded;

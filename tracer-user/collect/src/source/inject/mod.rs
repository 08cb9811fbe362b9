//! What inject-lib sees from inside a process. `docs/attach.md` has the protocol.

mod agents;
mod attachment;
mod calls;
mod config;
mod context;
mod correlation;
mod decoder;
mod library;
mod memfd;
mod preload;
mod records;
mod registers;
mod resident;
mod submits;
mod sweep;
mod threads;
mod totals;
mod window;
mod words;

pub use self::attachment::Attachment;
pub use self::config::{AttachConfig, CaptureConfig, Pattern, TimingLevel};
pub use self::context::Context;
pub use self::preload::{Preload, tool_environment};
pub use self::words::NOT_INITIALISED;

#[cfg(test)]
use test_support::seeded;

//! What inject-lib sees from inside a process. `docs/internals/attach.md` has the protocol.

mod agents;
mod attachment;
mod calls;
mod clock_map;
mod collectives;
mod config;
mod context;
mod decoder;
mod hooked;
mod inside;
mod library;
mod memfd;
mod preload;
mod range_window;
mod ranges;
mod recent;
mod records;
mod registers;
mod resident;
mod sites;
mod submits;
mod sweep;
mod thread_ids;
mod totals;
mod window;
mod wording;

pub use self::attachment::Attachment;
pub use self::config::{AttachConfig, CaptureConfig, Pattern, StackKinds, TimingLevel};
pub use self::context::RecordContext;
pub use self::preload::{Preload, tool_environment};
pub(crate) use self::sites::from_site;
pub use self::wording::NOT_INITIALISED;

#[cfg(test)]
use test_support::seeded;

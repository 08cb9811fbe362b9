//! Finding the processes that have the runtime mapped. All of this works without root, for
//! one's own processes.

mod installed;
mod roster;
mod runtime;
mod tree;

pub use self::installed::installed_runtimes;
pub(super) use self::installed::{is_runtime_name, runtimes_in};
pub(super) use self::roster::{Member, Roster};
pub(super) use self::runtime::{MappedRuntime, RuntimeFile};
pub(super) use self::tree::exit_of;

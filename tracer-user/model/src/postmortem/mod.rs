//! How each process ended and why.

mod allocations;
mod evidence;
mod fault_story;
mod live_evidence;
mod replay;
mod subject;
mod verdict;
mod wording;

pub use self::allocations::NEARBY_BYTES;
pub use self::fault_story::{Basis, FaultStory};
pub(crate) use self::fault_story::{first_fault, note_site_of_fault};
pub(crate) use self::live_evidence::LiveEvidence;
pub use self::verdict::{Ending, Failure, Outcome, Verdict};
pub use self::wording::{fault_kind, who};

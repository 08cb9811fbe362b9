//! Runs the sources on live processes, and merges what they yield into one stream of events.

mod call_filter;
pub mod counters;
pub mod embedded;
mod fault_reasons;
pub mod session;
pub mod source;

pub use self::call_filter::CallFilter;
pub use self::source::sampler::once::read_stacks;

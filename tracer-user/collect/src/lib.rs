//! Runs the sources on live processes, and merges what they yield into one stream of events.

pub mod counters;
pub mod embedded;
pub mod session;
pub mod source;

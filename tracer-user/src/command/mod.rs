//! One module a command.

pub mod agents;
pub mod counters;
pub mod diff;
pub mod dump;
pub mod export;
pub mod extract;
pub mod replay;
pub mod report;

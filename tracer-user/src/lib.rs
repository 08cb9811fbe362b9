//! The parts of the `hsatop` program. Its commands and JSON are the stable interface; this
//! library exists for the binary and its benchmarks.
//!
//! Data flows one way: [`source`]s yield [`event`]s, which [`store`] records and [`model`] folds
//! into a [`snapshot`], which each [`view`] renders.

#![doc(hidden)]

pub mod cli;
pub mod clock;
pub mod command;
pub mod control;
pub mod counters;
pub mod doctor;
mod embedded;
pub mod event;
pub mod export;
pub mod loader;
pub mod model;
pub mod moment;
mod output;
pub mod postmortem;
pub mod runtime;
pub mod session;
pub mod snapshot;
pub mod source;
pub mod store;
pub mod target;
pub mod text;
pub mod view;

/// Writes a line to stderr. Unlike `eprintln!`, it outlives a terminal that has hung up.
macro_rules! warn_user {
    ($($format:tt)*) => {{
        use std::io::Write;
        writeln!(std::io::stderr(), "hsatop: {}", format_args!($($format)*)).ok();
    }};
}
pub(crate) use warn_user as warn;

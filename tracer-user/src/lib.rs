//! The `hsatop` program. Its commands and JSON are the stable interface; this library is none.
//!
//! Data flows one way: `source`s yield `event`s, which `store` records and `model` folds into a
//! `snapshot`, which each `view` renders.

#![doc(hidden)]

mod cli;
mod clock;
mod command;
mod control;
mod counters;
mod doctor;
mod embedded;
mod event;
mod export;
mod loader;
mod model;
mod moment;
mod output;
mod postmortem;
mod privileges;
mod progress;
mod runtime;
mod session;
mod snapshot;
mod source;
mod store;
mod target;
mod text;
mod view;

pub use self::cli::main;

/// For this package's tests and benchmark, which make up recordings and read them back.
pub mod testing {
    pub use crate::clock::{SECOND_NS, now_ns, read_ns};
    pub use crate::event::*;
    pub use crate::model::Model;
    pub use crate::postmortem::{Folded, Verdict};
    pub use crate::source::file::Playback;
    pub use crate::store::synthetic::{PID, START_NS, Stream};
    pub use crate::store::{Options, Recorder, Recording, Window};
}

/// Writes a line to stderr. Unlike `eprintln!`, it outlives a terminal that has hung up.
macro_rules! warn_user {
    ($($format:tt)*) => {{
        use std::io::Write;
        writeln!(std::io::stderr(), "hsatop: {}", format_args!($($format)*)).ok();
    }};
}
pub(crate) use warn_user as warn;

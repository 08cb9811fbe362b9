//! What hsatop needs of the machine for itself: the clock, its privileges, and its user's files.

pub mod accounts;
pub mod clock;
pub mod limits;
pub mod output;
pub mod privileges;

/// Writes a line to stderr. Unlike `eprintln!`, it outlives a terminal that has hung up.
#[macro_export]
macro_rules! warn {
    ($($format:tt)*) => {{
        use std::io::Write;
        writeln!(std::io::stderr(), "hsatop: {}", format_args!($($format)*)).ok();
    }};
}

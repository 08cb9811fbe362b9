//! Views of a [`crate::snapshot::Snapshot`]. The TUI and plain text draw the same [`tables`].

pub mod json;
pub mod prometheus;
pub mod table;
pub mod tables;
pub mod text;
pub mod tui;

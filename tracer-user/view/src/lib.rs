//! Views of a [`hsatop_model::snapshot::Snapshot`]. The TUI and plain text draw the same [`tables`].

pub mod annotation;
pub mod cluster;
pub mod export;
mod flame;
pub mod json;
pub mod prometheus;
pub mod report;
pub mod stacks;
pub mod table;
pub mod tables;
pub mod text;
pub mod tui;

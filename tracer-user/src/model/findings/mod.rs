//! Draws conclusions from a snapshot.

use crate::snapshot::Snapshot;

/// Fills in the findings of the machine and of each process.
pub fn assess(_: &mut Snapshot) {}

//! The only thing that flows back from a view to the sources.

use serde::{Deserialize, Serialize};

use crate::Pid;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Control {
    /// To the process and to its descendants.
    Attach(Pid),
    Detach(Pid),
    /// Stop or resume capturing, staying attached.
    PauseCapture(Pid, bool),
    /// Collect these counters or presets, attaching first if need be; none turns them off.
    Counters(Pid, Vec<String>),
    /// Report every call singly, or go back to what `--calls` said.
    LogAllCalls(bool),
    /// Save the last minutes to a new file in the current directory; a notice names it.
    SaveRecent,
}

/// The same from a view of many hosts, each by its place among them.
#[derive(Clone, Debug, PartialEq)]
pub enum ClusterControl {
    On(usize, Control),
    /// The single events of this host are being looked at. Those of the others are only summed.
    Follow(usize),
}

//! The only thing that flows back from a view to the sources.

use crate::Pid;

#[derive(Clone, Debug, PartialEq)]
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

//! Where events come from. A source knows no view.

pub mod code_objects;
pub mod driver;
pub mod inject;
pub mod launch;
mod pace;
pub mod peek;
pub mod probe;

use hsatop_event::GpuInfo;
use hsatop_target::discovery::GpuProcess;

/// One pass over the sources, some tens of times a second. None of them may block.
#[derive(Clone, Copy, Debug)]
pub struct Round<'a> {
    pub now_ns: u64,
    /// An interval ends with this round: report all that is otherwise only accumulated.
    pub ends_interval: bool,
    pub targets: &'a [GpuProcess],
    pub gpus: &'a [GpuInfo],
}

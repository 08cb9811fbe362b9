//! What a collection does with its GPUs.

use std::time::Duration;

use super::bracketed::Bracketed;
use super::program::CounterProgram;
use super::stream::StreamProgram;
use super::trace::TraceProgram;
use crate::ffi::rocr::Alive;

pub enum CounterWork {
    Kernels(CounterProgram),
    Trace(TraceProgram),
    /// With the time between samples.
    WholeGpus(CounterProgram, Duration),
    /// The counters' program is there only for its packet that has a queue counted.
    Stream(CounterProgram, StreamProgram),
}

impl CounterWork {
    /// For what is measured in the application's queues.
    pub fn bracketed(&mut self) -> Option<&mut dyn Bracketed> {
        match self {
            Self::Kernels(program) => Some(program),
            Self::Trace(program) => Some(program),
            Self::WholeGpus(..) | Self::Stream(..) => None,
        }
    }

    /// For what is measured from a queue of our own.
    pub fn of_whole_gpus(&mut self) -> Option<&mut CounterProgram> {
        match self {
            Self::WholeGpus(program, _) | Self::Stream(program, _) => Some(program),
            Self::Kernels(_) | Self::Trace(_) => None,
        }
    }

    pub fn is_of_whole_gpus(&self) -> bool {
        matches!(self, Self::WholeGpus(..) | Self::Stream(..))
    }

    pub fn passes(&self) -> usize {
        match self {
            Self::Kernels(program) => program.passes(),
            _ => 1,
        }
    }

    /// No packet of it may be in flight.
    pub fn free(self, alive: Alive) {
        match self {
            Self::Kernels(program) | Self::WholeGpus(program, _) => program.free(alive),
            Self::Trace(program) => program.free(alive),
            Self::Stream(program, stream) => {
                program.free(alive);
                stream.free(alive);
            }
        }
    }
}

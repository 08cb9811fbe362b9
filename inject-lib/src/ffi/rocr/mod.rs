//! ROCr, the HSA runtime: its tables, its lives, and what it makes.

mod agent;
mod arena;
pub(super) mod call;
mod connection;
#[cfg(test)]
pub mod fake;
mod find_tables;
mod gpu_queue;
mod life;
mod loader;
mod own_queue;
mod profiling;
mod queue;
mod queue_destruction;
mod queue_object;
mod runtime;
mod signal;
mod signal_memory;
pub mod slots;
mod tracker;

pub use self::agent::{KeptAgent, RocrAgent};
pub use self::arena::{Arena, Buffer};
pub(crate) use self::call::id;
pub use self::call::{SUCCESS, runtime_has};
pub use self::connection::{Connection, Reference, create_lock, with_lock};
pub(super) use self::connection::{detach_forked_child, shut_down};
pub use self::find_tables::Tables;
pub use self::gpu_queue::GpuQueue;
pub use self::life::Alive;
pub(super) use self::life::Life;
pub use self::loader::{Executable, KernelSymbol, LoadedCode};
pub use self::own_queue::OwnQueue;
pub use self::profiling::start_profiling_copies;
pub use self::queue::{QueueHandle, QueueRef};
pub use self::queue_destruction::{QueueDestruction, find_handler_thread};
pub use self::runtime::Rocr;
pub(super) use self::signal::before_destruction as before_signal_destruction;
pub use self::signal::{RocrSignal, SignalHandle};
pub use self::signal_memory::{SignalBlock, pin};
pub use self::tracker::QueueTracker;
pub(super) use self::tracker::error_callback_of;

//! All of the library's `unsafe`: the runtime, HIP, aqlprofile, the driver, Linux and our own
//! memory, behind handles that safe code cannot forge.
//!
//! - A handle on something of the runtime's is made in one of two ways. A function in [`shims`]
//!   makes it from the arguments of a call, and it lasts for that call. Or it is made after a test
//!   of the address by Linux, which cannot fault.
//! - What has to outlast a call is kept in a type that notices when the thing is gone:
//!   [`rocr::QueueTracker`] for a queue, and a `Life` for all that ends with the runtime.
//! - Nothing here imports the modules above. The shims call them through the traits
//!   [`shims::Hooks`] and [`entry::Entry`].
//!
//! The fence is around what the CPU does. A packet that is written to a queue is run by the GPU,
//! and its sense is the writer's concern. The application is trusted to use its own handles
//! rightly.

pub mod aqlprofile;
pub mod atomics;
pub mod counter_stream;
pub mod cpu;
pub mod dispatch_table;
pub mod driver;
pub mod entry;
pub mod hip;
pub mod linux;
pub mod loaded;
pub mod own_memory;
pub mod own_stack;
mod patch;
pub mod pinned;
pub mod python;
pub mod rocr;
pub mod roctx;
pub mod shared_memory;
pub mod shims;
pub mod socket;
pub mod stack;

pub(crate) use self::entry::export_entry_points;

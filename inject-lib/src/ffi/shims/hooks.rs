//! What the shims call, and how they pass a call on.

use tracer_common::catalogue::{Function, FunctionId};

use crate::ffi::rocr::slots::CoreFunction;
use crate::ffi::rocr::{
    Alive, Executable, QueueDestruction, QueueHandle, Rocr, SignalHandle, call,
};

/// Passes the application's call on with its own arguments, and gives the result.
pub trait Forward: FnOnce() -> u64 {}

impl<F: FnOnce() -> u64> Forward for F {}

/// An asynchronous copy that is about to be submitted.
pub struct Transfer {
    pub bytes: u64,
    /// Agents' handles. Zero stands for the host.
    pub source: u64,
    pub destination: u64,
    pub signal: u64,
}

/// `hsa_amd_event_t`.
pub struct SystemEvent {
    pub kind: u32,
    pub agent: u64,
    pub details: [u64; 2],
}

/// The start or the end of an operation on a queue's scratch memory.
pub struct ScratchEvent {
    /// A place in `SCRATCH_OPERATIONS`.
    pub operation: usize,
    pub is_start: bool,
    /// Zero at the start.
    pub queue_id: u64,
    /// At the end of an allocation, the index of the dispatch and the bytes.
    pub allocation: Option<[u64; 2]>,
}

/// What the rest of the library does when the application or the runtime calls. Each is called
/// whether or not hsatop is attached, on the caller's stack, and must not panic.
pub trait Hooks: 'static {
    /// Whether a hook has anything to do. The shims ask before any work of their own.
    fn is_attached() -> bool;
    /// The same, and the runtime is open.
    fn is_timing() -> bool;

    /// False between the windows of an attach that samples.
    fn counts_launches() -> bool;
    /// Whether the hook can then be left out too, for a reservation or for a store to this signal.
    fn passes_over(stored: Option<SignalHandle>) -> bool;

    /// Counts a hot call that needs nothing more. False if it has to go through `trace`.
    fn only_count(function: FunctionId) -> bool;
    fn trace(function: &Function, arguments: &[u64], forward: impl Forward) -> u64;

    fn runtime_initialised(alive: Alive);
    /// Under the lock, before each `hsa_shut_down`.
    fn runtime_may_end(rocr: &Rocr);
    /// Under the lock, after the last one.
    fn runtime_ended();

    fn executable_frozen(rocr: &Rocr, executable: Executable);
    /// `kernels` are the addresses of its descriptors, if any of them has been looked up.
    fn executable_ending(rocr: &Rocr, executable: u64, kernels: &[u64]);

    fn queue_created(queue: QueueHandle, agent: u64);
    fn destroy_queue(destruction: QueueDestruction) -> u64;
    /// Whether the queue's profiling has to stay on, whatever the application asks for.
    fn needs_profiling(queue: u64) -> bool;
    fn add_write_index(queue: QueueHandle, slots: u64, forward: impl Forward) -> u64;
    fn swap_write_index(queue: QueueHandle, old: u64, new: u64, forward: impl Forward) -> u64;
    fn before_storing_write_index(queue: QueueHandle, index: u64);

    /// Deals with the usual doorbell. False if the store has to go through `store_signal`.
    fn ring_quickly(function: CoreFunction, signal: SignalHandle, value: u64) -> bool;
    fn store_signal(
        function: CoreFunction,
        signal: SignalHandle,
        value: u64,
        forward: impl Forward,
    ) -> u64;
    /// Before an addition or a subtraction.
    fn before_adjusting_signal(alive: Alive, signal: u64);
    /// Before any other operation that writes the value.
    fn before_changing_signal(alive: Alive, signal: u64);
    fn before_destroying_signal(alive: Alive, signal: u64);
    fn signal_loaded(alive: Alive, signal: u64, value: i64);
    fn signal_awaited(alive: Alive, signal: u64);

    fn copy(alive: Alive, describe: impl FnOnce() -> Transfer, forward: impl Forward) -> u64;
    fn before_batch_copy(alive: Alive);

    fn system_event(alive: Alive, event: SystemEvent);
    fn queue_error(queue: QueueHandle, status: u32);
    fn scratch_event(describe: impl FnOnce() -> ScratchEvent);
}

/// Passes a call on to what its slot held before us.
///
/// # Safety
/// These must be the application's own arguments for this function.
#[inline(always)]
pub(super) unsafe fn forward<const ID: u16, const N: usize>(arguments: [u64; N]) -> u64 {
    // SAFETY: the caller's promise.
    unsafe { call::call(FunctionId(ID), arguments) }
}

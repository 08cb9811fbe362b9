//! The library that hsatop loads into a running process. `docs/attach.md` has the protocol.
//!
//! Hooks run on the application's threads. For each packet they take no lock, allocate nothing
//! and make no system call; the first sight of a queue, a kernel or a page of signals takes the
//! slow path, [`Process::with_runtime`](process::Process::with_runtime). One thread of ours, the
//! collector, does the rest, and sleeps between attaches.

// First, for its macros.
#[macro_use]
mod hsa;

mod agents;
mod api_trace;
mod clocks;
mod code_objects;
mod collector;
mod counters;
mod entry;
mod faults;
mod hip;
mod hooks;
mod loaded;
mod memory;
mod names;
mod process;
mod queue;
mod runtime;
mod session;
mod stack;
mod sys;
mod table;
mod thread;
mod timing;

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Keeps a panic from the application: the library goes dormant instead.
#[inline(always)]
fn guard<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work))
        .map_err(|_| process::give_up())
        .ok()
}

//! The library that hsatop loads into a running process.
//! `docs/internals/attach.md` has the protocol.
//!
//! Hooks run on the application's threads. For each packet they take no lock, allocate nothing
//! and make no system call. The first sight of a queue, a kernel or a page of signals is slower,
//! and the first two take the library's one lock. One thread of ours, the collector, does the
//! rest, and sleeps between attaches.
//!
//! All `unsafe` is in [`ffi`], which gives the other modules typed handles. A module imports only
//! from those that are listed before it.

#[forbid(unsafe_code)]
mod guard;

#[forbid(unsafe_code)]
mod hash;

#[expect(
    unsafe_code,
    reason = "the one way to the runtime, Linux and raw memory"
)]
mod ffi;

#[forbid(unsafe_code)]
mod output;

#[forbid(unsafe_code)]
mod windows;

#[forbid(unsafe_code)]
mod agents;

#[forbid(unsafe_code)]
mod clocks;

#[forbid(unsafe_code)]
mod code_objects;

#[forbid(unsafe_code)]
mod kernel_names;

#[forbid(unsafe_code)]
mod other_tools;

#[forbid(unsafe_code)]
mod sites;

#[forbid(unsafe_code)]
mod origin;

#[forbid(unsafe_code)]
mod api_trace;

#[forbid(unsafe_code)]
mod libraries;

#[forbid(unsafe_code)]
mod cells;

#[forbid(unsafe_code)]
mod queues;

#[forbid(unsafe_code)]
mod timing;

#[forbid(unsafe_code)]
mod faults;

#[forbid(unsafe_code)]
mod counters;

#[forbid(unsafe_code)]
mod adoption;

#[forbid(unsafe_code)]
mod process;

#[forbid(unsafe_code)]
mod sampled;

#[forbid(unsafe_code)]
mod library_hooks;

#[forbid(unsafe_code)]
mod session;

#[forbid(unsafe_code)]
mod collector;

#[forbid(unsafe_code)]
mod hooks;

#[forbid(unsafe_code)]
mod entry;

#[cfg(test)]
#[forbid(unsafe_code)]
mod structure;

ffi::export_entry_points!(entry::Library);

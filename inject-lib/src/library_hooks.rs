//! What the library does when the application calls HIP, RCCL or roctx. While it is dormant, each call
//! is only passed on.

use tracer_common::catalogue::Function;

use crate::api_trace::{hip, ranges, rccl};
use crate::ffi::dispatch_table::wrappers::CallHooks;
use crate::ffi::roctx::RoctxHooks;
use crate::output::Output;
use crate::process::{self, ProcessState};
use crate::{sampled, windows};

pub struct LibraryTracing;

#[inline(always)]
fn attached() -> Option<&'static Output> {
    process::active().map(ProcessState::output)
}

impl CallHooks for LibraryTracing {
    #[inline(always)]
    fn passes_launch() -> bool {
        windows::pass_hip_launch()
    }

    #[inline(always)]
    fn follows_launch() -> bool {
        sampled::count_launch(false);
        windows::is_open()
    }

    #[inline(always)]
    fn begin(function: &Function, words: &[u64], stream: u64) -> bool {
        attached().is_some_and(|output| match function.id.is_rccl() {
            true => rccl::begin(output, function, words),
            false => hip::begin(output, function, words, stream),
        })
    }

    #[inline(never)]
    fn end(function: &Function, result: u64) -> u64 {
        match function.id.is_rccl() {
            true => rccl::end(attached, function, result),
            false => hip::end(attached, function, result),
        }
        result
    }

    #[cold]
    #[inline(never)]
    fn abandon(function: &Function) {
        match function.id.is_rccl() {
            true => rccl::abandon(),
            false => hip::abandon(),
        }
    }
}

impl RoctxHooks for LibraryTracing {
    fn mark(name: &[u8]) {
        attached().inspect(|output| ranges::mark(output, name));
    }

    fn push(name: &[u8]) {
        attached().inspect(|output| ranges::push(output, name));
    }

    fn pop() {
        attached().inspect(|output| ranges::pop(output));
    }

    fn start(name: &[u8], handle: u64) {
        attached().map(|output| ranges::begin(output, name, handle));
    }

    fn stop(handle: u64) {
        attached().inspect(|output| ranges::stop(output, handle));
    }
}

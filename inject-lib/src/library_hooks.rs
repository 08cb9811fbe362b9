//! What the library does when the application calls HIP or roctx. While it is dormant, each call
//! is only passed on.

use tracer_common::catalogue::Function;

use crate::api_trace::{self, ranges};
use crate::ffi::hip::wrappers::HipHooks;
use crate::ffi::roctx::RoctxHooks;
use crate::ffi::shims::Forward;
use crate::output::Output;
use crate::process::{self, ProcessState};

pub struct LibraryTracing;

#[inline(always)]
fn attached() -> Option<&'static Output> {
    process::active().map(ProcessState::output)
}

impl HipHooks for LibraryTracing {
    #[inline(always)]
    fn call(function: &Function, words: &[u64], stream: u64, forward: impl Forward) -> u64 {
        api_trace::hip::trace(attached, function, words, stream, forward)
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

//! The stack that a launch was made from.

use tracer_common::origin::SiteWord;

use crate::output::Output;

/// The site of the launch that this thread is making, asked once for each doorbell or copy.
/// `kernel` is the id of its first kernel, or zero for a copy.
///
/// The doorbell has yet to be rung. This may be on the application's stack, with no guard around it.
#[inline(always)]
pub fn of_launch(_output: &Output, _kernel: u32) -> SiteWord {
    SiteWord::UNKNOWN
}

/// The site of a call that has just failed or blocked. It is never passed over.
pub fn of_call(_output: &Output) -> SiteWord {
    SiteWord::UNKNOWN
}

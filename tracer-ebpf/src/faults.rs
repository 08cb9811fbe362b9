//! The probe on the `fprintf` with which the runtime reports a fault, just before it aborts.

use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use tracer_common::probe::{FaultMessage, FaultRecord, Header};

use crate::kernel::{self, user_word};
use crate::maps::{self, Urgency};

#[uprobe]
fn on_fault(context: ProbeContext) -> u32 {
    let (cookie, r) = (kernel::cookie(&context), kernel::entry_registers(&context));
    let Some(thread) = kernel::current_thread() else {
        return 0;
    };
    // The probe is on the call instruction, so no return address has been pushed.
    let arguments = if cookie.output == FaultMessage::FORMAT_IN_RSI {
        [r.rdx, r.rcx, r.r8, r.r9, user_word(r.rsp)]
    } else {
        [r.rcx, r.r8, r.r9, user_word(r.rsp), user_word(r.rsp + 8)]
    };
    let is_memory = cookie.function == FaultMessage::MEMORY;
    let reason = if is_memory {
        arguments[4]
    } else {
        arguments[2]
    };
    let header = maps::header(Header::FAULT, thread, cookie.function.into());
    maps::send_news(Urgency::Now, |record: &mut FaultRecord| {
        record.header = header;
        record.node = arguments[0];
        record.address = arguments[2];
        kernel::user_text(reason, &mut record.reason);
    });
    0
}

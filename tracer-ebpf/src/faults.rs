//! The probes on the calls with which the runtime offers a fault to the application's handlers,
//! and prints it if none takes it.

use aya_ebpf::bindings::pt_regs;
use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use tracer_common::probe::{FaultMessage, FaultRecord, RecordHeader};

use crate::linux::{self, user_word};
use crate::maps::{self, Urgency};

/// More than the frame of the runtime's function that makes an event.
const FRAME_BYTES: u64 = 4096;

struct Details {
    agent: u64,
    address: u64,
    reasons: u64,
    /// A C string, or null.
    reason: u64,
}

#[uprobe]
fn on_fault(context: ProbeContext) -> u32 {
    let (cookie, registers) = (linux::cookie(&context), linux::entry_registers(&context));
    let details = match cookie.output {
        FaultMessage::EVENT_IN_RDI => offered(registers, cookie.function),
        call => Some(printed(registers, cookie.function, call)),
    };
    let (Some(details), Some(thread)) = (details, linux::current_thread()) else {
        return 0;
    };
    let header = maps::header(RecordHeader::FAULT, thread, cookie.function.into());
    maps::send_or_count_loss(Urgency::Now, |record: &mut FaultRecord| {
        record.header = header;
        record.agent = details.agent;
        record.address = details.address;
        record.reasons = details.reasons;
        linux::user_words(details.agent, &mut record.agent_words);
        linux::user_text(details.reason, &mut record.reason);
    });
    0
}

/// `None` unless the first argument is an `hsa_amd_event_t` of that kind in the caller's frame.
#[inline(always)]
fn offered(registers: &pt_regs, kind: u16) -> Option<Details> {
    let mut event = [0; 4];
    let is_event = registers.rdi.wrapping_sub(registers.rsp) < FRAME_BYTES
        && linux::user_words(registers.rdi, &mut event)
        && event[0] as u32 == u32::from(kind);
    is_event.then_some(Details {
        agent: event[1],
        address: event[2],
        reasons: match kind {
            FaultMessage::MEMORY => u64::from(event[3] as u32),
            _ => event[2] >> 32,
        },
        reason: 0,
    })
}

#[inline(always)]
fn printed(r: &pt_regs, kind: u16, call: u8) -> Details {
    // The probe is on the call instruction, so no return address has been pushed.
    let [_node, agent, third, _, fifth] = if call == FaultMessage::FORMAT_IN_RSI {
        [r.rdx, r.rcx, r.r8, r.r9, user_word(r.rsp)]
    } else {
        [r.rcx, r.r8, r.r9, user_word(r.rsp), user_word(r.rsp + 8)]
    };
    Details {
        agent,
        address: third,
        reasons: 0,
        reason: match kind {
            FaultMessage::MEMORY => fifth,
            _ => third,
        },
    }
}

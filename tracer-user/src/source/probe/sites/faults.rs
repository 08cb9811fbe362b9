//! The calls with which the runtime reports a fault: to each handler that the application has
//! given it, as HIP does, and to `fprintf` if none takes the fault.
//!
//! The driver gives a fault's address to the faulting process alone. The function that reports it
//! has no symbol in a stripped library, but its message leads to it.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind};
use memchr::memmem;
use object::elf::{PF_X, PT_GNU_EH_FRAME};
use tracer_common::probe::{Cookie, FaultMessage};

use super::{code_offset, decode, is_conditional_jump};
use crate::source::probe::kernel::Probe;
use crate::source::process::RuntimeFile;
use crate::target::UnwindIndex;

const MESSAGES: [(u16, &str); 2] = [
    (
        FaultMessage::MEMORY,
        "Memory access fault by GPU node-%u (Agent handle: %p) on address %p%s. Reason: %s.\n\0",
    ),
    (
        FaultMessage::HARDWARE_EXCEPTION,
        "HW Exception by GPU node-%u (Agent handle: %p) reason :%s\n\0",
    ),
];

/// `lea rsi, [rip + ...]` and `lea rdx, [rip + ...]`, each before its four-byte displacement.
const LOADS: [(u8, &[u8; 3]); 2] = [
    (FaultMessage::FORMAT_IN_RSI, b"\x48\x8d\x35"),
    (FaultMessage::FORMAT_IN_RDX, b"\x48\x8d\x15"),
];
const LOAD_BYTES: usize = 7;

const MOST_FUNCTION_BYTES: u64 = 32 << 10;
const MOST_POINTER_CALLS: usize = 16;

pub(crate) fn fault_probes(runtime: &RuntimeFile) -> Vec<Probe> {
    let mut probes = Vec::new();
    for (message, register, after) in loads_of_messages(runtime) {
        let print = next_call(runtime, after).map(|call| (call, register));
        let handlers = pointer_calls(runtime, after).unwrap_or_default();
        let handlers = handlers
            .into_iter()
            .map(|call| (call, FaultMessage::EVENT_IN_RDI));
        for (call, output) in print.into_iter().chain(handlers) {
            let cookie = Cookie {
                function: message,
                flags: Cookie::FAULT,
                output,
                ..Cookie::default()
            };
            let is_new = |offset: &u64| probes.iter().all(|it: &Probe| it.offset != *offset);
            let offset = code_offset(runtime, call).filter(is_new);
            probes.extend(offset.map(|offset| Probe { offset, cookie }));
        }
    }
    probes
}

/// Each with its message, its register and the address of the next instruction.
fn loads_of_messages(runtime: &RuntimeFile) -> Vec<(u16, u8, u64)> {
    let formats: Vec<(u16, u64)> = MESSAGES
        .iter()
        .filter_map(|&(message, text)| Some((message, address_of(text, runtime)?)))
        .collect();
    let mut loads = Vec::new();
    for (segment, code) in runtime.contents.iter().filter(|it| it.0.flags & PF_X != 0) {
        for (register, opcode) in LOADS {
            loads.extend(memmem::find_iter(code, opcode).filter_map(|at| {
                let displacement = code.get(at + opcode.len()..at + LOAD_BYTES)?;
                let next = segment.address.wrapping_add((at + LOAD_BYTES) as u64);
                let loaded = next
                    .wrapping_add_signed(i32::from_le_bytes(displacement.try_into().ok()?).into());
                let &(message, _) = formats.iter().find(|&&(_, address)| address == loaded)?;
                Some((message, register, next))
            }));
        }
    }
    loads.truncate(2 * MESSAGES.len());
    loads
}

/// The calls through a pointer in the function that has an instruction at `within`. The probe
/// tells a handler's from the others by its argument.
fn pointer_calls(runtime: &RuntimeFile, within: u64) -> Option<Vec<u64>> {
    let function = function_around(runtime, within)?;
    let length = (function.end - function.start).min(MOST_FUNCTION_BYTES);
    let code = constant_bytes(runtime, function.start)?.get(..length as usize)?;
    let decoder = Decoder::with_ip(64, code, function.start, DecoderOptions::NONE);
    let instructions: Vec<_> = decoder
        .into_iter()
        .take_while(|instruction| !instruction.is_invalid())
        .collect();
    // A probe in the middle of an instruction would change it.
    instructions.iter().find(|it| it.ip() == within)?;
    let calls = instructions.iter().filter(|it| {
        it.mnemonic() == Mnemonic::Call
            && matches!(it.op0_kind(), OpKind::Register | OpKind::Memory)
            && !it.is_ip_rel_memory_operand()
    });
    Some(calls.map(|it| it.ip()).take(MOST_POINTER_CALLS).collect())
}

/// From its start to that of the next, by the sorted index of the unwind tables.
fn function_around(runtime: &RuntimeFile, address: u64) -> Option<Range<u64>> {
    let mut segments = runtime.elf.segments.iter();
    let index = segments.find(|segment| segment.kind == PT_GNU_EH_FRAME)?;
    let bytes = constant_bytes(runtime, index.address)?.get(..index.file_bytes as usize)?;
    UnwindIndex::parse(index.address, bytes)?.function_at(address)
}

/// From `address` to the end of its segment.
fn constant_bytes(runtime: &RuntimeFile, address: u64) -> Option<&[u8]> {
    runtime.contents.iter().find_map(|(segment, bytes)| {
        let rest = bytes.get(address.checked_sub(segment.address)? as usize..);
        rest.filter(|rest| !rest.is_empty())
    })
}

fn address_of(text: &str, runtime: &RuntimeFile) -> Option<u64> {
    runtime.contents.iter().rev().find_map(|(segment, bytes)| {
        let at = memmem::find(bytes, text.as_bytes())?;
        segment.address.checked_add(at as u64)
    })
}

/// `None` if control may leave first.
fn next_call(runtime: &RuntimeFile, from: u64) -> Option<u64> {
    let transfer = decode(runtime, from).into_iter().find(|instruction| {
        matches!(
            instruction.mnemonic(),
            Mnemonic::Call | Mnemonic::Jmp | Mnemonic::Ret
        ) || is_conditional_jump(instruction)
    })?;
    (transfer.mnemonic() == Mnemonic::Call).then(|| transfer.ip())
}

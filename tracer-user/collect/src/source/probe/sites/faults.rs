//! The calls with which the runtime reports a fault: to each handler that the application has
//! given it, as HIP does, and to `fprintf` if none takes the fault.
//!
//! The driver gives a fault's address to the faulting process alone. The function that reports it
//! has no symbol in a stripped library, but its message leads to it.

use iced_x86::{Instruction, Mnemonic, OpKind};
use memchr::memmem;
use object::elf::PF_X;
use tracer_common::probe::{Cookie, FaultMessage};

use super::code::Code;
use super::{code_offset, decode, is_conditional_jump};
use crate::source::probe::bpf::Probe;
use hsatop_target::discovery::RuntimeFile;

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

const MAX_POINTER_CALLS: usize = 16;

pub(crate) fn fault_probes(runtime: &RuntimeFile) -> Vec<Probe> {
    let (code, mut probes) = (Code::of(runtime), Vec::new());
    for (message, register, after) in loads_of_messages(runtime) {
        let function = code.instructions_around(after);
        // The load was found by its bytes. A probe within an instruction would change it.
        if function.iter().all(|it| it.ip() != after) {
            continue;
        }
        let print = next_call(runtime, after).map(|call| (call, register));
        let handlers = pointer_calls(&function).map(|call| (call, FaultMessage::EVENT_IN_RDI));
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

/// The probe tells a handler's call from the others by its argument.
fn pointer_calls(instructions: &[Instruction]) -> impl Iterator<Item = u64> {
    let calls = instructions.iter().filter(|it| {
        it.mnemonic() == Mnemonic::Call
            && matches!(it.op0_kind(), OpKind::Register | OpKind::Memory)
            && !it.is_ip_rel_memory_operand()
    });
    calls.map(|it| it.ip()).take(MAX_POINTER_CALLS)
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

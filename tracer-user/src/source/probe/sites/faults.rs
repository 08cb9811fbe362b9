//! The calls of `fprintf` with which the runtime reports a fault before it aborts.
//!
//! The driver gives a fault's address to the faulting process alone. The handler has no symbol in
//! a stripped library, but its message leads to the call, whose arguments are what we want.

use iced_x86::Mnemonic;
use memchr::memmem;
use object::elf::PF_X;
use tracer_common::probe::{Cookie, FaultMessage};

use super::{code_offset, decode, is_conditional_jump};
use crate::source::probe::kernel::Probe;
use crate::source::process::RuntimeFile;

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

pub(crate) fn fault_probes(runtime: &RuntimeFile) -> Vec<Probe> {
    let formats: Vec<(u16, u64)> = MESSAGES
        .iter()
        .filter_map(|&(message, text)| Some((message, address_of(text, runtime)?)))
        .collect();
    let mut probes = Vec::new();
    for (segment, code) in runtime.contents.iter().filter(|it| it.0.flags & PF_X != 0) {
        for (register, opcode) in LOADS {
            probes.extend(memmem::find_iter(code, opcode).filter_map(|at| {
                let displacement = code.get(at + opcode.len()..at + LOAD_BYTES)?;
                let next = segment.address.wrapping_add((at + LOAD_BYTES) as u64);
                let loaded = next
                    .wrapping_add_signed(i32::from_le_bytes(displacement.try_into().ok()?).into());
                let &(message, _) = formats.iter().find(|&&(_, address)| address == loaded)?;
                Some(Probe {
                    offset: code_offset(runtime, next_call(runtime, next)?)?,
                    cookie: Cookie {
                        function: message,
                        flags: Cookie::FAULT,
                        output: register,
                        ..Cookie::default()
                    },
                })
            }));
        }
    }
    probes.truncate(2 * MESSAGES.len());
    probes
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

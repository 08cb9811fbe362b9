//! The calls of `fprintf` with which the runtime reports a fault before it aborts.
//!
//! The driver gives a fault's address to the faulting process alone. The handler has no symbol in
//! a stripped library, but its message leads to the call, whose arguments are what we want.

use std::os::unix::fs::FileExt;

use iced_x86::Mnemonic;
use memchr::memmem;
use object::elf::{PF_W, PF_X};
use tracer_common::probe::{Cookie, FaultMessage};

use super::{code_offset, decode, is_conditional_jump};
use crate::source::probe::kernel::Probe;
use crate::source::process::{RUNTIME_CODE_BYTES, RuntimeFile};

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

struct Contents {
    address: u64,
    is_code: bool,
    bytes: Vec<u8>,
}

pub(crate) fn fault_probes(runtime: &RuntimeFile) -> Vec<Probe> {
    let segments = read_only_segments(runtime);
    let formats: Vec<(u16, u64)> = MESSAGES
        .iter()
        .filter_map(|&(message, text)| Some((message, address_of(text, &segments)?)))
        .collect();
    let mut probes = Vec::new();
    for code in segments.iter().filter(|segment| segment.is_code) {
        for (register, opcode) in LOADS {
            probes.extend(memmem::find_iter(&code.bytes, opcode).filter_map(|at| {
                let displacement = code.bytes.get(at + opcode.len()..at + LOAD_BYTES)?;
                let next = code.address.wrapping_add((at + LOAD_BYTES) as u64);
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

fn read_only_segments(runtime: &RuntimeFile) -> Vec<Contents> {
    let mut room = RUNTIME_CODE_BYTES.end;
    let segments = runtime
        .elf
        .loads()
        .filter(|segment| segment.flags & PF_W == 0);
    let contents = segments.map_while(|segment| {
        room = room.checked_sub(segment.file_bytes)?;
        let mut bytes = vec![0; segment.file_bytes as usize];
        runtime
            .file
            .read_exact_at(&mut bytes, segment.offset)
            .ok()?;
        Some(Contents {
            address: segment.address,
            is_code: segment.flags & PF_X != 0,
            bytes,
        })
    });
    contents.collect()
}

fn address_of(text: &str, segments: &[Contents]) -> Option<u64> {
    segments.iter().rev().find_map(|segment| {
        let at = memmem::find(&segment.bytes, text.as_bytes())?;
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

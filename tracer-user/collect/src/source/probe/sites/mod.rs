//! Where in a copy of the runtime probes can go.

mod bodies;
mod code;
mod faults;
mod hip;
mod table;

use std::collections::BTreeMap;

use iced_x86::{Decoder, DecoderOptions, Instruction};
use object::elf::PF_X;
use tracer_common::catalogue;
use tracer_common::probe::MAX_FUNCTIONS;

use self::code::Code;
pub(super) use self::faults::fault_probes;
pub(super) use self::hip::hip_exports;
pub(super) use self::table::{TableTarget, doorbell_slot, table_targets};
use super::functions::{Functions, is_hot};
use hsatop_target::discovery::RuntimeFile;

#[derive(Clone, Debug)]
pub(super) struct Export {
    pub(super) function: u16,
    address: u64,
    pub(super) offset: u64,
    /// The `ret` instructions by which a call may end, in the file. None if they are not known.
    pub(super) exits: Vec<u64>,
    /// inject-lib can hook it only if it does.
    pub(super) goes_through_table: bool,
}

/// Each exported HSA function once. The hot ones are first, and so are the first to come off.
pub(super) fn exports(runtime: &RuntimeFile, functions: &mut Functions) -> Vec<Export> {
    let mut names = BTreeMap::new();
    for symbol in runtime.elf.symbols() {
        if symbol.is_function && symbol.name.starts_with("hsa_") {
            // The spellings of HSA 1.0 are further symbols on the same code.
            let name = names.entry(symbol.address).or_insert(symbol.name);
            if *name != symbol.name && catalogue::find(symbol.name).is_some() {
                *name = symbol.name;
            }
        }
    }
    let code = Code::of(runtime);
    let bodies = bodies::find(&code, |address| names.contains_key(&address));
    let export = |(address, name)| {
        let function = functions.id(name)?;
        let behind = bodies.get(&function).map_or(&[][..], Vec::as_slice);
        let exits = code.exits(address, behind).into_iter();
        Some(Export {
            offset: code_offset(runtime, address)?,
            exits: exits.filter_map(|at| code_offset(runtime, at)).collect(),
            function,
            address,
            goes_through_table: true,
        })
    };
    // The file is untrusted, and can give one name to any number of addresses.
    let names = names.into_iter().take(MAX_FUNCTIONS);
    let mut exports: Vec<Export> = names.filter_map(export).collect();
    exports.sort_by_key(|export| !is_hot(export.function));
    exports
}

fn code_offset(runtime: &RuntimeFile, address: u64) -> Option<u64> {
    let mut code = runtime
        .elf
        .loads()
        .filter(|segment| segment.flags & PF_X != 0);
    code.find_map(|segment| {
        let within = address.checked_sub(segment.address)?;
        segment
            .offset
            .checked_add(within)
            .filter(|_| within < segment.file_bytes)
    })
}

/// What the file has at this offset in its code.
pub(super) fn word_at(runtime: &RuntimeFile, offset: u64) -> Option<u64> {
    runtime.contents.iter().find_map(|(segment, bytes)| {
        let rest = bytes.get(offset.checked_sub(segment.offset)? as usize..)?;
        rest.first_chunk().copied().map(u64::from_le_bytes)
    })
}

/// The instructions from `address` on, read from the file: memory may hold breakpoints.
fn decode(runtime: &RuntimeFile, address: u64) -> Vec<Instruction> {
    let mut code = runtime.contents.iter().filter(|it| it.0.flags & PF_X != 0);
    let rest = code.find_map(|(segment, bytes)| {
        let rest = bytes.get(address.checked_sub(segment.address)? as usize..);
        rest.filter(|rest| !rest.is_empty())
    });
    let rest = rest.unwrap_or_default();
    let decoder = Decoder::with_ip(
        64,
        &rest[..rest.len().min(96)],
        address,
        DecoderOptions::NONE,
    );
    decoder
        .into_iter()
        .take_while(|instruction| !instruction.is_invalid())
        .collect()
}

fn is_conditional_jump(instruction: &Instruction) -> bool {
    use iced_x86::Mnemonic::{Ja, Jae, Jb, Jbe, Je, Jg, Jge, Jl, Jle, Jne, Jns, Js};
    matches!(
        instruction.mnemonic(),
        Ja | Jae | Jb | Jbe | Je | Jg | Jge | Jl | Jle | Jne | Jns | Js
    )
}

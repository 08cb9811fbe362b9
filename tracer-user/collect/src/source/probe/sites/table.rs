//! The functions behind the API table.
//!
//! An export loads the table's address and jumps through a slot. Linux must single-step that
//! load, but it emulates the `push` or the branch with which the function in the slot usually
//! begins, so a probe there costs less than half as much.

use iced_x86::{Code, Instruction, Mnemonic, OpKind};
use rustc_hash::FxHashMap;
use tracer_common::catalogue::named;

use super::{Export, code_offset, decode, is_conditional_jump};
use crate::source::probe::functions::describe;
use hsatop_target::ProcessMemory;
use hsatop_target::discovery::MappedRuntime;

/// Where in the file a function can be probed cheaply.
#[derive(Clone, Debug)]
pub(crate) struct TableTarget {
    pub(crate) offset: u64,
    /// The exports of other functions that lead there too.
    pub(crate) twins: Vec<u64>,
}

/// By function. The process chooses what its table holds, so these are for probes on it alone.
pub(crate) fn table_targets(
    runtime: &MappedRuntime,
    exports: &[Export],
    memory: &ProcessMemory,
) -> FxHashMap<u16, TableTarget> {
    let file = &runtime.file;
    let Some(bias) = file.elf.bias(&runtime.code) else {
        return FxHashMap::default();
    };
    let mut entrances = FxHashMap::<u64, Vec<&Export>>::default();
    let mut found = Vec::new();
    for export in exports {
        let address = slot(runtime, export, memory).and_then(|slot| memory.u64(slot).ok());
        // Otherwise another tool has wrapped the slot.
        if let Some(address) = address.filter(|&address| runtime.code.contains(address)) {
            let address = address.wrapping_sub(bias);
            let code = decode(file, address);
            for entrance in [Some(address), tail_call(&code)].into_iter().flatten() {
                entrances.entry(entrance).or_default().push(export);
            }
            found.extend(emulated(&code).map(|place| (export.function, address, place)));
        }
    }
    let target = |(function, address, place)| {
        let others = entrances[&address]
            .iter()
            .filter(|other| other.function != function);
        let twins = others.map(|other| is_rare_twin(other.function).then_some(other.offset));
        let twins = twins.collect::<Option<_>>()?;
        Some((
            function,
            TableTarget {
                offset: code_offset(file, place)?,
                twins,
            },
        ))
    };
    found.into_iter().filter_map(target).collect()
}

/// Code that two slots lead to cannot tell which was called, unless one's export is probed as well.
/// That pays for a silent store, which ROCr gives the code that rings doorbells.
fn is_rare_twin(function: u16) -> bool {
    describe(function).is_some_and(|it| it.name.starts_with("hsa_signal_silent_store_"))
}

/// The address of the slot through which doorbells are rung.
pub(crate) fn doorbell_slot(
    runtime: &MappedRuntime,
    exports: &[Export],
    memory: &ProcessMemory,
) -> Option<u64> {
    const DOORBELL: u16 = named("hsa_signal_store_screlease").id.0;
    slot(
        runtime,
        exports.iter().find(|export| export.function == DOORBELL)?,
        memory,
    )
}

/// The address of the slot through which the export jumps.
fn slot(runtime: &MappedRuntime, export: &Export, memory: &ProcessMemory) -> Option<u64> {
    let code = decode(&runtime.file, export.address);
    let mut code = code
        .iter()
        .skip_while(|first| first.code() == Code::Endbr64);
    let (load, jump) = (code.next()?, code.next()?);
    let is_plain = load.code() == Code::Mov_r64_rm64
        && load.is_ip_rel_memory_operand()
        && jump.code() == Code::Jmp_rm64
        && jump.memory_base() == load.op0_register();
    let bias = runtime.file.elf.bias(&runtime.code).filter(|_| is_plain)?;
    let table = memory
        .u64(bias.wrapping_add(load.ip_rel_memory_address()))
        .ok()?;
    (table != 0).then(|| table.wrapping_add(jump.memory_displacement64()))
}

/// Where a function that only passes the call on jumps to.
fn tail_call(code: &[Instruction]) -> Option<u64> {
    let end = code
        .iter()
        .find(|last| matches!(last.mnemonic(), Mnemonic::Jmp | Mnemonic::Ret))?;
    (end.op0_kind() == OpKind::NearBranch64).then(|| end.near_branch64())
}

/// The first instruction that Linux emulates, if arguments and stack are untouched there.
fn emulated(code: &[Instruction]) -> Option<u64> {
    let sets_only_flags = |early: &&Instruction| {
        matches!(
            early.mnemonic(),
            Mnemonic::Endbr64 | Mnemonic::Test | Mnemonic::Cmp
        )
    };
    let first = code
        .iter()
        .find(|instruction| !sets_only_flags(instruction))?;
    (first.code() == Code::Push_r64 || is_conditional_jump(first)).then(|| first.ip())
}

#[cfg(test)]
mod tests {
    use iced_x86::{Decoder, DecoderOptions};

    use super::*;

    fn code(bytes: &[u8]) -> Vec<Instruction> {
        Decoder::with_ip(64, bytes, 0x100, DecoderOptions::NONE)
            .into_iter()
            .collect()
    }

    #[test]
    fn a_probe_goes_only_where_the_arguments_are_intact() {
        // endbr64; push rbp
        assert_eq!(emulated(&code(b"\xf3\x0f\x1e\xfa\x55")), Some(0x104));
        // test rdi, rdi; je
        assert_eq!(emulated(&code(b"\x48\x85\xff\x74\x10")), Some(0x103));
        // sub rsp, 8; push rbp
        assert_eq!(emulated(&code(b"\x48\x83\xec\x08\x55")), None);
    }

    #[test]
    fn a_function_that_passes_the_call_on_is_recognised() {
        // xor ecx, ecx; jmp
        assert_eq!(tail_call(&code(b"\x31\xc9\xeb\x0c")), Some(0x110));
        // ret; jmp
        assert_eq!(tail_call(&code(b"\xc3\xeb\x0c")), None);
    }
}

//! Where HIP's allocations and waits can be probed. Its other functions are too frequent.
//!
//! From HIP 6.1 an export calls the getter of the dispatch table, and jumps through a slot. The
//! getter fills the table, or calls a function that does.

use std::collections::BTreeSet;

use iced_x86::{Instruction, OpKind};
use rustc_hash::FxHashMap;
use tracer_common::catalogue::Function;
use tracer_common::catalogue::hip::HIP_FUNCTIONS;

use super::code::Code;
use super::{Export, bodies, code_offset};
use hsatop_target::discovery::RuntimeFile;

/// How many functions are searched for the one that fills the table, those nearest an export first.
const MAX_SEARCHED: usize = 64;

pub(crate) fn hip_exports(library: &RuntimeFile) -> Vec<Export> {
    let code = Code::of(library);
    let blocking = HIP_FUNCTIONS.iter().filter(|function| function.blocks());
    let exported =
        Vec::from_iter(blocking.filter_map(|it| Some((it, library.elf.symbol(it.name)?))));
    let shows_slot = |&&(function, address): &&(&Function, u64)| {
        let is_slot =
            |it: &Instruction| it.memory_displacement64() == function.table_offset() as u64;
        code.instructions_around(address).iter().any(is_slot)
    };
    let has_table = exported.iter().filter(shows_slot).count() > exported.len() / 2;
    let first = exported.first().filter(|_| has_table);
    let table = first.and_then(|&(_, address)| table_behind(&code, address));
    let export = |(function, address): (&Function, u64)| {
        let body =
            (table.as_ref()).and_then(|it| it.get(&(function.table_offset() as u64)).copied());
        let exits = code.exits(address, body.as_slice()).into_iter();
        Some(Export {
            function: function.id.0,
            address,
            offset: code_offset(library, address)?,
            exits: exits.filter_map(|at| code_offset(library, at)).collect(),
            goes_through_table: has_table,
        })
    };
    exported.into_iter().filter_map(export).collect()
}

fn table_behind(code: &Code, export: u64) -> Option<FxHashMap<u64, u64>> {
    let (mut parts, mut seen) = (vec![code.part(export)?], BTreeSet::new());
    for place in 0..MAX_SEARCHED {
        let part = *parts.get(place)?;
        if let Some(table) = bodies::hip_table(code, part) {
            return Some(table);
        }
        // A jump may lead to a cold part.
        let leads_on = |it: &Instruction| it.op0_kind() == OpKind::NearBranch64;
        let targets = code.instructions(part).filter(leads_on);
        let others = targets.filter_map(|it| code.part(it.near_branch64()));
        parts.extend(
            others
                .filter(|it| *it != part && seen.insert(it.start))
                .take(MAX_SEARCHED),
        );
    }
    None
}

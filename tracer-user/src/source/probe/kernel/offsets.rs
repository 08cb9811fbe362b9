//! Where the running kernel keeps the fields that the programs read. Rust emits no CO-RE
//! relocations, so they are looked up here.

use anyhow::{Context, Result};
use libbpf_rs::btf::types::{Composite, MemberAttr, Struct};
use libbpf_rs::btf::{Btf, BtfType};
use tracer_common::probe::Offsets;

pub(super) fn read() -> Result<Offsets> {
    // libbpf would print to the terminal.
    libbpf_rs::set_print(None);
    let btf = Btf::from_path("/sys/kernel/btf/vmlinux")
        .context("the kernel has no type information (CONFIG_DEBUG_INFO_BTF)")?;
    let offset = |structure: &str, path: &str| {
        find(&btf, structure, path).with_context(|| format!("the kernel has no {structure}.{path}"))
    };
    Ok(Offsets {
        task_exit_code: offset("task_struct", "exit_code")?,
        task_group_leader: offset("task_struct", "group_leader")?,
        task_signal: offset("task_struct", "signal")?,
        task_thread_pid: offset("task_struct", "thread_pid")?,
        signal_group_exit_code: offset("signal_struct", "group_exit_code")?,
        signal_live: offset("signal_struct", "live")?,
        pid_level: offset("pid", "level")?,
        pid_numbers: offset("pid", "numbers")?,
        pid_namespace_inum: offset("pid_namespace", "ns.inum")?,
    })
}

fn find(btf: &Btf, structure: &str, path: &str) -> Option<u32> {
    let is_named = |candidate: &Struct| candidate.name().is_some_and(|name| name == structure);
    let outer: Struct = btf
        .type_by_name(structure)
        .or_else(|| btf.type_by_kind().find(is_named))?;
    let found = path
        .split('.')
        .try_fold((0, *outer), |(base, within), name| {
            let (offset, field) = member(btf, within, name)?;
            Some((base + offset, field))
        });
    Some(found?.0)
}

/// Looks within anonymous structures and unions too.
fn member<'a>(btf: &'a Btf, within: BtfType<'a>, name: &str) -> Option<(u32, BtfType<'a>)> {
    let composite = Composite::try_from(within.skip_mods_and_typedefs()).ok()?;
    (0..composite.len()).find_map(|index| {
        let field = composite.get(index)?;
        let MemberAttr::Normal { offset: bits } = field.attr else {
            return None;
        };
        let its_type = btf.type_by_id(field.ty)?;
        match field.name {
            Some(own) => (own == name).then_some((bits / 8, its_type)),
            None => member(btf, its_type, name).map(|(inner, found)| (bits / 8 + inner, found)),
        }
    })
}

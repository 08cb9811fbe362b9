//! Where Linux keeps the fields that the programs read. Rust emits no CO-RE
//! relocations, so they are looked up here.

#![expect(
    unsafe_code,
    reason = "libbpf's safe interface can also read ELF, and so would link libelf"
)]

use std::ffi::{CStr, CString};
use std::ptr::NonNull;
use std::slice;

use anyhow::{Context, Result};
use libbpf_rs::libbpf_sys as sys;
use rustc_hash::FxHashMap;
use tracer_common::probe::Offsets;

pub(super) fn read() -> Result<Offsets> {
    // libbpf would print to the terminal.
    libbpf_rs::set_print(None);
    let btf =
        Btf::of_linux().context("this Linux has no type information (CONFIG_DEBUG_INFO_BTF)")?;
    // Each search goes through all types.
    let mut ids = FxHashMap::default();
    let mut offset = |structure: &'static str, path: &str| {
        let id = *ids
            .entry(structure)
            .or_insert_with(|| btf.structure(structure));
        id.and_then(|id| btf.offset(id, path))
            .with_context(|| format!("this Linux has no {structure}.{path}"))
    };
    Ok(Offsets {
        task_comm: offset("task_struct", "comm")?,
        task_exit_code: offset("task_struct", "exit_code")?,
        task_group_leader: offset("task_struct", "group_leader")?,
        task_mm: offset("task_struct", "mm")?,
        task_signal: offset("task_struct", "signal")?,
        task_thread_pid: offset("task_struct", "thread_pid")?,
        signal_group_exit_code: offset("signal_struct", "group_exit_code")?,
        signal_live: offset("signal_struct", "live")?,
        pid_level: offset("pid", "level")?,
        pid_numbers: offset("pid", "numbers")?,
        pid_namespace_inum: offset("pid_namespace", "ns.inum")?,
    })
}

struct Btf(NonNull<sys::btf>);

impl Btf {
    fn of_linux() -> Option<Self> {
        // SAFETY: the path is a C string.
        NonNull::new(unsafe { sys::btf__parse_raw(c"/sys/kernel/btf/vmlinux".as_ptr()) }).map(Self)
    }

    fn structure(&self, name: &str) -> Option<u32> {
        let (name, kind) = (CString::new(name).ok()?, sys::BTF_KIND_STRUCT);
        // SAFETY: the name is a C string.
        let id = unsafe { sys::btf__find_by_name_kind(self.0.as_ptr(), name.as_ptr(), kind) };
        id.try_into().ok()
    }

    fn offset(&self, structure: u32, path: &str) -> Option<u32> {
        let step = |(base, within), name| {
            let (offset, field) = self.member(within, name)?;
            Some((base + offset, field))
        };
        Some(path.split('.').try_fold((0, structure), step)?.0)
    }

    /// Its offset and its type. Looks within anonymous structures and unions too.
    fn member(&self, within: u32, name: &str) -> Option<(u32, u32)> {
        self.members(within)?.iter().find_map(|member| {
            // The top byte is a bit field's width.
            let offset = (member.offset & 0xff_ffff) / 8;
            // SAFETY: libbpf has checked every name's offset.
            let own = unsafe {
                CStr::from_ptr(sys::btf__name_by_offset(self.0.as_ptr(), member.name_off))
            };
            if !own.is_empty() {
                return (own.to_bytes() == name.as_bytes()).then_some((offset, member.type_));
            }
            let (inner, found) = self.member(member.type_, name)?;
            Some((offset + inner, found))
        })
    }

    /// Of a structure or a union, behind any typedef or qualifier.
    fn members(&self, id: u32) -> Option<&[sys::btf_member]> {
        // SAFETY: libbpf checks the id, and has checked that a type's members follow it.
        unsafe {
            let id = sys::btf__resolve_type(self.0.as_ptr(), id)
                .try_into()
                .ok()?;
            let found = sys::btf__type_by_id(self.0.as_ptr(), id);
            let info = found.as_ref()?.info;
            [sys::BTF_KIND_STRUCT, sys::BTF_KIND_UNION]
                .contains(&(info >> 24 & 0x1f))
                .then(|| slice::from_raw_parts(found.add(1).cast(), info as usize & 0xffff))
        }
    }
}

impl Drop for Btf {
    fn drop(&mut self) {
        // SAFETY: it is ours, and nothing borrowed from it is left.
        unsafe { sys::btf__free(self.0.as_ptr()) }
    }
}

//! Multi-uprobe links, which place or remove hundreds of probes at once (Linux 6.6).
//!
//! A program must be loaded for this kind of link, which aya cannot do. So libbpf loads the three
//! uprobe programs, bound to the maps that aya has made.

#![expect(unsafe_code, reason = "libbpf's low-level interface")]

use std::ffi::{CStr, CString, c_int};
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use anyhow::{Context, Result, bail, ensure};
use aya::Ebpf;
use aya::maps::Map;
use aya_obj::Object;
use libbpf_rs::libbpf_sys as sys;

use super::link::{Hook, Probe};
use crate::embedded::EBPF;
use crate::event::Pid;

/// In the order of [`Hook::ALL`].
pub(super) struct Programs(Vec<OwnedFd>);

impl Programs {
    pub(super) fn load(ebpf: &Ebpf) -> Result<Self> {
        let object = bind(ebpf)?;
        let programs = Hook::ALL.iter().map(|hook| load(&object, hook.program()));
        let programs = Self(programs.collect::<Result<_>>()?);
        // Where the pid filter takes a whole process, and not one thread, -1 is refused before
        // the path is looked at. Both changed in one commit, in Linux 6.10.
        let refusal = programs
            .attach(Hook::Entry, c"/", &[Probe::default()], Pid::MAX)
            .err();
        ensure!(refusal.and_then(|error| error.raw_os_error()) == Some(libc::EINVAL));
        // A kernel without such links says the same of everything.
        let refusal = programs
            .attach(Hook::Entry, c"/", &[Probe::default()], 0)
            .err();
        ensure!(refusal.and_then(|error| error.raw_os_error()) == Some(libc::EBADF));
        Ok(programs)
    }

    /// A `pid` of 0 is every process.
    pub(super) fn attach(
        &self,
        hook: Hook,
        path: &CStr,
        probes: &[Probe],
        pid: Pid,
    ) -> io::Result<OwnedFd> {
        let offsets: Vec<u64> = probes.iter().map(|probe| probe.offset).collect();
        let cookies: Vec<u64> = probes.iter().map(|probe| probe.cookie.pack()).collect();
        let mut options = sys::bpf_link_create_opts {
            sz: size_of::<sys::bpf_link_create_opts>() as _,
            ..Default::default()
        };
        options.__bindgen_anon_1.uprobe_multi =
            sys::bpf_link_create_opts__bindgen_ty_1__bindgen_ty_3 {
                flags: if hook == Hook::Return {
                    sys::BPF_F_UPROBE_MULTI_RETURN
                } else {
                    0
                },
                cnt: probes.len() as u32,
                path: path.as_ptr(),
                offsets: offsets.as_ptr(),
                cookies: cookies.as_ptr(),
                pid,
                ..Default::default()
            };
        let program = self.0[hook as usize].as_raw_fd();
        // SAFETY: what the options point to outlives the call, and has the stated length.
        descriptor(unsafe {
            sys::bpf_link_create(program, 0, sys::BPF_TRACE_UPROBE_MULTI, &options)
        })
    }
}

/// The programs, with references to the maps of `ebpf` and with their subroutines.
fn bind(ebpf: &Ebpf) -> Result<Object> {
    let mut object = Object::parse(EBPF)?;
    let definitions = std::mem::take(&mut object.maps);
    let mut maps = Vec::new();
    for (name, definition) in &definitions {
        let Some(Map::Array(map) | Map::HashMap(map) | Map::LruHashMap(map) | Map::RingBuf(map)) =
            ebpf.map(name)
        else {
            bail!("no map {name}");
        };
        maps.push((name.as_str(), map.fd().as_fd().as_raw_fd(), definition));
    }
    let code_sections = object
        .functions
        .keys()
        .map(|&(section, _)| section)
        .collect();
    object.relocate_maps(maps.into_iter(), &code_sections)?;
    object.relocate_calls(&code_sections)?;
    Ok(object)
}

fn load(object: &Object, name: &str) -> Result<OwnedFd> {
    let program = object.programs.get(name).context("no such program")?;
    let code = &object.functions[&program.function_key()].instructions;
    let mut options = sys::bpf_prog_load_opts {
        sz: size_of::<sys::bpf_prog_load_opts>() as _,
        expected_attach_type: sys::BPF_TRACE_UPROBE_MULTI,
        ..Default::default()
    };
    let name = CString::new(name)?;
    // SAFETY: the pointers outlive the call, and both crates' `bpf_insn` is the kernel's.
    let loaded = unsafe {
        sys::bpf_prog_load(
            sys::BPF_PROG_TYPE_KPROBE,
            name.as_ptr(),
            program.license.as_ptr(),
            code.as_ptr().cast(),
            code.len() as _,
            &mut options,
        )
    };
    Ok(descriptor(loaded)?)
}

pub(super) fn descriptor(result: c_int) -> io::Result<OwnedFd> {
    if result < 0 {
        return Err(io::Error::from_raw_os_error(-result));
    }
    // SAFETY: libbpf has just opened it for us.
    Ok(unsafe { OwnedFd::from_raw_fd(result) })
}

//! The uprobe programs, and the system calls that attach them.
//!
//! A multi-uprobe link places or removes hundreds of probes at once (Linux 6.6). A program must be
//! loaded for this kind of link, which aya cannot do. So libbpf loads them, bound to aya's maps.

#![expect(unsafe_code, reason = "libbpf's low-level interface")]

use std::ffi::{CStr, CString, c_int};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use anyhow::{Context, Result, bail};
use aya::Ebpf;
use aya::maps::Map;
use aya_obj::Object;
use libbpf_rs::libbpf_sys as sys;

use super::link::Hook;
use crate::embedded::EBPF;
use hsatop_event::Pid;

const EVENT_TYPE: &str = "/sys/bus/event_source/devices/uprobe/type";

pub(super) struct Programs {
    /// In the order of [`Hook::ALL`].
    loaded: Vec<OwnedFd>,
    /// Without multi-uprobe links, each probe is a perf event of this type.
    event_type: Option<u32>,
}

impl Programs {
    pub(super) fn load(ebpf: &Ebpf) -> Result<Self> {
        let object = bind(ebpf)?;
        let load_all = |attach_type, event_type| {
            let loaded = Hook::ALL.map(|hook| load(&object, hook.program(), attach_type));
            let loaded = loaded.into_iter().collect::<Result<_>>()?;
            Ok(Self { loaded, event_type })
        };
        match load_all(sys::BPF_TRACE_UPROBE_MULTI, None) {
            Ok(programs) if programs.multi_links_work() => Ok(programs),
            _ => {
                let event_type = std::fs::read_to_string(EVENT_TYPE).context(EVENT_TYPE)?;
                load_all(0, Some(event_type.trim().parse()?))
            }
        }
    }

    pub(super) fn has_multi_links(&self) -> bool {
        self.event_type.is_none()
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.loaded.iter().map(AsFd::as_fd)
    }

    /// Gives the links. Each probe is its offset and its cookie.
    pub(super) fn attach(
        &self,
        hook: Hook,
        path: &CStr,
        probes: &[[u64; 2]],
        pid: Pid,
    ) -> io::Result<Vec<OwnedFd>> {
        let program = self.loaded[hook as usize].as_raw_fd();
        let Some(event_type) = self.event_type else {
            return Ok(vec![attach_all(program, path, probes, pid)?]);
        };
        let attach = |&probe| attach_one(program, event_type, path, probe, pid);
        probes.iter().map(attach).collect()
    }

    fn multi_links_work(&self) -> bool {
        let refusal = |pid| {
            self.attach(Hook::Entry, c"/", &[[0; 2]], pid)
                .err()?
                .raw_os_error()
        };
        // Where the pid filter takes a whole process, and not one thread, -1 is refused before
        // the path is looked at. Both changed in one commit, in Linux 6.10. A Linux without such
        // links says the same of everything.
        refusal(Pid::MAX) == Some(libc::EINVAL) && refusal(0) == Some(libc::EBADF)
    }
}

fn attach_all(program: c_int, path: &CStr, probes: &[[u64; 2]], pid: Pid) -> io::Result<OwnedFd> {
    let (offsets, cookies): (Vec<u64>, Vec<u64>) = probes.iter().map(|it| (it[0], it[1])).unzip();
    let mut options = link_options();
    options.__bindgen_anon_1.uprobe_multi = sys::bpf_link_create_opts__bindgen_ty_1__bindgen_ty_3 {
        cnt: probes.len() as u32,
        path: path.as_ptr(),
        offsets: offsets.as_ptr(),
        cookies: cookies.as_ptr(),
        pid,
        ..Default::default()
    };
    // SAFETY: what the options point to outlives the call, and has the stated length.
    descriptor(unsafe { sys::bpf_link_create(program, 0, sys::BPF_TRACE_UPROBE_MULTI, &options) })
}

fn attach_one(
    program: c_int,
    event_type: u32,
    path: &CStr,
    [offset, cookie]: [u64; 2],
    pid: Pid,
) -> io::Result<OwnedFd> {
    let mut event = sys::perf_event_attr {
        type_: event_type,
        size: size_of::<sys::perf_event_attr>() as u32,
        ..Default::default()
    };
    event.__bindgen_anon_3.uprobe_path = path.as_ptr() as u64;
    event.__bindgen_anon_4.probe_offset = offset;
    let (pid, processor) = (pid as i32, -1);
    // SAFETY: the event and its path outlive the call.
    let opened =
        unsafe { libc::syscall(libc::SYS_perf_event_open, &event, pid, processor, -1, 0_u64) };
    if opened < 0 {
        return Err(io::Error::last_os_error());
    }
    let event = descriptor(opened as c_int)?;
    let mut options = link_options();
    options.__bindgen_anon_1.perf_event.bpf_cookie = cookie;
    // SAFETY: the options outlive the call. The link keeps the event open.
    descriptor(unsafe {
        sys::bpf_link_create(program, event.as_raw_fd(), sys::BPF_PERF_EVENT, &options)
    })
}

fn link_options() -> sys::bpf_link_create_opts {
    sys::bpf_link_create_opts {
        sz: size_of::<sys::bpf_link_create_opts>() as _,
        ..Default::default()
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

fn load(object: &Object, name: &str, attach_type: sys::bpf_attach_type) -> Result<OwnedFd> {
    let program = object.programs.get(name).context("no such program")?;
    let code = &object.functions[&program.function_key()].instructions;
    let mut options = sys::bpf_prog_load_opts {
        sz: size_of::<sys::bpf_prog_load_opts>() as _,
        expected_attach_type: attach_type,
        ..Default::default()
    };
    let name = CString::new(name)?;
    // SAFETY: the pointers outlive the call, and both crates' `bpf_insn` is Linux's.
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

fn descriptor(result: c_int) -> io::Result<OwnedFd> {
    if result < 0 {
        return Err(io::Error::from_raw_os_error(-result));
    }
    // SAFETY: libbpf has just opened it for us.
    Ok(unsafe { OwnedFd::from_raw_fd(result) })
}

//! The eBPF programs, loaded. aya makes the maps and loads what it can; libbpf reads the kernel's
//! type information and supplies multi-uprobe links, which aya lacks.

mod close;
mod cost;
mod link;
mod maps;
mod multi;
mod offsets;
mod plain;
mod quirks;

use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use aya::programs::links::FdLink;
use aya::programs::{FExit, Program, RawTracePoint};
use aya::{Btf, Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracer_common::probe::Settings;

use self::close::Closer;
pub(super) use self::cost::Costs;
pub(super) use self::link::{Link, Probe, Uprobes};
pub(super) use self::maps::{Maps, Record, called};
use self::plain::Plain;
pub(super) use self::quirks::Quirks;
use crate::embedded::EBPF;

/// `PROC_PID_INIT_INO`
const ROOT_PID_NAMESPACE: u64 = 0xefff_fffc;

pub(super) struct Kernel {
    pub(super) maps: Maps,
    /// False where the kernel cannot trace its own functions: processes must then be scanned.
    pub(super) reports_mappings: bool,
    hooks: Vec<FdLink>,
    logger: EbpfLogger<Diagnostics>,
    diagnostics: Diagnostics,
}

impl Kernel {
    pub(super) fn load(whole_machine: bool, inside: bool) -> Result<(Self, Uprobes)> {
        // Each fails only without the privilege, and a hard limit cannot stop the other raise.
        for resource in [Resource::Nofile, Resource::Memlock] {
            let maximum = getrlimit(resource).maximum;
            let _ = setrlimit(
                resource,
                Rlimit {
                    current: maximum,
                    maximum,
                },
            );
        }
        let namespace = std::fs::metadata("/proc/self/ns/pid")?.ino();
        let settings = Plain(Settings {
            pid_namespace: if namespace == ROOT_PID_NAMESPACE {
                0
            } else {
                namespace as u32
            },
            whole_machine: whole_machine.into(),
            inside: inside.into(),
            offsets: offsets::read()?,
        });
        let mut ebpf = EbpfLoader::new()
            .override_global("SETTINGS", &settings, true)
            .load(EBPF)?;
        let multi = multi::Programs::load(&ebpf);
        let mut hooks = Vec::new();
        for event in ["exit", "exec", "fork"] {
            hooks.push(hook_scheduler(&mut ebpf, event)?);
        }
        let mappings = hook_mappings(&mut ebpf).ok();
        let reports_mappings = mappings.is_some();
        hooks.extend(mappings);
        let programs = link::Programs::choose(multi, &mut ebpf)?;
        let diagnostics = Diagnostics::default();
        let kernel = Self {
            maps: Maps::take(&mut ebpf)?,
            logger: EbpfLogger::init_with_logger(&mut ebpf, diagnostics.clone())?,
            reports_mappings,
            hooks,
            diagnostics,
        };
        Ok((kernel, Uprobes::new(programs, ebpf)))
    }

    /// The last thing that the programs have logged since the previous call.
    pub(super) fn diagnostic(&mut self) -> Option<String> {
        self.logger.flush();
        self.diagnostics.0.lock().ok()?.take()
    }

    /// Removes the hooks and `links` without waiting for the kernel to finish doing so.
    pub(super) fn unload(self, links: Vec<Link>) {
        let mut closer = Closer::default();
        closer.add(self.hooks);
        links.into_iter().for_each(|link| link.hand_to(&mut closer));
        closer.close_after_exit();
    }
}

fn program<'a, P>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut P>
where
    &'a mut P: TryFrom<&'a mut Program, Error = aya::programs::ProgramError>,
{
    let program = ebpf
        .program_mut(name)
        .with_context(|| format!("no program {name}"))?;
    Ok(program.try_into()?)
}

fn hook_scheduler(ebpf: &mut Ebpf, event: &str) -> Result<FdLink> {
    let program: &mut RawTracePoint = program(ebpf, &format!("on_{event}"))?;
    program.load()?;
    let link = program.attach(&format!("sched_process_{event}"))?;
    Ok(program.take_link(link)?.into())
}

fn hook_mappings(ebpf: &mut Ebpf) -> Result<FdLink> {
    let program: &mut FExit = program(ebpf, "on_mmap")?;
    program.load("vm_mmap_pgoff", &Btf::from_sys_fs()?)?;
    let link = program.attach()?;
    Ok(program.take_link(link)?.into())
}

#[derive(Clone, Default)]
struct Diagnostics(Arc<Mutex<Option<String>>>);

impl log::Log for Diagnostics {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        if let Ok(mut last) = self.0.lock() {
            *last = Some(record.args().to_string());
        }
    }

    fn flush(&self) {}
}

//! The eBPF programs, loaded. aya makes the maps and loads what it can; libbpf reads the kernel's
//! type information and supplies multi-uprobe links, which aya lacks.

mod close;
mod cost;
mod keeper;
mod link;
mod loader;
mod mappings;
mod maps;
mod offsets;
mod plain;
mod programs;

use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::programs::links::FdLink;
use aya::programs::{Program, RawTracePoint, RawTracePointRunOptions, TestRun};
use aya_log::EbpfLogger;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracer_common::probe::{Frame, Layout, Settings};

use self::close::Closer;
pub(super) use self::cost::Costs;
pub(super) use self::link::{Link, Outage, Probe, Uprobes};
pub(super) use self::mappings::Mapped;
use self::mappings::Mappings;
pub(super) use self::maps::{Maps, Record, called};
use self::plain::Plain;
use crate::embedded::EBPF;

/// `LOCAL_FREE_TARGET`
const FRAMES_HOARDED: u32 = 128;
const PID_NAMESPACE: &str = "/proc/self/ns/pid";
const IS_ABOVE: &str = "is_above";
const SCHEDULER_EVENTS: [&str; 3] = ["exit", "exec", "fork"];
/// `PROC_PID_INIT_INO`
const ROOT_PID_NAMESPACE: u64 = 0xefff_fffc;

pub(super) struct Kernel {
    pub(super) maps: Maps,
    /// `None` where perf events are refused: processes must then be scanned.
    mappings: Option<Mappings>,
    /// Taken from the ring, and waiting for earlier mappings.
    held: Option<Record>,
    hooks: Vec<FdLink>,
    /// Holds the programs.
    ebpf: Ebpf,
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
        let namespace = std::fs::metadata(PID_NAMESPACE)?.ino();
        // This takes as long as loading the programs does.
        let offsets = std::thread::spawn(offsets::read);
        let settings = Plain(Settings {
            pid_namespace: if namespace == ROOT_PID_NAMESPACE {
                0
            } else {
                namespace as u32
            },
            whole_machine: whole_machine.into(),
            inside: inside.into(),
        });
        // Each processor hoards free entries, and once none is left a call in progress is evicted.
        let processors = aya::util::nr_cpus().map_err(|(_, error)| error)? as u32;
        let hoarded = processors * FRAMES_HOARDED;
        let mut ebpf = loader::without_kernel_types()
            .map_max_entries("FRAMES", 8192 + hoarded)
            .map_max_entries("BRIEF_FRAMES", 2048 + hoarded)
            .override_global("SETTINGS", &settings, true)
            .load(EBPF)?;
        let uprobes = Uprobes::new(programs::Programs::load(&ebpf)?)?;
        for event in SCHEDULER_EVENTS {
            scheduler_program(&mut ebpf, event)?.load()?;
        }
        program::<RawTracePoint>(&mut ebpf, IS_ABOVE)?.load()?;
        let mut maps = Maps::take(&mut ebpf)?;
        maps.set_layout(Layout {
            offsets: offsets.join().ok().context("cannot read BTF")??,
            namespace_level: 0,
            namespace_device: 0,
        });
        let hooks = SCHEDULER_EVENTS.map(|event| hook_scheduler(&mut ebpf, event));
        let hooks = hooks.into_iter().collect::<Result<_>>()?;
        let diagnostics = Diagnostics::default();
        let kernel = Self {
            maps,
            logger: EbpfLogger::init_with_logger(&mut ebpf, diagnostics.clone())?,
            mappings: Mappings::open().ok(),
            held: None,
            hooks,
            diagnostics,
            ebpf,
        };
        Ok((kernel, uprobes))
    }

    pub(super) fn reports_mappings(&self) -> bool {
        self.mappings.is_some()
    }

    /// Each is signalled when there is an urgent record.
    pub(super) fn bells(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.mappings
            .iter()
            .map(Mappings::bell)
            .chain([self.maps.ring()])
    }

    /// The programs' records, with mappings merged in by time.
    pub(super) fn next_record(&mut self) -> Option<Record> {
        let mut next = self.held.take().or_else(|| self.maps.next_record());
        let Some(mappings) = &mut self.mappings else {
            return next;
        };
        // Each ring is read after the other's record was seen, so nothing earlier is unread.
        if next.is_none() {
            mappings.read();
            next = self.maps.next_record();
        }
        let news_ns = match &next {
            None => u64::MAX,
            Some(record) => {
                let Some(news_ns) = record.news_ns() else {
                    return next;
                };
                mappings.read();
                news_ns
            }
        };
        let Some(earlier) = mappings
            .received()
            .mapped
            .pop_front_if(|mapped| mapped.time_ns <= news_ns)
        else {
            return next;
        };
        self.held = next;
        Some(Record::Mapped(earlier))
    }

    /// Whether the frame's thread, if it lives, now has its stack pointer above the frame.
    pub(super) fn is_above(&mut self, frame: &Frame) -> bool {
        let mut options = RawTracePointRunOptions::new();
        options.args[..2].copy_from_slice(&[frame.saved_registers, frame.stack_pointer]);
        program::<RawTracePoint>(&mut self.ebpf, IS_ABOVE)
            .is_ok_and(|it| it.test_run(options).is_ok_and(|run| run.return_value != 0))
    }

    /// How often news of a process has found no room.
    pub(super) fn lost_news(&mut self) -> u64 {
        self.maps.lost_news()
            + self
                .mappings
                .as_mut()
                .map_or(0, |mappings| mappings.received().overflows)
    }

    /// The last thing that the programs have logged since the previous call.
    pub(super) fn diagnostic(&mut self) -> Option<String> {
        self.logger.flush();
        self.diagnostics.0.lock().ok()?.take()
    }

    /// Removes the hooks without waiting for the kernel to finish doing so.
    pub(super) fn unload(self) {
        let mut closer = Closer::default();
        closer.add(self.hooks);
        closer.add(self.mappings);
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

fn scheduler_program<'a>(ebpf: &'a mut Ebpf, event: &str) -> Result<&'a mut RawTracePoint> {
    program(ebpf, &format!("on_{event}"))
}

fn hook_scheduler(ebpf: &mut Ebpf, event: &str) -> Result<FdLink> {
    let program = scheduler_program(ebpf, event)?;
    let link = program.attach(&format!("sched_process_{event}"))?;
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

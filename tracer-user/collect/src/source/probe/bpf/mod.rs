//! The eBPF programs, loaded. aya makes the maps and loads what it can; libbpf reads Linux's
//! type information and supplies multi-uprobe links, which aya lacks.

mod close;
mod cost;
mod keeper;
mod link;
mod mappings;
mod maps;
mod offsets;
mod programs;

use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use aya::programs::links::FdLink;
use aya::programs::{Program, RawTracePoint, RawTracePointRunOptions, TestRun};
use aya::{Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use hsatop_system::limits::{self, Resource};
use tracer_common::probe::{CallFrame, Layout, ProgramSettings};

use self::close::Closer;
pub(super) use self::cost::Costs;
pub(super) use self::link::{Outage, Probe, ProbeLink, Uprobes};
pub(super) use self::mappings::Mapped;
use self::mappings::Mappings;
use self::maps::bytes_of;
pub(super) use self::maps::{Maps, Record, called};
use crate::embedded::EBPF;

/// The free entries of an LRU map that each processor keeps: Linux's `LOCAL_FREE_TARGET`.
const FREE_FRAMES_PER_PROCESSOR: u32 = 128;
const PID_NAMESPACE: &str = "/proc/self/ns/pid";
const IS_ABOVE: &str = "is_above";
const SCHEDULER_EVENTS: [&str; 3] = ["exit", "exec", "fork"];
/// `PROC_PID_INIT_INO`
const ROOT_PID_NAMESPACE: u64 = 0xefff_fffc;

pub(super) struct Bpf {
    pub(super) maps: Maps,
    /// `None` where perf events are refused: processes must then be scanned.
    mappings: Option<Mappings>,
    /// A record that was taken from the ring, and waits for earlier mappings to be given first.
    held: Option<Record>,
    hooks: Vec<FdLink>,
    /// Holds the programs.
    ebpf: Ebpf,
    logger: EbpfLogger<Diagnostics>,
    diagnostics: Diagnostics,
}

impl Bpf {
    pub(super) fn load(whole_machine: bool, inside: bool) -> Result<(Self, Uprobes)> {
        limits::raise(Resource::Nofile);
        limits::raise(Resource::Memlock);
        let namespace = std::fs::metadata(PID_NAMESPACE)?.ino();
        // This takes as long as loading the programs does.
        let offsets = std::thread::spawn(offsets::read);
        let settings: bytes_of!(ProgramSettings) = bytemuck::cast(ProgramSettings {
            pid_namespace: if namespace == ROOT_PID_NAMESPACE {
                0
            } else {
                namespace as u32
            },
            whole_machine: whole_machine.into(),
            inside: inside.into(),
        });
        // Once no free entry is left, a call in progress is evicted.
        let processors = aya::util::nr_cpus().map_err(|(_, error)| error)? as u32;
        let kept_free = processors * FREE_FRAMES_PER_PROCESSOR;
        // aya parses Linux's types here, though the programs have no relocation that needs them.
        let mut ebpf = EbpfLoader::new()
            .btf(None)
            .map_max_entries("FRAMES", 8192 + kept_free)
            .map_max_entries("BRIEF_FRAMES", 2048 + kept_free)
            .override_global("SETTINGS", &settings, true)
            .load(EBPF)?;
        release_free_memory();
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
        let bpf = Self {
            maps,
            logger: EbpfLogger::init_with_logger(&mut ebpf, diagnostics.clone())?,
            mappings: Mappings::open().ok(),
            held: None,
            hooks,
            diagnostics,
            ebpf,
        };
        Ok((bpf, uprobes))
    }

    pub(super) fn reports_mappings(&self) -> bool {
        self.mappings.is_some()
    }

    /// Each is signalled when there is an urgent record.
    pub(super) fn wakeups(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.mappings
            .iter()
            .flat_map(Mappings::wakeups)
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
        let process_time_ns = match &next {
            None => u64::MAX,
            Some(record) => {
                let Some(process_time_ns) = record.process_time_ns() else {
                    return next;
                };
                mappings.read();
                process_time_ns
            }
        };
        let Some(earlier) = mappings
            .mapped
            .pop_front_if(|mapped| mapped.time_ns <= process_time_ns)
        else {
            return next;
        };
        self.held = next;
        Some(Record::Mapped(earlier))
    }

    /// Whether the frame's thread, if it lives, now has its stack pointer above the frame.
    pub(super) fn is_above(&mut self, frame: &CallFrame) -> bool {
        let mut options = RawTracePointRunOptions::new();
        options.args[..2].copy_from_slice(&[frame.saved_registers, frame.stack_pointer]);
        program::<RawTracePoint>(&mut self.ebpf, IS_ABOVE)
            .is_ok_and(|it| it.test_run(options).is_ok_and(|run| run.return_value != 0))
    }

    /// How often a fork, an exec, a mapping or an exit has found no room in its ring.
    pub(super) fn lost_process_records(&self) -> u64 {
        self.maps.lost_process_records()
            + self.mappings.as_ref().map_or(0, |mappings| mappings.lost)
    }

    /// The last thing that the programs have logged since the previous call.
    pub(super) fn diagnostic(&mut self) -> Option<String> {
        self.logger.flush();
        self.diagnostics.0.lock().ok()?.take()
    }

    /// Removes the hooks without waiting for Linux to finish doing so.
    pub(super) fn unload(self) {
        let mut closer = Closer::default();
        closer.add(self.hooks);
        closer.add(self.mappings);
    }
}

/// Parsing the types takes half as much memory as all the rest, and the C library would keep it.
#[expect(unsafe_code, reason = "a function of the C library's")]
fn release_free_memory() {
    // SAFETY: it takes only a number.
    unsafe { libc::malloc_trim(0) };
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

//! The thread that plays every GPU of the process.
//!
//! It sleeps when it can, as many simulators share a few cores. Packets run on a schedule of
//! their own, each from when it was first seen or its predecessor ended, so a late wake-up delays
//! a completion signal but stretches no kernel and opens no gap between queued ones.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::time::Duration;
use std::{fs, hint, mem, ptr, thread};

use gpusim_machine::gpu::{Gpu, MAX_GPUS};
use gpusim_machine::log::{self, NameId, Packet};
use gpusim_machine::options::Options;
use gpusim_machine::smi;
use gpusim_machine::status::GpuStatus;

use crate::aql::{AqlQueue, Communicators, Kernels};
use crate::bus::{Bus, Fault};
use crate::driver::{Driver, State, fail, machine};
use crate::sampler::Sampler;
use crate::sdma::SdmaQueue;
use crate::{clock, events, pm4};

/// What a doorbell holds until the CPU stores to it.
pub const NOT_RUNG: u64 = u64::MAX;
const LONGEST_SPIN_NS: u64 = 6_000;
const SHORTEST_SLEEP_NS: u64 = 60_000;
const LONGEST_SLEEP_NS: u64 = 4_000_000;

pub struct Queue {
    pub gpu: Gpu,
    pub ring: Ring,
    pub is_suspended: bool,
}

pub enum Ring {
    Aql(AqlQueue),
    Sdma(SdmaQueue),
}

/// What the queues have in common.
pub struct Shared {
    pub log: log::Writer,
    pub kernels: Kernels,
    pub communicators: Communicators,
    /// For each GPU.
    pub processors: Vec<pm4::Processor>,
    pub samplers: Vec<Sampler>,
    /// The process's own.
    pub directory: PathBuf,
    /// The locks that the process has: the driver's by card, and those on render nodes by GPU.
    pub profiled_cards: BTreeMap<u32, File>,
    pub locked_nodes: BTreeMap<usize, File>,
    /// After a page fault or a reset, nothing runs again.
    is_halted: bool,
}

impl Shared {
    pub fn new(log: log::Writer, directory: &Path, gpus: &[Gpu], options: &Options) -> Self {
        let processors = gpus
            .iter()
            .map(|&gpu| pm4::Processor::new(gpu, directory, options))
            .collect();
        Self {
            log,
            kernels: Kernels::default(),
            communicators: Communicators::default(),
            processors,
            samplers: vec![Sampler::default(); gpus.len()],
            directory: directory.to_owned(),
            profiled_cards: BTreeMap::new(),
            locked_nodes: BTreeMap::new(),
            is_halted: false,
        }
    }
}

/// All that one queue may use during its turn.
pub struct Turn<'a> {
    pub driver: &'a Driver,
    pub gpu: Gpu,
    pub bus: Bus<'a>,
    pub shared: &'a mut Shared,
    pub doorbell_slot: u8,
    doorbell: &'a AtomicU64,
    pace: &'a mut Pace,
}

struct Pace {
    made_progress: bool,
    has_backlog: bool,
    /// The latest reading of the clock.
    now_ns: u64,
    wake_at_ns: u64,
}

impl Turn<'_> {
    /// The last value stored to the doorbell since the previous call.
    pub fn take_doorbell(&self) -> Option<u64> {
        (self.doorbell.load(Acquire) != NOT_RUNG).then(|| self.doorbell.swap(NOT_RUNG, AcqRel))
    }

    pub fn note_progress(&mut self) {
        self.pace.made_progress = true;
    }

    /// A queue has packets waiting, so nobody will miss a few completions that come together.
    pub fn note_backlog(&mut self) {
        self.pace.has_backlog = true;
    }

    /// Whether `time_ns` has come. If not, the engine wakes for it.
    pub fn has_come(&mut self, time_ns: u64) -> bool {
        let pace = &mut *self.pace;
        if time_ns > pace.now_ns {
            pace.now_ns = clock::now_ns();
        }
        if time_ns > pace.now_ns {
            pace.wake_at_ns = pace.wake_at_ns.min(time_ns);
        }
        time_ns <= pace.now_ns
    }

    pub fn status(&self) -> &GpuStatus {
        &self.driver.status.gpus[self.gpu.index]
    }

    pub fn timestamp(&self, time_ns: u64) -> u64 {
        clock::ticks(time_ns.saturating_add_signed(self.driver.options.skew_ns))
    }

    pub fn log(&mut self, packet: &Packet<NameId>) {
        if !self.driver.options.no_log {
            self.shared
                .log
                .append(&self.driver.status, packet)
                .unwrap_or_else(|error| fail(&error));
        }
    }
}

/// Starts a thread that takes none of the application's signals.
#[expect(unsafe_code, reason = "std has no signal masks")]
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) {
    // SAFETY: zeros are a valid signal set, and the pointers are to those two sets.
    unsafe {
        let (mut all, mut before) = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let spawned = thread::Builder::new().name(name.into()).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        spawned.unwrap_or_else(|error| fail(&error));
    }
}

/// The default slack would keep a short kernel at the head of its queue for 50 µs more.
#[expect(unsafe_code, reason = "std has no timer slack")]
fn wake_punctually() {
    // SAFETY: it takes no pointer.
    unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1_u64) };
}

/// It spins or sleeps, and never yields: HIP's waits spin, so a yield loses a whole time slice.
pub fn run(driver: &Driver) {
    wake_punctually();
    let mut active_at_ns = clock::now_ns();
    loop {
        let pace = run_queues(driver);
        let now = clock::now_ns();
        if pace.made_progress {
            active_at_ns = now;
        }
        let patience = ((now - active_at_ns) / 8).clamp(SHORTEST_SLEEP_NS, LONGEST_SLEEP_NS);
        let floor = if pace.has_backlog {
            SHORTEST_SLEEP_NS
        } else {
            0
        };
        let sleep = pace.wake_at_ns.saturating_sub(now).clamp(floor, patience);
        if (driver.options.spin || sleep < LONGEST_SPIN_NS) && !driver.has_callers() {
            hint::spin_loop();
        } else {
            thread::sleep(Duration::from_nanos(sleep.max(LONGEST_SPIN_NS)));
        }
    }
}

fn run_queues(driver: &Driver) -> Pace {
    let mut pace = Pace {
        made_progress: false,
        has_backlog: false,
        now_ns: 0,
        wake_at_ns: u64::MAX,
    };
    let State {
        memory,
        queues,
        shared,
    } = &mut *driver.lock();
    let mut running = [0; MAX_GPUS];
    shared.is_halted |= take_reset(driver);
    for stream in shared.processors.iter_mut().map(|it| &mut it.stream) {
        if stream.is_on() {
            stream.advance(clock::now_ns());
        }
        stream.is_counting = false;
    }
    for (id, queue) in queues {
        let gpu = queue.gpu;
        if shared.is_halted
            || queue.is_suspended
            || driver.status.gpus[gpu.index].is_evicted.load(Relaxed)
        {
            if let Ring::Aql(aql) = &mut queue.ring {
                aql.hold_back();
            }
            continue;
        }
        let bus = Bus::new(memory, gpu.index);
        let mut turn = Turn {
            driver,
            gpu,
            bus,
            shared,
            doorbell_slot: *id,
            doorbell: bus.doorbell(*id),
            pace: &mut pace,
        };
        let outcome = match &mut queue.ring {
            Ring::Aql(aql) => aql
                .run(&mut turn)
                .map(|()| running[gpu.index] += aql.running_kernels()),
            Ring::Sdma(sdma) => sdma.run(&mut turn),
        };
        if let Err(fault) = outcome {
            shared.is_halted = true;
            raise_page_fault(driver, gpu, fault);
        }
    }
    for gpu in &driver.gpus {
        driver.status.gpus[gpu.index]
            .running_kernels
            .store(running[gpu.index], Relaxed);
        let (processor, sampler) = (&shared.processors[gpu.index], &shared.samplers[gpu.index]);
        let is_capturing =
            processor.is_tracing() || processor.stream.is_on() || sampler.session.is_some();
        (driver.status.gpus[gpu.index].is_capturing).store(is_capturing, Relaxed);
    }
    pace
}

/// Tells the runtime of a reset that a test has asked for.
fn take_reset(driver: &Driver) -> bool {
    let is_pending = |gpu: &&Gpu| {
        let pending = &driver.status.gpus[gpu.index].reset_pending;
        pending.load(Relaxed) && pending.swap(false, Relaxed)
    };
    // `struct kfd_hsa_hw_exception_data`: the whole GPU, after a hang, with its memory lost.
    let raise = |gpu: &&Gpu| {
        driver.events.raise(
            events::HARDWARE_EXCEPTION,
            [0, 1 | u64::from(gpu.id()) << 32, 0, 0],
        )
    };
    driver.gpus.iter().find(is_pending).inspect(raise).is_some()
}

fn raise_page_fault(driver: &Driver, gpu: Gpu, Fault(address): Fault) {
    let pid = match driver.status.host_pid.load(Relaxed) {
        0 => std::process::id(),
        pid => pid,
    };
    let name = fs::read_to_string("/proc/self/comm").unwrap_or_default();
    // A process that has changed its root cannot reach the machine; its runtime is still told.
    smi::emit(
        &machine(),
        gpu.id(),
        &format!("1 {pid:x}:{}", name.trim_end()),
    )
    .ok();
    // `struct kfd_hsa_memory_exception_data`: not present. Hardware reports only the page.
    driver.events.raise(
        events::MEMORY_FAULT,
        [1, 0, address & !0xfff, gpu.id().into()],
    );
}

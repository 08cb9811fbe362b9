//! The short-lived subprocess that injects. Its output is the outcome, as JSON.

use std::io;

use procfs::ProcError;
use procfs::process::{Stat, StatFlags};
use tracer_common::shared::START_SYMBOL;

use super::hijack::Hijacker;
use super::mailbox::MailboxFinder;
use super::objects::Objects;
use super::stub::Stub;
use super::{DEADLINE, Injected, Refusal, eligibility};
use crate::{ProcessMemory, Target};

pub const SUBCOMMAND: &str = "inject-helper";

/// Refuses a process that started at another time than `start_ticks`, and so has only the same pid.
pub fn run(pid: u32, start_ticks: Option<u64>, library: &[u8]) -> anyhow::Result<()> {
    end_at_deadline();
    let outcome = open(pid).and_then(|target| {
        lock_and_inject(&target, start_ticks, library).map_err(|it| explained(&target, it))
    });
    Ok(serde_json::to_writer(io::stdout(), &outcome)?)
}

/// The signal's default action ends this process wherever it is blocked, even if hsatop is gone.
#[expect(unsafe_code, reason = "rustix has no alarm")]
fn end_at_deadline() {
    // SAFETY: it takes no pointer.
    unsafe { libc::alarm(DEADLINE.as_secs() as u32) };
}

/// A process that is being reaped fails either step of that, with ESRCH, ENOENT or EINVAL.
fn open(pid: u32) -> Result<Target, Refusal> {
    Target::open(pid).map_err(|error| {
        let stat = procfs::process::Process::new(pid as i32).and_then(|it| it.stat());
        match stat {
            Ok(stat) if !is_dying(&stat) => error.into(),
            Ok(_) | Err(ProcError::NotFound(_) | ProcError::Incomplete(_)) => Refusal::Gone,
            Err(_) => error.into(),
        }
    })
}

/// The files of a process that is ending fail in many ways, and its end can take long.
fn explained(target: &Target, refusal: Refusal) -> Refusal {
    if has_ended_or_is_ending(target) {
        Refusal::Gone
    } else {
        refusal
    }
}

pub fn has_ended_or_is_ending(target: &Target) -> bool {
    let threads = target.threads().unwrap_or_default();
    let stats: Vec<_> = threads
        .iter()
        .filter_map(|&tid| target.thread_stat(tid))
        .collect();
    // With no thread to be read, it may also be hidden from us.
    !stats.is_empty() && stats.iter().all(is_dying) || !target.is_alive()
}

/// An exit sends every other thread SIGKILL before it takes anything away.
fn is_dying(thread: &Stat) -> bool {
    let flags = StatFlags::PF_EXITING | StatFlags::PF_SIGNALED;
    thread.flags & flags.bits() != 0 || thread.signal & 1 << (libc::SIGKILL - 1) != 0
}

fn lock_and_inject(
    target: &Target,
    expected_ticks: Option<u64>,
    library: &[u8],
) -> Result<Injected, Refusal> {
    let started = start_ticks(target)?;
    if expected_ticks.is_some_and(|ticks| ticks != started) {
        return Err(Refusal::Gone);
    }
    eligibility::check_ptrace_scope()?;
    // An exec gives the process a new auxiliary vector a little before it frees the old memory.
    let auxiliary_vector = || target.read_proc_bytes("auxv").ok();
    let program = auxiliary_vector();
    // Opened before anything else is read, so that after an exec every use of it fails.
    let memory = target.memory()?;
    // Waits for any other injector, whether or not its hsatop still lives.
    memory.lock()?;
    inject(target, &memory, library).map_err(|refusal| {
        match memory.is_current() && auxiliary_vector() == program {
            true => refusal,
            false => Refusal::Gone,
        }
    })
}

fn inject(target: &Target, memory: &ProcessMemory, library: &[u8]) -> Result<Injected, Refusal> {
    eligibility::check(target)?;
    let finder = MailboxFinder::new(target)?;
    finder.clear()?;

    let objects = Objects::read(target, memory)?;
    let stub = Stub::place(&objects)?;
    let resident = objects.resident_library()?;
    let mut hijacker = Hijacker::new(&objects, &stub, finder.tag())?;
    let launch = hijacker.launch()?;

    let mailbox = finder.receive(|| launch.check(memory))?;
    let path = match &resident {
        Some(name) => name.clone(),
        None => mailbox.hand_over(library)?,
    };
    Ok(Injected {
        result: mailbox.call(&path, START_SYMBOL)?,
        reused: resident.is_some(),
        longest_stop_ns: hijacker.longest_stop().as_nanos() as u64,
    })
}

pub(super) fn start_ticks(target: &Target) -> Result<u64, Refusal> {
    Ok(target.stat().ok_or(Refusal::Gone)?.starttime)
}

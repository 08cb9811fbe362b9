//! Choosing a thread, and sending it through the stub.

use std::collections::HashMap;
use std::io;
use std::mem::offset_of;
use std::thread::sleep;
use std::time::{Duration, Instant};

use libc::{sock_filter, user_regs_struct};

use super::blocked::{BlockedCall, Rank, Resumption};
use super::objects::Objects;
use super::stack::{StackVerdict, Stacks};
use super::stub::{BLOCKED_SIGNALS, RED_ZONE_BYTES, Stub, StubFrame};
use super::tracee::{Stop, Tracee};
use super::{Refusal, seccomp};
use crate::{Mapping, Parked, ProcessMemory, Status};

const SEARCH_LIMIT: Duration = Duration::from_secs(3);
/// How long to wait for a thread to park before stopping ones that run.
const PATIENCE: Duration = Duration::from_millis(20);
/// A thread that lives in malloc is outside it at about one stop in five hundred.
const STOPS_A_ROUND: usize = 50;
/// No value that a stack is likely to hold later.
const OUTCOME_MARK: u64 = 0x9E37_79B9_7F4A_7C15;

/// A thread on its way through the stub.
pub struct Launch {
    frame: u64,
}

impl Launch {
    /// Fails once it is known that no new thread will come.
    pub fn check(&self, memory: &ProcessMemory) -> Result<(), Refusal> {
        if !memory.is_current() {
            return Err(Refusal::Gone);
        }
        // The thread may have used that stack again since, or ended.
        let outcome = memory.u64(self.frame + offset_of!(StubFrame, outcome) as u64);
        let change = outcome.unwrap_or(OUTCOME_MARK) ^ OUTCOME_MARK;
        match change as i32 {
            errno @ 1..4096 if change >> 32 == errno as u64 => Err(Refusal::NoThread(
                io::Error::from_raw_os_error(errno).to_string(),
            )),
            _ => Ok(()),
        }
    }
}

/// The end of one stop of one thread.
enum Attempt {
    Launched(Launch),
    /// It is parked where it cannot be used.
    Unsuitable,
    /// It was not at a safe point this time.
    Missed,
    /// Slow work is due, for which the thread is not kept waiting.
    NeedsTables(usize),
    NeedsApproval(Confinement),
}

struct Confinement {
    filters: Vec<Vec<sock_filter>>,
    uses_rseq: bool,
}

impl PartialEq for Confinement {
    fn eq(&self, other: &Self) -> bool {
        let fields = |it: &sock_filter| (it.code, it.jt, it.jf, it.k);
        let programs = |it: &Self| -> Vec<Vec<_>> {
            let filters = it.filters.iter();
            filters.map(|it| it.iter().map(fields).collect()).collect()
        };
        self.uses_rseq == other.uses_rseq && programs(self) == programs(other)
    }
}

pub struct Hijacker<'a> {
    objects: &'a Objects<'a>,
    stub: &'a Stub,
    tag: u64,
    stacks: Stacks<'a>,
    mappings: Vec<Mapping>,
    approved: Option<Confinement>,
    /// Parked threads that were found unsuitable, and where. They are not stopped there again.
    passed_over: HashMap<u32, Parked>,
    /// Threads that can never be used, and why.
    ruled_out: HashMap<u32, Refusal>,
    longest_stop: Duration,
}

impl<'a> Hijacker<'a> {
    pub fn new(objects: &'a Objects<'a>, stub: &'a Stub, tag: u64) -> io::Result<Self> {
        Ok(Self {
            objects,
            stub,
            tag,
            stacks: Stacks::new(objects)?,
            mappings: Vec::new(),
            approved: None,
            passed_over: HashMap::new(),
            ruled_out: HashMap::new(),
            longest_stop: Duration::ZERO,
        })
    }

    pub fn longest_stop(&self) -> Duration {
        self.longest_stop
    }

    pub fn launch(&mut self) -> Result<Launch, Refusal> {
        let start = Instant::now();
        while start.elapsed() < SEARCH_LIMIT {
            let mut threads = self.objects.target.threads()?;
            threads.retain(|tid| !self.ruled_out.contains_key(tid));
            if threads.is_empty() {
                break;
            }
            self.mappings = self.objects.target.mappings()?;
            if let Some(launch) = self.try_parked(&threads)? {
                return Ok(launch);
            }
            if start.elapsed() > PATIENCE
                && let Some(launch) = self.try_running(&threads)?
            {
                return Ok(launch);
            }
            sleep(Duration::from_millis(1));
        }
        let reason = self.ruled_out.values().next().cloned();
        Err(reason.unwrap_or(Refusal::NoSafeThread))
    }

    fn try_parked(&mut self, threads: &[u32]) -> Result<Option<Launch>, Refusal> {
        let mut parked: Vec<(Rank, bool, u32, Parked)> = threads
            .iter()
            .filter_map(|&tid| {
                let place = self.objects.target.parked(tid)?;
                let rank = BlockedCall(place.call?).rank()?;
                // Signals for the process go to the main thread, so it is the second choice.
                Some((rank, tid == self.objects.target.pid(), tid, place))
            })
            .collect();
        parked.sort();
        for (_, _, tid, place) in parked {
            if self.passed_over.get(&tid) == Some(&place) || !self.is_in_state(tid, 'S') {
                continue;
            }
            if let Some(launch) = self.try_thread(tid, Some(place))? {
                return Ok(Some(launch));
            }
        }
        Ok(None)
    }

    fn try_running(&mut self, threads: &[u32]) -> Result<Option<Launch>, Refusal> {
        for &tid in threads
            .iter()
            .cycle()
            .take(STOPS_A_ROUND.max(threads.len()))
        {
            if !self.ruled_out.contains_key(&tid) && self.is_in_state(tid, 'R') {
                if let Some(launch) = self.try_thread(tid, None)? {
                    return Ok(Some(launch));
                }
                sleep(Duration::from_micros(50));
            }
        }
        Ok(None)
    }

    fn try_thread(&mut self, tid: u32, place: Option<Parked>) -> Result<Option<Launch>, Refusal> {
        loop {
            match self.stop_once(tid) {
                Ok(Attempt::Launched(launch)) => return Ok(Some(launch)),
                Ok(Attempt::NeedsTables(object)) => self.stacks.load(object),
                Ok(Attempt::NeedsApproval(confinement)) => self.approved = Some(confinement),
                Ok(Attempt::Unsuitable) => {
                    self.passed_over.extend(place.map(|place| (tid, place)));
                    return Ok(None);
                }
                Ok(Attempt::Missed) => return Ok(None),
                Err(Refusal::Stopped) => return Err(Refusal::Stopped),
                Err(_) if !self.objects.memory.is_current() => return Err(Refusal::Gone),
                // Only this thread has ended.
                Err(Refusal::Gone) => return Ok(None),
                Err(refusal) => {
                    self.ruled_out.insert(tid, refusal);
                    return Ok(None);
                }
            }
        }
    }

    fn stop_once(&mut self, tid: u32) -> Result<Attempt, Refusal> {
        let tracee = Tracee::stop(tid)?;
        let stopped = Instant::now();
        let attempt = self.examine(tid, &tracee);
        self.longest_stop = self.longest_stop.max(stopped.elapsed());
        drop(tracee);
        if let Ok(Attempt::NeedsApproval(confinement)) = &attempt {
            seccomp::check(&confinement.filters, confinement.uses_rseq)?;
        }
        attempt
    }

    fn examine(&mut self, tid: u32, tracee: &Tracee) -> Result<Attempt, Refusal> {
        match tracee.stop {
            Stop::Interrupt => {}
            Stop::Signal(_) => return Ok(Attempt::Missed),
            Stop::Group => return Err(Refusal::Stopped),
        }
        // Now that it cannot end, this proves that the id is still of a thread of our target.
        let status = self.objects.target.thread_status(tid);
        let status = status.map_err(|_| Refusal::Gone)?;
        if status.has_shadow_stack() {
            return Err(Refusal::ShadowStack);
        }
        let registers = tracee.registers()?;
        let Some(resumption) = Resumption::of(&registers) else {
            return Ok(Attempt::Missed);
        };
        let is_parked = BlockedCall::of(&registers).is_some();
        match self.stacks.judge(&self.mappings, &registers, is_parked) {
            StackVerdict::Safe if !self.is_in_rseq_section(tracee, registers.rip) => {}
            StackVerdict::Needs(object) => return Ok(Attempt::NeedsTables(object)),
            _ if is_parked => return Ok(Attempt::Unsuitable),
            _ => return Ok(Attempt::Missed),
        }
        if let Some(confinement) = confinement(tracee, &status)?
            && self.approved.as_ref() != Some(&confinement)
        {
            return Ok(Attempt::NeedsApproval(confinement));
        }
        if !self.objects.memory.is_current() {
            return Err(Refusal::Gone);
        }
        let launch = self.redirect(tracee, registers, resumption, &status)?;
        Ok(Attempt::Launched(launch))
    }

    /// Until the registers are set, nothing that the target uses has changed. From then on it
    /// needs nothing more of us.
    fn redirect(
        &self,
        tracee: &Tracee,
        registers: user_regs_struct,
        resumption: Resumption,
        status: &Status,
    ) -> io::Result<Launch> {
        if !self.stub.is_written {
            tracee.write(self.stub.address, &self.stub.code)?;
        }
        let mask = tracee.signal_mask()?;
        let handled = status
            .field("SigCgt")
            .and_then(|set| u64::from_str_radix(set, 16).ok())
            .filter(|_| resumption.is_interruptible);
        let frame = StubFrame {
            mask,
            interrupting: handled.unwrap_or(0) & !mask,
            restart_flag: resumption.restart_flag,
            tag: self.tag,
            outcome: OUTCOME_MARK,
            resume: registers.rip,
        };
        let rsp = registers.rsp - RED_ZONE_BYTES - size_of::<StubFrame>() as u64;
        tracee.write(rsp, bytemuck::bytes_of(&frame))?;
        // Linux still has the call to end or to restart, and does so at the stub's entry.
        tracee.set_registers(user_regs_struct {
            rip: self.stub.entry(),
            rsp,
            ..registers
        })?;
        // The stub does this too, but a handler that ran on the way there would not end the call.
        tracee.set_signal_mask(BLOCKED_SIGNALS)?;
        Ok(Launch { frame: rsp })
    }

    /// Linux aborts an interrupted section only if the thread resumes inside it.
    fn is_in_rseq_section(&self, tracee: &Tracee, rip: u64) -> bool {
        let memory = self.objects.memory;
        let section = || {
            let descriptor = memory.u64(tracee.rseq_area()? + 8).ok()?;
            let [_, start, length] = memory.words(descriptor).ok()?;
            Some(start..start.saturating_add(length))
        };
        section().is_some_and(|section| section.contains(&rip))
    }

    /// A thread in an uninterruptible sleep would not stop.
    fn is_in_state(&self, tid: u32, state: char) -> bool {
        let status = self.objects.target.thread_status(tid);
        status.is_ok_and(|status| status.state() == Some(state))
    }
}

fn confinement(tracee: &Tracee, status: &Status) -> Result<Option<Confinement>, Refusal> {
    match status.seccomp_mode() {
        0 => Ok(None),
        1 => Err(Refusal::SeccompKills(
            "anything but read and write".to_owned(),
        )),
        _ => Ok(Some(Confinement {
            filters: (tracee.seccomp_filters()).map_err(|_| Refusal::SeccompUnreadable)?,
            uses_rseq: tracee.rseq_area().is_some(),
        })),
    }
}

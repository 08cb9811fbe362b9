//! One thread, stopped with ptrace for as long as a [`Tracee`] lives.

#![expect(unsafe_code, reason = "rustix has no ptrace")]

use std::io;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use libc::{c_int, c_long, c_uint, c_void, sock_filter, user_regs_struct};

use super::blocked::{BlockedCall, RESTART_UNLESS_HANDLED};

const SECCOMP_GET_FILTER: c_uint = 0x420C;
const MAX_FILTER_INSTRUCTIONS: usize = 4096;

/// Why the thread stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// Because we asked.
    Interrupt,
    /// To take a signal, which it gets when it is released.
    Signal(c_int),
    /// Its process is being stopped, as by Ctrl-Z.
    Group,
}

pub struct Tracee {
    tid: libc::pid_t,
    pub stop: Stop,
    _priority: Priority,
}

impl Tracee {
    pub fn stop(tid: u32) -> io::Result<Self> {
        let priority = Priority::raise();
        let (tid, none) = (tid as libc::pid_t, null_mut::<c_void>());
        // SAFETY: the request takes no pointer.
        checked(unsafe { libc::ptrace(libc::PTRACE_SEIZE, tid, none, none) })?;
        let mut tracee = Self {
            tid,
            stop: Stop::Interrupt,
            _priority: priority,
        };
        // SAFETY: the request takes no pointer.
        unsafe { tracee.request(libc::PTRACE_INTERRUPT, 0, none) }?;
        tracee.stop = tracee.wait()?;
        tracee.hide_interruption()?;
        Ok(tracee)
    }

    fn wait(&self) -> io::Result<Stop> {
        // Once a signal's stop is consumed, the signal would be lost if we were killed.
        let report = self.report(libc::WSTOPPED | libc::WEXITED | libc::WNOWAIT)?;
        if report.si_code != libc::CLD_TRAPPED {
            return Err(io::Error::from_raw_os_error(libc::ESRCH));
        }
        // SAFETY: waitid filled in the fields of SIGCHLD.
        let status = unsafe { report.si_status() };
        Ok(match (status >> 8, status & 0xFF) {
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Interrupt,
            (libc::PTRACE_EVENT_STOP, _) => Stop::Group,
            (_, signal) => Stop::Signal(signal),
        })
    }

    fn report(&self, flags: c_int) -> io::Result<libc::siginfo_t> {
        let mut report = MaybeUninit::zeroed();
        let (tid, flags) = (self.tid as u32, flags | libc::__WALL);
        // SAFETY: the pointer is to a siginfo_t, which is valid when zeroed.
        unsafe {
            checked(libc::waitid(libc::P_PID, tid, report.as_mut_ptr(), flags).into())?;
            Ok(report.assume_init())
        }
    }

    /// A stop fails some calls with EINTR. Have Linux repeat them, unless a handler runs.
    fn hide_interruption(&self) -> io::Result<()> {
        let mut registers = self.registers()?;
        let was_failed = registers.rax as i64 == -i64::from(libc::EINTR);
        if was_failed && BlockedCall::of(&registers).is_some_and(|call| call.can_be_repeated()) {
            registers.rax = RESTART_UNLESS_HANDLED as u64;
            self.set_registers(registers)?;
        }
        Ok(())
    }

    pub fn registers(&self) -> io::Result<user_regs_struct> {
        let mut registers = MaybeUninit::<user_regs_struct>::zeroed();
        // SAFETY: the request writes one such structure, which is valid when zeroed.
        unsafe {
            self.request(libc::PTRACE_GETREGS, 0, registers.as_mut_ptr().cast())?;
            Ok(registers.assume_init())
        }
    }

    pub fn set_registers(&self, mut registers: user_regs_struct) -> io::Result<()> {
        // SAFETY: the request reads one such structure.
        unsafe { self.request(libc::PTRACE_SETREGS, 0, (&raw mut registers).cast()) }.map(drop)
    }

    /// Writes whole words, even to code. Unlike /proc/PID/mem, no option of Linux forbids that.
    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        for (word, at) in bytes.as_chunks().0.iter().zip((address..).step_by(8)) {
            let word = null_mut::<c_void>().with_addr(usize::from_le_bytes(*word));
            // SAFETY: this request takes a number, not a pointer.
            unsafe { self.request(libc::PTRACE_POKEDATA, at as usize, word) }?;
        }
        Ok(())
    }

    /// The thread's own mask, not the one that `ppoll` and the like put in its place.
    pub fn signal_mask(&self) -> io::Result<u64> {
        let mut mask = 0_u64;
        // SAFETY: the request writes as many bytes as it is told.
        unsafe { self.request(libc::PTRACE_GETSIGMASK, 8, (&raw mut mask).cast()) }?;
        Ok(mask)
    }

    pub fn set_signal_mask(&self, mut mask: u64) -> io::Result<()> {
        // SAFETY: the request reads as many bytes as it is told.
        unsafe { self.request(libc::PTRACE_SETSIGMASK, 8, (&raw mut mask).cast()) }.map(drop)
    }

    /// The address of its `struct rseq`, if it has registered one. Linux tells from 5.13 on.
    pub fn rseq_area(&self) -> Option<u64> {
        let mut address = 0_u64;
        let request = libc::PTRACE_GET_RSEQ_CONFIGURATION;
        // SAFETY: the request writes at most as many bytes as it is told; the address comes first.
        unsafe { self.request(request, 8, (&raw mut address).cast()) }.ok()?;
        (address != 0).then_some(address)
    }

    pub fn seccomp_filters(&self) -> io::Result<Vec<Vec<sock_filter>>> {
        let mut filters = Vec::new();
        loop {
            let mut filter = Vec::<sock_filter>::with_capacity(MAX_FILTER_INSTRUCTIONS);
            let room = filter.as_mut_ptr().cast();
            // SAFETY: Linux accepts no filter that is longer than this buffer.
            match unsafe { self.request(SECCOMP_GET_FILTER, filters.len(), room) } {
                // SAFETY: the request has written that many instructions.
                Ok(length) => unsafe { filter.set_len(length as usize) },
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(filters),
                Err(error) => return Err(error),
            }
            filters.push(filter);
        }
    }

    /// # Safety
    /// `data` must be what `request` takes.
    unsafe fn request(
        &self,
        request: c_uint,
        address: usize,
        data: *mut c_void,
    ) -> io::Result<c_long> {
        // SAFETY: the caller vouches for `data`; `address` is never one of ours.
        checked(unsafe { libc::ptrace(request, self.tid, address, data) })
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        let signal = match self.stop {
            Stop::Signal(signal) => signal as usize,
            _ => 0,
        };
        let signal = null_mut::<c_void>().with_addr(signal);
        // SAFETY: this request takes a number, not a pointer.
        if unsafe { self.request(libc::PTRACE_DETACH, 0, signal) }.is_err() {
            // It is dying. Until we collect it, its process can neither exec nor be reaped.
            drop(self.report(libc::WEXITED));
        }
    }
}

/// Real-time priority where it is allowed, so that on a busy machine a stopped thread does not
/// wait for our turn on a CPU.
struct Priority;

impl Priority {
    fn raise() -> Self {
        Self::set(libc::SCHED_FIFO, 1);
        Self
    }

    fn set(policy: c_int, sched_priority: c_int) {
        // SAFETY: the parameter outlives the call.
        unsafe { libc::sched_setscheduler(0, policy, &libc::sched_param { sched_priority }) };
    }
}

impl Drop for Priority {
    fn drop(&mut self) {
        Self::set(libc::SCHED_OTHER, 0);
    }
}

fn checked(result: c_long) -> io::Result<c_long> {
    match result {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(result),
    }
}

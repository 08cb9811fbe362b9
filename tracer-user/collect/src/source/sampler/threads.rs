//! What a process's host threads are doing, from `/proc`.

use std::collections::HashMap;

use tracer_common::PAGE_BYTES;

use hsatop_event::{Pid, SECOND_NS, ThreadState, Threads};
use hsatop_target::identity::TICK_NS;
use hsatop_target::{Syscall, Target};

const MAX_THREADS: usize = 1024;
/// Over a shorter time, the clock tick would swamp a share of CPU.
const SHORTEST_PERIOD_NS: u64 = SECOND_NS / 20;
/// A thread that wanted a core for this share of the time counts as running throughout.
const RUNNING_SHARE: f64 = 0.75;

#[derive(Default)]
pub(super) struct ThreadWatch {
    /// The time of the last reading, and the process's CPU time then.
    last: Option<(u64, u64)>,
    threads: HashMap<Pid, Thread>,
}

struct Thread {
    state: ThreadState,
    schedule: Option<Schedule>,
    cpu_ticks: u64,
    since_ns: u64,
}

/// A thread's `schedstat`.
#[derive(Clone, Copy, PartialEq)]
struct Schedule {
    /// On a core, or waiting for one.
    runnable_ns: u64,
    slices: u64,
}

impl ThreadWatch {
    pub(super) fn is_unread(&self) -> bool {
        self.last.is_none()
    }

    pub(super) fn read(&mut self, target: &Target, now_ns: u64) -> Option<Threads> {
        let period_ns = self.last.map(|(then_ns, _)| now_ns - then_ns);
        if period_ns.is_some_and(|period_ns| period_ns < SHORTEST_PERIOD_NS) {
            return None;
        }
        let stat = target.stat()?;
        let earlier_ticks = self
            .last
            .replace((now_ns, stat.utime + stat.stime))
            .map(|(_, ticks)| ticks);
        let mut earlier = std::mem::take(&mut self.threads);
        let mut threads = Vec::new();
        for tid in target.threads().ok()?.into_iter().take(MAX_THREADS) {
            let earlier = earlier.remove(&tid).zip(period_ns);
            if let Some(mut thread) = Thread::read(target, tid, earlier, now_ns) {
                thread.state.unchanged_ns = now_ns - thread.since_ns;
                threads.push(thread.state.clone());
                self.threads.insert(tid, thread);
            }
        }
        // The last thread is on its way out: what was seen before says more.
        (!threads.is_empty()).then(|| Threads {
            cpu: earlier_ticks
                .zip(period_ns)
                .map(|(ticks, ns)| cpu_share(ticks, stat.utime + stat.stime, ns)),
            // Linux gives 0 once the main thread has left.
            rss_bytes: Some(stat.rss * PAGE_BYTES).filter(|&bytes| bytes != 0),
            private_bytes: private_bytes(target),
            python: None,
            threads,
        })
    }
}

fn private_bytes(target: &Target) -> Option<u64> {
    let statm = target.read_proc("statm").ok()?;
    let mut pages = statm.split(' ').skip(1).map(str::parse::<u64>);
    let (resident, shared) = (pages.next()?.ok()?, pages.next()?.ok()?);
    (resident != 0).then(|| resident.saturating_sub(shared) * PAGE_BYTES)
}

fn cpu_share(earlier_ticks: u64, ticks: u64, period_ns: u64) -> f64 {
    (ticks.saturating_sub(earlier_ticks) * TICK_NS) as f64 / period_ns as f64
}

impl Thread {
    /// `earlier` is the last reading of it, and how long ago that was.
    fn read(target: &Target, tid: Pid, earlier: Option<(Self, u64)>, now_ns: u64) -> Option<Self> {
        let schedule = target.read_proc(&format!("task/{tid}/schedstat")).ok();
        let schedule = schedule.as_deref().and_then(Schedule::parse);
        let has_run = |earlier: &Self| schedule.is_none() || schedule != earlier.schedule;
        let earlier = match earlier {
            // Most threads sleep most of the time, and one file is enough to tell.
            Some((mut same, _)) if !has_run(&same) && !same.is_running() => {
                same.state.cpu = Some(0.0);
                return Some(same);
            }
            earlier => earlier,
        };
        let stat = target
            .thread_stat(tid)
            .filter(|stat| !matches!(stat.state, 'Z' | 'X'))?;
        let ran_throughout = earlier.as_ref().is_some_and(|(earlier, period_ns)| {
            let runnable = |schedule: Option<Schedule>| schedule.map_or(0, |s| s.runnable_ns);
            let runnable_ns = runnable(schedule).saturating_sub(runnable(earlier.schedule));
            runnable_ns as f64 >= RUNNING_SHARE * *period_ns as f64
        });
        let activity = match stat.state {
            'D' | 'S' if ran_throughout => ThreadState::RUNNING.to_owned(),
            state => describe_state(target, tid, state),
        };
        let unbroken = earlier
            .as_ref()
            .filter(|(earlier, _)| ran_throughout && earlier.is_running());
        let cpu = |(earlier, ns): &(Self, u64)| {
            cpu_share(earlier.cpu_ticks, stat.utime + stat.stime, *ns).min(1.0)
        };
        Some(Self {
            since_ns: unbroken.map_or(now_ns, |(earlier, _)| earlier.since_ns),
            state: ThreadState {
                tid,
                cpu: earlier.as_ref().map(cpu),
                comm: stat.comm,
                activity,
                ..ThreadState::default()
            },
            schedule,
            cpu_ticks: stat.utime + stat.stime,
        })
    }

    fn is_running(&self) -> bool {
        self.state.activity == ThreadState::RUNNING
    }
}

impl Schedule {
    fn parse(text: &str) -> Option<Self> {
        let mut numbers = text
            .split_ascii_whitespace()
            .map(|word| word.parse::<u64>().ok());
        let runnable_ns = numbers.next()??.saturating_add(numbers.next()??);
        Some(Self {
            runnable_ns,
            // A Linux that keeps no such figures gives zeros.
            slices: numbers.next()?.filter(|&slices| slices != 0)?,
        })
    }
}

/// What a thread is doing at this instant. `None` if it has ended.
pub(crate) fn activity_now(target: &Target, tid: Pid) -> Option<String> {
    let state = target.thread_stat(tid)?.state;
    (!matches!(state, 'Z' | 'X')).then(|| describe_state(target, tid, state))
}

fn describe_state(target: &Target, tid: Pid, state: char) -> String {
    match state {
        'T' | 't' => "stopped".to_owned(),
        'R' => ThreadState::RUNNING.to_owned(),
        'D' => "blocked in the kernel".to_owned(),
        _ => describe_call(target.parked(tid).and_then(|parked| parked.call)),
    }
}

fn describe_call(call: Option<Syscall>) -> String {
    let Some(call) = call else {
        return "asleep".to_owned();
    };
    let driver = call.ioctl().map(|request| (request >> 8) as u8);
    match call.number {
        _ if call.is_gpu_wait() => "waiting for a GPU event",
        _ if matches!(driver, Some(b'K' | b'd')) => "in the GPU driver",
        libc::SYS_futex | libc::SYS_futex_waitv => "waiting on a lock or condition",
        libc::SYS_nanosleep
        | libc::SYS_clock_nanosleep
        | libc::SYS_pause
        | libc::SYS_restart_syscall => "sleeping",
        libc::SYS_rt_sigtimedwait | libc::SYS_rt_sigsuspend => "waiting for a Unix signal",
        libc::SYS_wait4 | libc::SYS_waitid => "waiting for a child",
        libc::SYS_write | libc::SYS_writev | libc::SYS_sendto | libc::SYS_sendmsg => {
            "waiting to write"
        }
        libc::SYS_read
        | libc::SYS_readv
        | libc::SYS_recvfrom
        | libc::SYS_recvmsg
        | libc::SYS_accept
        | libc::SYS_accept4
        | libc::SYS_poll
        | libc::SYS_ppoll
        | libc::SYS_select
        | libc::SYS_pselect6
        | libc::SYS_epoll_wait
        | libc::SYS_epoll_pwait
        | libc::SYS_epoll_pwait2 => "waiting for input",
        number => return format!("in system call {number}"),
    }
    .to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_a_wait_for_the_gpu_from_other_calls() {
        let ioctl = |request| {
            describe_call(Some(Syscall {
                number: libc::SYS_ioctl,
                arguments: [3, request, 0, 0],
            }))
        };
        assert_eq!(ioctl(0xc018_4b0c), "waiting for a GPU event");
        assert_eq!(ioctl(0xc028_4b16), "in the GPU driver");
        assert_eq!(ioctl(0x5401), "in system call 16");
    }

    #[test]
    fn a_schedule_of_zeros_is_not_taken_for_a_thread_that_never_runs() {
        assert!(Schedule::parse("0 0 0").is_none());
        assert!(Schedule::parse("5 0 1").is_some());
    }
}

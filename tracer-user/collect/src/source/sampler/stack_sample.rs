//! A thread's registers and the top of its stack, taken without stopping it.

use std::os::fd::AsRawFd;
use std::time::Duration;

use perf_event::data::Record;
use perf_event::events::Software;
use perf_event::{Builder, SampleFlag, Sampler};
use tracer_common::PAGE_BYTES;

use hsatop_event::Pid;
use hsatop_target::{FrameRegisters, Parked, Target};

const STACK_BYTES: usize = 24 << 10;
const RING_BYTES: usize = 32 << 10;
const SAMPLE_AFTER_NS: u64 = 100_000;
const PATIENCE: Duration = Duration::from_millis(200);
/// Bits of `enum perf_event_x86_regs`.
const BP_SP_AND_IP: u64 = 1 << 6 | 1 << 7 | 1 << 8;

pub(super) struct StackSample {
    pub(super) registers: FrameRegisters,
    /// From the stack pointer on.
    pub(super) stack: Vec<u8>,
}

pub(super) fn of_sleeping_thread(target: &Target, tid: Pid) -> Option<StackSample> {
    let Parked { ip, sp, .. } = target.parked(tid)?;
    let memory = target.memory().ok()?;
    // A stack may end sooner, so it is read a page at a time.
    let mut stack = Vec::new();
    while stack.len() < STACK_BYTES
        && let Some(address) = sp.checked_add(stack.len() as u64)
        && let Ok(page) = memory.bytes(address, (PAGE_BYTES - address % PAGE_BYTES) as usize)
    {
        stack.extend(page);
    }
    Some(StackSample {
        registers: FrameRegisters { ip, sp, bp: 0 },
        stack,
    })
}

/// By one sample of Linux's profiler, which costs the thread one timer interrupt.
pub(super) fn of_running_thread(tid: Pid) -> Option<StackSample> {
    let mut event = Builder::new(Software::CPU_CLOCK);
    event
        .observe_pid(tid as i32)
        .sample_period(SAMPLE_AFTER_NS)
        .wakeup_events(1);
    event.sample(SampleFlag::REGS_USER | SampleFlag::STACK_USER);
    event
        .sample_regs_user(BP_SP_AND_IP)
        .sample_stack_user(STACK_BYTES as u32);
    let mut ring = event.build().ok()?.sampled(RING_BYTES).ok()?;
    enable_for_one_sample(&ring).then_some(())?;
    let record = ring.next_blocking(Some(PATIENCE))?;
    let Record::Sample(sample) = record.parse_record().ok()? else {
        return None;
    };
    let [bp, sp, ip] = *sample.regs_user()?.regs.first_chunk()?;
    // The unwinder takes the first address for one that a call returns to.
    let ip = ip.wrapping_add(1);
    Some(StackSample {
        registers: FrameRegisters { ip, sp, bp },
        stack: sample.stack_user()?.to_vec(),
    })
}

/// The event then turns itself off, so the thread is left alone even if hsatop is stopped.
#[expect(unsafe_code, reason = "perf-event2 lacks this ioctl")]
fn enable_for_one_sample(ring: &Sampler) -> bool {
    const PERF_EVENT_IOC_REFRESH: libc::Ioctl = libc::_IO(b'$' as u32, 2);
    // SAFETY: its argument is a number.
    unsafe { libc::ioctl(ring.as_raw_fd(), PERF_EVENT_IOC_REFRESH, 1) == 0 }
}

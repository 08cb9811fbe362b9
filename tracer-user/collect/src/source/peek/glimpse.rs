//! A thread's registers and the top of its stack, taken without stopping it.

use tracer_common::PAGE_BYTES;

use hsatop_event::Pid;
use hsatop_target::{Parked, Registers, Target};

const STACK_BYTES: usize = 24 << 10;

pub(super) struct Glimpse {
    pub(super) registers: Registers,
    /// From the stack pointer on.
    pub(super) stack: Vec<u8>,
}

pub(super) fn of_sleeper(target: &Target, tid: Pid) -> Option<Glimpse> {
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
    Some(Glimpse {
        registers: Registers { ip, sp, bp: 0 },
        stack,
    })
}

/// By one sample of the kernel's profiler, which costs the thread one timer interrupt.
pub(super) fn of_runner(tid: Pid) -> Option<Glimpse> {
    let record = perf::sample(tid).ok()?;
    let (words, rest) = record.split_first_chunk::<48>()?;
    let [header, _abi, bp, sp, ip, _room] = bytemuck::cast::<_, [u64; 6]>(*words);
    let (stack, used) = rest.split_at_checked(STACK_BYTES)?;
    let stack = stack
        .get(..usize::from_le_bytes(*used.first_chunk()?))?
        .to_vec();
    // The unwinder takes the first address for one that a call returns to.
    let registers = Registers {
        ip: ip.wrapping_add(1),
        sp,
        bp,
    };
    (header as u32 == perf::RECORD_SAMPLE).then_some(Glimpse { registers, stack })
}

#[expect(
    unsafe_code,
    reason = "perf_event_open and its ring have no safe wrapper here"
)]
mod perf {
    use std::io;
    use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

    pub(super) const RECORD_SAMPLE: u32 = 9;
    const CONTROL_BYTES: usize = 4096;
    const RING_BYTES: usize = 32 << 10;
    const PATIENCE: Timespec = Timespec {
        tv_sec: 0,
        tv_nsec: 200_000_000,
    };

    nix::ioctl_write_int_bad!(enable_for, nix::request_code_none!(b'$', 2));

    /// The ring's bytes, which start with one record.
    pub(super) fn sample(tid: u32) -> io::Result<Vec<u8>> {
        let event = open(tid)?;
        let (length, access) = (
            CONTROL_BYTES + RING_BYTES,
            ProtFlags::READ | ProtFlags::WRITE,
        );
        // SAFETY: the kernel picks the address, so no mapping is replaced.
        let ring = unsafe {
            mmap(
                std::ptr::null_mut(),
                length,
                access,
                MapFlags::SHARED,
                &event,
                0,
            )
        }?;
        // SAFETY: the argument is a count of samples, after which the event turns itself off.
        let is_sampled = unsafe { enable_for(event.as_raw_fd(), 1) }.is_ok()
            && poll(&mut [PollFd::new(&event, PollFlags::IN)], Some(&PATIENCE)) == Ok(1);
        // SAFETY: all `length` bytes are mapped, and the kernel has written its one record.
        let read = || unsafe { std::slice::from_raw_parts(ring.cast::<u8>(), length) };
        let record = is_sampled.then(|| read()[CONTROL_BYTES..].to_vec());
        // SAFETY: nothing refers to the mapping any more.
        unsafe { munmap(ring, length) }?;
        record.ok_or(io::ErrorKind::TimedOut.into())
    }

    fn open(tid: u32) -> io::Result<OwnedFd> {
        const CLOSE_ON_EXEC: libc::c_ulong = 8;
        // `struct perf_event_attr`, word by word.
        let mut attributes = [0_u64; 12];
        attributes[0] = 1 | (size_of_val(&attributes) as u64) << 32; // The software CPU clock.
        attributes[2] = 100_000; // Its period, in nanoseconds.
        attributes[3] = 1 << 12 | 1 << 13; // A sample has the user's registers and stack.
        attributes[5] = 1 | 1 << 5 | 1 << 6; // Off at first; not in the kernel or hypervisor.
        attributes[6] = 1; // Each sample wakes us.
        attributes[10] = 1 << 6 | 1 << 7 | 1 << 8; // BP, SP and IP.
        attributes[11] = super::STACK_BYTES as u64;
        // SAFETY: the kernel reads only as much of `attributes` as they say that they have.
        let fd = unsafe {
            libc::syscall(
                libc::SYS_perf_event_open,
                &raw mut attributes,
                tid,
                -1,
                -1,
                CLOSE_ON_EXEC,
            )
        };
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(unsafe { OwnedFd::from_raw_fd(nix::errno::Errno::result(fd)? as i32) })
    }
}

//! The system call that a thread is blocked in: whether that is a safe place, and how to resume it.

use libc::{c_long, user_regs_struct};

use crate::Syscall;

/// What Linux leaves in rax of an interrupted call (`include/linux/errno.h`).
const RESTART_IF_ASKED: i64 = -512;
const RESTART_ALWAYS: i64 = -513;
pub const RESTART_UNLESS_HANDLED: i64 = -514;
const RESTART_FROM_BLOCK: i64 = -516;

/// How little a thread can notice of being borrowed; the least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// On a condition variable, semaphore or join.
    Waiting,
    /// Linux resumes the call exactly.
    Resumable,
    /// KFD restarts this wait, but older drivers begin its timeout again and can drop an event
    /// that is set in the same instant.
    GpuWait,
    /// The call is made again, and its timeout may begin again.
    Repeatable,
}

#[derive(Clone, Copy, Debug)]
pub struct BlockedCall(pub Syscall);

impl BlockedCall {
    /// `None` for a thread that was stopped in its own code.
    pub fn of(registers: &user_regs_struct) -> Option<Self> {
        let number = registers.orig_rax as c_long;
        let arguments = [registers.rdi, registers.rsi, registers.rdx, registers.r10];
        (number >= 0).then_some(Self(Syscall { number, arguments }))
    }

    /// `None` if libc might make this call while it holds a lock, or a stop could cut it short.
    pub fn rank(&self) -> Option<Rank> {
        let [_, second, third, fourth] = self.0.arguments;
        let takes_all = |flags: u64| flags & libc::MSG_WAITALL as u64 != 0;
        match self.0.number {
            // libc's own locks wait with plain FUTEX_WAIT.
            libc::SYS_futex if second as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT_BITSET => {
                Some(Rank::Waiting)
            }
            libc::SYS_nanosleep
            | libc::SYS_clock_nanosleep
            | libc::SYS_restart_syscall
            | libc::SYS_pause
            | libc::SYS_poll
            | libc::SYS_ppoll
            | libc::SYS_select
            | libc::SYS_pselect6
            | libc::SYS_wait4
            | libc::SYS_waitid => Some(Rank::Resumable),
            _ if self.0.is_gpu_wait() => Some(Rank::GpuWait),
            libc::SYS_recvfrom if takes_all(fourth) => None,
            libc::SYS_recvmsg if takes_all(third) => None,
            libc::SYS_read
            | libc::SYS_readv
            | libc::SYS_recvfrom
            | libc::SYS_recvmsg
            | libc::SYS_accept
            | libc::SYS_accept4
            | libc::SYS_ioctl
            | libc::SYS_epoll_wait
            | libc::SYS_epoll_pwait
            | libc::SYS_epoll_pwait2
            | libc::SYS_rt_sigtimedwait => Some(Rank::Repeatable),
            _ => None,
        }
    }

    /// Whether an EINTR from it means that nothing was done. A mere stop fails these calls; see
    /// "Interruption of system calls by stop signals" in signal(7).
    pub fn can_be_repeated(&self) -> bool {
        self.rank() >= Some(Rank::GpuWait)
            || matches!(
                self.0.number,
                libc::SYS_write
                    | libc::SYS_writev
                    | libc::SYS_sendto
                    | libc::SYS_sendmsg
                    | libc::SYS_recvfrom
                    | libc::SYS_recvmsg
                    | libc::SYS_recvmmsg
                    | libc::SYS_semop
                    | libc::SYS_semtimedop
                    | libc::SYS_io_getevents
            )
    }
}

/// What a signal handler does to the call that a thread was stopped in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resumption {
    /// It makes the call fail with EINTR...
    pub is_interruptible: bool,
    /// ...unless it was installed with this flag.
    pub restart_flag: u64,
}

impl Resumption {
    /// `None` for a thread in a call that is not a safe place, or that has already returned.
    pub fn of(registers: &user_regs_struct) -> Option<Self> {
        let (is_interruptible, restart_flag) =
            match (BlockedCall::of(registers), registers.rax as i64) {
                (Some(call), _) if call.rank().is_none() => return None,
                (None, _) | (_, RESTART_ALWAYS) => (false, 0),
                (_, RESTART_IF_ASKED) => (true, libc::SA_RESTART as u64),
                (_, RESTART_UNLESS_HANDLED | RESTART_FROM_BLOCK) => (true, 0),
                _ => return None,
            };
        Some(Self {
            is_interruptible,
            restart_flag,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rank(number: c_long, arguments: [u64; 4]) -> Option<Rank> {
        BlockedCall(Syscall { number, arguments }).rank()
    }

    #[test]
    fn a_condition_variable_is_safe_and_a_lock_is_not() {
        assert_eq!(rank(202, [0x10, 0x189, 0, 0]), Some(Rank::Waiting));
        assert_eq!(rank(202, [0x10, 0x80, 2, 0]), None);
    }

    #[test]
    fn the_drivers_wait_is_preferred_to_other_ioctls() {
        assert_eq!(rank(16, [3, 0xc018_4b0c, 0, 0]), Some(Rank::GpuWait));
        assert_eq!(rank(16, [3, 0xc050_2100, 0, 0]), Some(Rank::Repeatable));
    }

    #[test]
    fn a_receive_that_a_stop_would_cut_short_is_left_alone() {
        assert_eq!(rank(45, [3, 0x10, 0x20, 0x100]), None);
    }
}

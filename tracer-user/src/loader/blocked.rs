//! The system call that a thread is blocked in: whether that is a safe place, and how to resume it.

use libc::{c_long, user_regs_struct};

/// What the kernel leaves in rax of an interrupted call (`include/linux/errno.h`).
const RESTART_IF_ASKED: i64 = -512;
const RESTART_ALWAYS: i64 = -513;
pub const RESTART_UNLESS_HANDLED: i64 = -514;
const RESTART_FROM_BLOCK: i64 = -516;

const SYSCALL_INSTRUCTION_BYTES: u64 = 2;

/// `AMDKFD_IOC_WAIT_EVENTS` without its size, which varies by version.
const KFD_WAIT_EVENTS: u64 = (b'K' as u64) << 8 | 0x0C;

/// How little a thread can notice of being borrowed; the least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// On a condition variable, semaphore or join.
    Waiting,
    /// The kernel resumes the call exactly.
    Resumable,
    /// KFD restarts this wait, but older drivers begin its timeout again and can drop an event
    /// that is set in the same instant.
    GpuWait,
    /// The call is made again, and its timeout may begin again.
    Repeatable,
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    number: c_long,
    arguments: [u64; 4],
}

impl Call {
    /// From `/proc/PID/task/TID/syscall`.
    pub fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split_whitespace();
        let number = fields.next()?.parse().ok()?;
        let mut argument = || u64::from_str_radix(fields.next()?.strip_prefix("0x")?, 16).ok();
        let arguments = [argument()?, argument()?, argument()?, argument()?];
        Some(Self { number, arguments })
    }

    /// `None` for a thread that was stopped in its own code.
    pub fn of(registers: &user_regs_struct) -> Option<Self> {
        let number = registers.orig_rax as c_long;
        let arguments = [registers.rdi, registers.rsi, registers.rdx, registers.r10];
        (number >= 0).then_some(Self { number, arguments })
    }

    /// `None` if libc might make this call while it holds a lock, or a stop could cut it short.
    pub fn rank(&self) -> Option<Rank> {
        let [_, second, third, fourth] = self.arguments;
        let takes_all = |flags: u64| flags & libc::MSG_WAITALL as u64 != 0;
        match self.number {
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
            libc::SYS_ioctl if second & 0xFFFF == KFD_WAIT_EVENTS => Some(Rank::GpuWait),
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
                self.number,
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

/// Where and how a thread goes on after the stub, as the kernel would have had it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resumption {
    pub rip: u64,
    pub rax: u64,
    /// A signal handler makes the call fail with EINTR...
    pub is_interruptible: bool,
    /// ...unless it was installed with this flag.
    pub restart_flag: u64,
}

impl Resumption {
    /// `None` for a thread in a call that is not a safe place, or that has already returned.
    pub fn of(registers: &user_regs_struct) -> Option<Self> {
        let Some(call) = Call::of(registers) else {
            return Some(Self {
                rip: registers.rip,
                rax: registers.rax,
                is_interruptible: false,
                restart_flag: 0,
            });
        };
        call.rank()?;
        let (number, is_interruptible, restart_flag) = match registers.rax as i64 {
            RESTART_IF_ASKED => (call.number, true, libc::SA_RESTART),
            RESTART_ALWAYS => (call.number, false, 0),
            RESTART_UNLESS_HANDLED => (call.number, true, 0),
            RESTART_FROM_BLOCK => (libc::SYS_restart_syscall, true, 0),
            _ => return None,
        };
        Some(Self {
            rip: registers.rip.wrapping_sub(SYSCALL_INSTRUCTION_BYTES),
            rax: number as u64,
            is_interruptible,
            restart_flag: restart_flag as u64,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rank(line: &str) -> Option<Rank> {
        Call::parse(line)?.rank()
    }

    #[test]
    fn a_condition_variable_is_safe_and_a_lock_is_not() {
        assert_eq!(rank("202 0x10 0x189 0x0 0x0 0x0"), Some(Rank::Waiting));
        assert_eq!(rank("202 0x10 0x80 0x2 0x0 0x0"), None);
    }

    #[test]
    fn the_drivers_wait_is_preferred_to_other_ioctls() {
        assert_eq!(rank("16 0x3 0xc0184b0c 0x0 0x0"), Some(Rank::GpuWait));
        assert_eq!(rank("16 0x3 0xc0502100 0x0 0x0"), Some(Rank::Repeatable));
    }

    #[test]
    fn a_receive_that_a_stop_would_cut_short_is_left_alone() {
        assert_eq!(rank("45 0x3 0x10 0x20 0x100"), None);
        assert_eq!(rank("running"), None);
        assert_eq!(rank("-1 0x7ffc 0x5500"), None);
    }
}

//! `/proc/PID/task/TID/syscall`: where a thread that does not run has stopped.

use libc::c_long;

use super::Target;

/// `AMDKFD_IOC_WAIT_EVENTS` without its size, which varies by version.
const KFD_WAIT_EVENTS: u64 = (b'K' as u64) << 8 | 0x0C;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Syscall {
    pub number: c_long,
    /// The first four.
    pub arguments: [u64; 4],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Parked {
    /// `None` for a thread that is in a page fault, say.
    pub call: Option<Syscall>,
    pub sp: u64,
    pub ip: u64,
}

impl Target {
    /// `None` while the thread runs, and without the right to trace it.
    pub fn parked(&self, tid: u32) -> Option<Parked> {
        Parked::parse(&self.read_proc(&format!("task/{tid}/syscall")).ok()?)
    }
}

impl Parked {
    fn parse(line: &str) -> Option<Self> {
        let mut words = line.split_whitespace();
        let number = words.next()?.parse().ok()?;
        let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let words: Vec<u64> = words.map(hex).collect::<Option<_>>()?;
        let (arguments, &[sp, ip]) = words.split_last_chunk()?;
        let arguments = arguments.first_chunk();
        let call = arguments.map(|&arguments| Syscall { number, arguments });
        Some(Self { call, sp, ip })
    }
}

impl Syscall {
    /// An ioctl's type and number, without its size and direction.
    pub fn ioctl(&self) -> Option<u64> {
        (self.number == libc::SYS_ioctl).then_some(self.arguments[1] & 0xFFFF)
    }

    pub fn is_gpu_wait(&self) -> bool {
        self.ioctl() == Some(KFD_WAIT_EVENTS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_form_that_linux_prints() {
        let waiting = Parked::parse("16 0x3 0xc0184b0c 0x0 0x0 0x0 0x0 0x7ffc 0x55\n").unwrap();
        assert!(waiting.call.unwrap().is_gpu_wait());
        assert_eq!((waiting.sp, waiting.ip), (0x7ffc, 0x55));
        let faulting = Parked::parse("-1 0x7ffc 0x55\n").unwrap();
        assert_eq!((faulting.call, faulting.ip), (None, 0x55));
        assert_eq!(Parked::parse("running\n"), None);
    }
}

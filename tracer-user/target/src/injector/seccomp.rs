//! What a thread's seccomp filters would do about the calls that attaching makes.
//!
//! The new thread inherits the filters, and they cannot be suspended for longer than we trace. So
//! each is run here. Arguments are unknown, and a test of one takes both ways.

use libc::{c_long, sock_filter};

use super::Refusal;

const AUDIT_ARCH_X86_64: u32 = 0xC000_003E;

/// The flags of glibc's `pthread_create`, which container profiles test.
const THREAD_FLAGS: u32 = 0x003D_0F00;

macro_rules! calls {
    ($($name:ident)*) => { &[$((stringify!($name), libc::$name)),*] };
}

/// Those of the stub, glibc and inject-lib that must succeed.
const NEEDED: &[(&str, c_long)] = calls!(
    SYS_rt_sigprocmask SYS_restart_syscall SYS_mmap SYS_mprotect SYS_munmap SYS_futex SYS_exit
    SYS_memfd_create SYS_readlink SYS_pread64 SYS_pwrite64 SYS_fcntl SYS_nanosleep SYS_openat
    SYS_read SYS_close SYS_ftruncate SYS_clock_nanosleep SYS_getpid SYS_gettid
);

/// Those that have a fallback, or whose failure is reported. They must only not kill.
const ATTEMPTED: &[(&str, c_long)] = calls!(
    SYS_rt_sigpending SYS_rt_sigaction SYS_clone SYS_clone3 SYS_set_robust_list SYS_brk SYS_madvise
    SYS_fstat SYS_newfstatat SYS_sched_getaffinity SYS_sched_yield SYS_clock_gettime SYS_prctl
    SYS_getrandom SYS_ioctl SYS_poll SYS_mremap SYS_prlimit64 SYS_tgkill SYS_statx SYS_lseek
    SYS_mbind SYS_flock SYS_getdents64 SYS_process_vm_readv
);

/// glibc aborts if this fails in a new thread, having worked in the one that starts it.
const WITH_RSEQ: &[(&str, c_long)] = calls!(SYS_rseq);

/// Those with which a library that `HSA_TOOLS_LIB` loaded reaches the hsatop that started it.
const HAND_OVER: &[(&str, c_long)] = calls!(SYS_socket SYS_connect SYS_sendmsg);

/// By name and number, all that such a library may call.
pub fn calls_of_a_preload() -> impl Iterator<Item = (&'static str, c_long)> {
    let calls = [NEEDED, ATTEMPTED, WITH_RSEQ, HAND_OVER]
        .into_iter()
        .flatten();
    calls.map(|&(name, number)| (name.trim_start_matches("SYS_"), number))
}

/// What a filter may answer, over all arguments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Answers {
    allows: bool,
    denies: bool,
    kills: bool,
}

pub fn check(filters: &[Vec<sock_filter>], uses_rseq: bool) -> Result<(), Refusal> {
    let rseq = if uses_rseq { WITH_RSEQ } else { &[] };
    let needed = NEEDED.iter().chain(rseq).map(|call| (call, true));
    for (&(name, number), is_needed) in needed.chain(ATTEMPTED.iter().map(|call| (call, false))) {
        let name = || name.trim_start_matches("SYS_").to_owned();
        for answers in filters.iter().map(|filter| evaluate(filter, number)) {
            if answers.kills {
                return Err(Refusal::SeccompKills(name()));
            }
            if is_needed && !answers.allows {
                return Err(Refusal::SeccompDenies(name()));
            }
        }
    }
    Ok(())
}

/// Classic BPF's registers: A, X and sixteen words of scratch. `None` is unknown.
type Registers = [Option<u32>; 18];
const A: usize = 0;
const X: usize = 1;

/// Jumps go only forwards, so one pass that merges the paths into each instruction covers all.
fn evaluate(filter: &[sock_filter], number: c_long) -> Answers {
    let mut answers = Answers::default();
    let mut arriving: Vec<Option<Registers>> = vec![None; filter.len().max(1)];
    arriving[0] = Some([Some(0); 18]);
    for (at, instruction) in filter.iter().enumerate() {
        let Some(mut registers) = arriving[at] else {
            continue;
        };
        let code = u32::from(instruction.code);
        let skips = match code & 7 {
            libc::BPF_RET if code & 0x18 == libc::BPF_A => answers.add(registers[A]),
            libc::BPF_RET => answers.add(Some(instruction.k)),
            libc::BPF_JMP => jump(instruction, &registers),
            _ => {
                compute(instruction, number, &mut registers);
                [Some(0), None]
            }
        };
        for skip in skips.into_iter().flatten() {
            match arriving.get_mut(at + 1 + skip as usize) {
                Some(Some(known)) => merge(known, &registers),
                Some(unreached) => *unreached = Some(registers),
                None => answers.kills = true,
            }
        }
    }
    answers
}

impl Answers {
    fn add(&mut self, result: Option<u32>) -> [Option<u32>; 2] {
        match result.map(|result| result & libc::SECCOMP_RET_ACTION_FULL) {
            Some(libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG) => self.allows = true,
            // With no tracer, TRACE is ENOSYS.
            Some(libc::SECCOMP_RET_ERRNO | libc::SECCOMP_RET_TRACE) => self.denies = true,
            // A trap is fatal while signals are blocked, and a supervisor might do anything.
            _ => self.kills = true,
        }
        [None, None]
    }
}

fn merge(known: &mut Registers, other: &Registers) {
    for (known, other) in known.iter_mut().zip(other) {
        if known != other {
            *known = None;
        }
    }
}

fn operands(instruction: &sock_filter, registers: &Registers) -> Option<(u32, u32)> {
    let second = match u32::from(instruction.code) & libc::BPF_X {
        0 => instruction.k,
        _ => registers[X]?,
    };
    Some((registers[A]?, second))
}

/// How many instructions it may skip.
fn jump(instruction: &sock_filter, registers: &Registers) -> [Option<u32>; 2] {
    let test = u32::from(instruction.code) & 0xF0;
    if test == libc::BPF_JA {
        return [Some(instruction.k), None];
    }
    let holds = operands(instruction, registers).map(|(left, right)| match test {
        libc::BPF_JEQ => left == right,
        libc::BPF_JGT => left > right,
        libc::BPF_JGE => left >= right,
        _ => left & right != 0,
    });
    [
        (holds != Some(false)).then_some(instruction.jt.into()),
        (holds != Some(true)).then_some(instruction.jf.into()),
    ]
}

fn compute(instruction: &sock_filter, number: c_long, registers: &mut Registers) {
    let (code, k) = (u32::from(instruction.code), instruction.k);
    let scratch = 2 + k as usize % 16;
    let loaded = match code & 0xE0 {
        libc::BPF_IMM => Some(k),
        libc::BPF_ABS => call_word(number, k),
        libc::BPF_MEM => registers[scratch],
        _ => None,
    };
    match code & 7 {
        libc::BPF_LD => registers[A] = loaded,
        libc::BPF_LDX => registers[X] = loaded,
        libc::BPF_ST => registers[scratch] = registers[A],
        libc::BPF_STX => registers[scratch] = registers[X],
        libc::BPF_ALU => {
            let operands = operands(instruction, registers);
            registers[A] = operands.and_then(|(left, right)| arithmetic(code, left, right));
        }
        _ if code & 0xF8 == 0 => registers[X] = registers[A],
        _ => registers[A] = registers[X],
    }
}

fn arithmetic(code: u32, left: u32, right: u32) -> Option<u32> {
    match code & 0xF0 {
        libc::BPF_ADD => Some(left.wrapping_add(right)),
        libc::BPF_SUB => Some(left.wrapping_sub(right)),
        libc::BPF_AND => Some(left & right),
        libc::BPF_OR => Some(left | right),
        libc::BPF_LSH => left.checked_shl(right),
        libc::BPF_RSH => left.checked_shr(right),
        _ => None,
    }
}

/// A word of `struct seccomp_data`.
fn call_word(number: c_long, offset: u32) -> Option<u32> {
    match (offset, number) {
        (0, _) => Some(number as u32),
        (4, _) => Some(AUDIT_ARCH_X86_64),
        (16, libc::SYS_clone) => Some(THREAD_FLAGS),
        (20, libc::SYS_clone) => Some(0),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
        let code = code as u16;
        sock_filter { code, jt, jf, k }
    }

    /// Answers `action` to one call if its first argument has any of `bits`.
    fn filter(number: c_long, bits: u32, action: u32) -> Vec<Vec<sock_filter>> {
        vec![vec![
            instruction(BPF_LD | BPF_ABS, 0, 0, 0),
            instruction(BPF_JMP | BPF_JEQ, number as u32, 0, 3),
            instruction(BPF_LD | BPF_ABS, 16, 0, 0),
            instruction(BPF_JMP | BPF_JSET, bits, 0, 1),
            instruction(BPF_RET, action, 0, 0),
            instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0),
        ]]
    }

    #[test]
    fn a_kill_that_depends_on_an_unknown_argument_is_a_refusal() {
        let filters = filter(libc::SYS_mmap, 1, libc::SECCOMP_RET_TRAP);
        let refusal = Refusal::SeccompKills("mmap".to_owned());
        assert_eq!(check(&filters, true), Err(refusal));
    }

    #[test]
    fn a_ban_on_new_namespaces_does_not_concern_a_thread() {
        let flag = libc::CLONE_NEWUSER as u32;
        let filters = filter(libc::SYS_clone, flag, libc::SECCOMP_RET_KILL_PROCESS);
        assert_eq!(check(&filters, true), Ok(()));
    }

    #[test]
    fn rseq_matters_only_to_a_thread_that_has_it() {
        let filters = filter(libc::SYS_rseq, !0, libc::SECCOMP_RET_KILL_PROCESS);
        assert_eq!(check(&filters, false), Ok(()));
        assert!(check(&filters, true).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_program_has_an_answer(
            program in prop::collection::vec((0..256_u32, 0..40_u32, 0..4_u8, 0..4_u8), 1..40),
        ) {
            let program: Vec<_> =
                program.iter().map(|&(code, k, jt, jf)| instruction(code, k, jt, jf)).collect();
            prop_assert_ne!(evaluate(&program, libc::SYS_clone), Answers::default());
        }
    }
}

//! Kernels on which a return probe can kill some processes. Trying it out would take a victim,
//! so these go by version.

use aya::util::KernelVersion;

use crate::target::{Status, Target as Process};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Quirks {
    /// The return goes through a system call that seccomp filters may refuse.
    returns_meet_seccomp: bool,
    /// The replaced return address is not put on the shadow stack.
    returns_break_shadow_stacks: bool,
}

impl Quirks {
    pub(crate) fn of_this_kernel() -> Self {
        let version = KernelVersion::current().unwrap_or(KernelVersion::new(6, 11, 0));
        Self::of(version, offers_shadow_stacks)
    }

    fn of(version: KernelVersion, offers_shadow_stacks: fn() -> bool) -> Self {
        let linux = |minor, patch| KernelVersion::new(6, minor, patch);
        Self {
            returns_meet_seccomp: (linux(11, 0)..linux(12, 14)).contains(&version)
                || (linux(13, 0)..linux(13, 3)).contains(&version),
            returns_break_shadow_stacks: version < linux(11, 0) && offers_shadow_stacks(),
        }
    }

    /// Whether a process must be looked at before it gets any.
    pub(crate) fn returns_can_kill(self) -> bool {
        self.returns_meet_seccomp || self.returns_break_shadow_stacks
    }

    pub(crate) fn allow_return_probes(self, process: &Process) -> bool {
        let environment = || process.read_proc("environ").unwrap_or_default();
        !self.returns_can_kill()
            || (process.status()).is_ok_and(|status| self.allow(&status, &environment()))
    }

    fn allow(self, status: &Status, environment: &str) -> bool {
        let filtered = status.seccomp_mode() != 0;
        let shadowed = status.has_shadow_stack() || asks_for_shadow_stack(environment);
        !(self.returns_meet_seccomp && filtered || self.returns_break_shadow_stacks && shadowed)
    }
}

/// The flag is there only if both the processor and the kernel support them.
fn offers_shadow_stacks() -> bool {
    std::fs::read_to_string("/proc/cpuinfo").map_or(true, |text| text.contains(" user_shstk"))
}

/// glibc turns it on only when asked, and only after it has mapped the runtime.
fn asks_for_shadow_stack(environment: &str) -> bool {
    let variables = environment.split('\0');
    let mut tunables = variables.filter_map(|variable| variable.strip_prefix("GLIBC_TUNABLES="));
    tunables.any(|list| list.split(['=', ',', ':']).any(|word| word == "SHSTK"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn linux(minor: u8, patch: u16) -> Quirks {
        Quirks::of(KernelVersion::new(6, minor, patch), || true)
    }

    #[test]
    fn only_the_affected_kernels_spare_a_filtered_process() {
        let allows = |minor, patch, status| linux(minor, patch).allow(&Status::of(status), "");
        let filtered = "Name:\tx\nSeccomp:\t2\nSeccomp_filters:\t1\n";
        assert!(!allows(11, 0, filtered) && !allows(12, 13, filtered) && !allows(13, 2, filtered));
        assert!(allows(10, 9, filtered) && allows(12, 14, filtered) && allows(14, 0, filtered));
        assert!(allows(11, 0, "Seccomp:\t0\n"));
    }

    #[test]
    fn a_process_is_spared_from_before_its_shadow_stack_is_on() {
        let (on, off) = (
            Status::of("x86_Thread_features:\tshstk \n"),
            Status::default(),
        );
        let asking = "A=1\0GLIBC_TUNABLES=glibc.cpu.hwcaps=IBT,SHSTK\0";
        assert!(!linux(8, 0).allow(&on, "") && !linux(8, 0).allow(&off, asking));
        assert!(linux(8, 0).allow(&off, "GLIBC_TUNABLES=glibc.cpu.hwcaps=-SHSTK\0"));
        assert!(linux(14, 0).allow(&on, asking));
        assert!(!Quirks::of(KernelVersion::new(6, 8, 0), || false).returns_can_kill());
    }
}

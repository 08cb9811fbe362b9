//! Kernels on which a return probe can kill some processes. Trying it out would take a victim,
//! so these go by version.

use aya::util::KernelVersion;

use crate::target::Target as Process;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Quirks {
    /// The return goes through a system call that seccomp filters may refuse.
    pub(crate) returns_meet_seccomp: bool,
    /// The replaced return address is not put on the shadow stack.
    returns_break_shadow_stacks: bool,
}

impl Quirks {
    pub(crate) fn of_this_kernel() -> Self {
        Self::of(KernelVersion::current().unwrap_or(KernelVersion::new(6, 11, 0)))
    }

    fn of(version: KernelVersion) -> Self {
        let linux = |minor, patch| KernelVersion::new(6, minor, patch);
        Self {
            returns_meet_seccomp: (linux(11, 0)..linux(12, 14)).contains(&version)
                || (linux(13, 0)..linux(13, 3)).contains(&version),
            returns_break_shadow_stacks: (linux(6, 0)..linux(11, 0)).contains(&version),
        }
    }

    pub(crate) fn allow_return_probes(self, process: &Process) -> bool {
        !(self.returns_meet_seccomp || self.returns_break_shadow_stacks)
            || process
                .read_proc("status")
                .is_ok_and(|status| self.allow(&status))
    }

    fn allow(self, status: &str) -> bool {
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name));
        let filtered = field("Seccomp:").is_some_and(|mode| mode.trim() != "0");
        let shadowed = field("x86_Thread_features:").is_some_and(|list| list.contains("shstk"));
        !(self.returns_meet_seccomp && filtered || self.returns_break_shadow_stacks && shadowed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_affected_kernels_spare_a_filtered_process() {
        let allows =
            |minor, patch, status| Quirks::of(KernelVersion::new(6, minor, patch)).allow(status);
        let filtered = "Name:\tx\nSeccomp:\t2\nSeccomp_filters:\t1\n";
        assert!(!allows(11, 0, filtered) && !allows(12, 13, filtered) && !allows(13, 2, filtered));
        assert!(allows(10, 9, filtered) && allows(12, 14, filtered) && allows(14, 0, filtered));
        assert!(allows(11, 0, "Seccomp:\t0\n"));
        assert!(!allows(8, 0, "Seccomp:\t0\nx86_Thread_features:\tshstk \n"));
    }
}

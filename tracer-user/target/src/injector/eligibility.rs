//! The refusals that need no look into the process.

use std::fs;
use std::io::Read;

use super::Refusal;
use crate::{Status, Target};

pub fn check_ptrace_scope() -> Result<(), Refusal> {
    match fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope") {
        Ok(scope) if scope.trim() == "3" => Err(Refusal::PtraceDisabled),
        _ => Ok(()),
    }
}

pub fn check(target: &Target) -> Result<(), Refusal> {
    let thread = target.live_thread()?;
    let read = |name| target.read_proc(&format!("task/{thread}/{name}"));
    check_status(&target.thread_status(thread)?)?;
    if read("cgroup").is_ok_and(|groups| groups.lines().any(is_frozen)) {
        return Err(Refusal::Frozen);
    }
    let mut identification = [0; 5];
    target.open_program()?.read_exact(&mut identification)?;
    if identification[4] != object::elf::ELFCLASS64 {
        return Err(Refusal::Not64Bit);
    }
    if !read("mounts")?.contains(" /proc proc ") {
        return Err(Refusal::NoProc);
    }
    Ok(())
}

fn check_status(status: &Status) -> Result<(), Refusal> {
    if let Some(tracer @ 1..) = status.numbers("TracerPid").next() {
        Err(Refusal::Traced(tracer))
    } else if matches!(status.state(), Some('T' | 't')) {
        Err(Refusal::Stopped)
    } else if status.has_shadow_stack() {
        // The stub's last `ret` has no matching `call`.
        Err(Refusal::ShadowStack)
    } else {
        Ok(())
    }
}

/// `membership` is a line of `/proc/PID/cgroup`.
fn is_frozen(membership: &str) -> bool {
    let says = |file: String, word| fs::read_to_string(file).is_ok_and(|text| text.contains(word));
    match membership.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", path] => ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"]
            .iter()
            .any(|root| says(format!("{root}{path}/cgroup.events"), "frozen 1")),
        [_, "freezer", path] => says(
            format!("/sys/fs/cgroup/freezer{path}/freezer.state"),
            "FROZEN",
        ),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shadow_stack_is_refused_only_when_it_is_on() {
        let status = |features| {
            Status::of(&format!(
                "State:\tS (sleeping)\nTracerPid:\t0\nx86_Thread_features:\t{features}\n\
                 x86_Thread_features_locked:\tshstk\n"
            ))
        };
        assert_eq!(check_status(&status("shstk ")), Err(Refusal::ShadowStack));
        assert_eq!(check_status(&status("")), Ok(()));
    }
}

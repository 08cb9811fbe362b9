//! Draws conclusions from a snapshot. `docs/internals/findings.md` gives each rule's thresholds.

pub mod advice;
mod calls;
mod collectives;
mod faults;
mod gpu;
mod hip;
mod history;
mod host;
mod late_rank;
mod leak;
mod out_of_memory;
mod pace;
mod peer;
mod stall;
mod straggler;
#[cfg(test)]
mod tests;
mod together;
pub mod words;

use crate::snapshot::{Finding, FindingKind, Process, Snapshot};

pub use self::out_of_memory::{is_cause_of_end, refusal};
pub use self::together::assess_together;

/// The time that a verdict on the pace is about, where that was measured.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Period {
    Whole,
    Lately,
}

/// Fills in the findings of the machine, and of each process by itself, the gravest first.
pub fn assess(snapshot: &mut Snapshot, period: Period) {
    let stall_after_ns = stall::threshold_ns(&snapshot.host);
    for place in 0..snapshot.processes.len() {
        crate::postmortem::note_site_of_fault(&mut snapshot.processes[place]);
        let process = &snapshot.processes[place];
        let mut findings = of_process(process, snapshot, stall_after_ns, period);
        let failing = hip::failing_calls(process, snapshot.time_ns);
        findings.extend(failing.or_else(|| calls::failing_calls(process, snapshot.time_ns)));
        findings.extend(out_of_memory::assess(process, snapshot.time_ns));
        findings.sort_by_key(|finding| finding.kind);
        snapshot.processes[place].findings = findings;
    }
    let of_gpus = snapshot
        .gpus
        .iter()
        .flat_map(|gpu| gpu::assess(gpu, snapshot));
    let mut findings: Vec<_> = of_gpus.collect();
    findings.sort_by_key(|finding| finding.kind);
    snapshot.findings = findings;
}

fn of_process(
    process: &Process,
    snapshot: &Snapshot,
    stall_after_ns: u64,
    period: Period,
) -> Vec<Finding> {
    let now_ns = snapshot.time_ns;
    let mut findings = stall::assess(process, stall_after_ns, now_ns);
    findings.extend(faults::fault(process));
    // A GPU that is stuck is not one that limits the job.
    if findings.is_empty() {
        let pace = pace::assess(process, snapshot, period);
        findings.extend(hip::refine_pace(pace, process, period));
        findings.extend(host::spinning(process));
    }
    findings
        .extend(faults::lasting_eviction(process, now_ns).or_else(|| faults::evictions(process)));
    findings.extend(leak::assess(process));
    findings.extend(host::two_runtimes(process));
    // A fault has happened, and stays so. The rest describe a state, which ends with the process.
    for finding in &mut findings {
        finding.past = process.ended_ns.is_some() && finding.kind != FindingKind::Fault;
    }
    findings
}

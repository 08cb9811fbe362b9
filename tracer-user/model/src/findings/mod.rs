//! Draws conclusions from a snapshot. `docs/findings.md` gives each rule's thresholds.

mod bound;
mod calls;
mod faults;
mod gpu;
mod history;
mod host;
mod leak;
mod stall;
mod straggler;
#[cfg(test)]
mod tests;
mod words;

use crate::jobs;
use crate::snapshot::{Finding, FindingKind, Gpu, Process, Snapshot};

/// Fills in the jobs, and the findings of the machine and of each process, the gravest first.
pub fn assess(snapshot: &mut Snapshot) {
    snapshot.jobs = jobs::among(&snapshot.processes);
    let stall_after_ns = stall::threshold_ns(&snapshot.host);
    let mut stragglers = straggler::among(snapshot, stall_after_ns);
    for (place, process) in snapshot.processes.iter_mut().enumerate() {
        process.findings = of_process(process, &snapshot.gpus, stall_after_ns, snapshot.time_ns);
        process
            .findings
            .extend(calls::failing_calls(process, snapshot.time_ns));
        process.findings.extend(stragglers.remove(&place));
        process.findings.sort_by_key(|finding| finding.kind);
    }
    let of_gpus = snapshot
        .gpus
        .iter()
        .flat_map(|gpu| gpu::assess(gpu, snapshot));
    let mut findings: Vec<_> = of_gpus.collect();
    findings.sort_by_key(|finding| finding.kind);
    snapshot.findings = findings;
}

fn of_process(process: &Process, gpus: &[Gpu], stall_after_ns: u64, now_ns: u64) -> Vec<Finding> {
    let mut findings = stall::assess(process, stall_after_ns);
    findings.extend(faults::fault(process));
    // A GPU that is stuck is not one that limits the job.
    if findings.is_empty() {
        findings.extend(bound::assess(process, gpus));
    }
    findings
        .extend(faults::lasting_eviction(process, now_ns).or_else(|| faults::evictions(process)));
    let rules = [leak::assess, host::two_runtimes, host::spinning];
    findings.extend(rules.iter().filter_map(|rule| rule(process)));
    // A fault has happened, and stays so. The rest describe a state, which ends with the process.
    for finding in &mut findings {
        finding.past = process.ended_ns.is_some() && finding.kind != FindingKind::Fault;
    }
    findings
}

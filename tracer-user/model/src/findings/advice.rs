//! The next thing to try.

use super::pace::is_copy_kernel;
use super::words::short_name;
use crate::snapshot::{FindingKind, HangCause, Process, TimeUse};
use hsatop_event::text;

const ATTACH: &str = "Record it with --attach, which times each kernel and explains each gap.";

pub fn for_finding(kind: FindingKind, process: &Process) -> Option<String> {
    use FindingKind::*;
    let fixed = match kind {
        Fault => {
            "Check the indices of the kernel that is named, and the life of the buffer beside the address."
        }
        Straggler => "Look at what that rank's threads are doing, as the others only wait for it.",
        CollectiveMismatch => for_hang(HangCause::Mismatch),
        LateRank => {
            "See what this rank does that the others do not: `hsatop report -p` gives its gaps and kernels."
        }
        CommunicationBound => {
            "Overlap the collectives with compute, make them fewer and larger, or check the links."
        }
        Stalled => {
            "Find what that work waits for: a peer that never came, a signal, or a loop that does not end."
        }
        Leak | Growing => {
            "Find who keeps what the caller allocates, such as a list of tensors that grows each step."
        }
        Evicted => {
            "Look for a GPU that is short of memory, or for pinned host memory that Linux moves."
        }
        FailingCalls if process.findings.iter().any(|it| it.kind == OutOfMemory) => {
            return for_finding(OutOfMemory, process);
        }
        FailingCalls => "Find where the program ignores that status.",
        TwoRuntimes => "Link every library of the job to one copy of ROCm.",
        OutOfMemory => "Make the batch smaller, or end whoever else holds the GPU's memory.",
        Spinning => "Look at that thread's stack, for the signal or the copy that it waits for.",
        CopyBound => "Keep the data on the GPU, or copy on a second stream while kernels run.",
        SyncBound => {
            "Wait for the GPU less often: keep results on it, and read them once in many steps."
        }
        TakingTurns => {
            "Split each batch, so that one GPU works on its part while the other does, or use one GPU."
        }
        _ if kind.is_about_pace() && process.budget.is_none() => ATTACH,
        HostBound | LaunchBound | GpuBound | Queued => return of_budget(kind, process),
        Reset | Oversubscribed | Throttled | SharedGpu | BusyElsewhere | PowerLimited
        | UnownedMemory => return None,
    };
    Some(fixed.to_owned())
}

pub fn for_hang(cause: HangCause) -> &'static str {
    match cause {
        HangCause::Ended => "Read that rank's own log, and its host's `dmesg`, for why it ended.",
        HangCause::NotEntered | HangCause::Idle => {
            "Find what keeps that rank: `hsatop stacks` on its host gives all its threads."
        }
        HangCause::Mismatch => {
            "Find the branch that this rank takes and the others do not: all must call the same collectives in one order."
        }
        HangCause::Queued => {
            "Find why that work does not end, as the collective cannot start before it does."
        }
        HangCause::Unseen => "Bring every host of the job into view, with --hosts or --slurm-job.",
        HangCause::AllEntered => {
            "Check the links and the GPUs of these hosts, and that every rank passes the same size."
        }
        HangCause::Unknown | HangCause::WaitsElsewhere => "Compare the ranks with `hsatop stacks`.",
    }
}

/// For a process that has no finding.
pub fn by_default(process: &Process) -> Option<String> {
    let Some(budget) = &process.budget else {
        return (process.packets > Some(0) && process.gpu_time.is_none())
            .then(|| ATTACH.to_owned());
    };
    match budget.parts.first()?.cause {
        TimeUse::Kernels => of_budget(FindingKind::GpuBound, process),
        TimeUse::Copy => for_finding(FindingKind::CopyBound, process),
        TimeUse::NothingSubmitted => of_budget(FindingKind::HostBound, process),
        TimeUse::Eviction => for_finding(FindingKind::Evicted, process),
        TimeUse::Barrier => {
            Some("Look at what the barrier in the largest gap waits for.".to_owned())
        }
        TimeUse::OtherProcess | TimeUse::StartDelay => Some(
            "Its kernels wait to start, so see who else uses the GPU: run hsatop without -p."
                .to_owned(),
        ),
        TimeUse::OtherGpu | TimeUse::Unknown => None,
    }
}

fn of_budget(kind: FindingKind, process: &Process) -> Option<String> {
    if kind == FindingKind::GpuBound {
        let times = process.kernels.iter().filter_map(|it| it.total_ns);
        let (longest, all_ns) = (process.kernels.first()?, times.fold(0, u64::saturating_add));
        return Some(format!(
            "Speed up {}, which takes {} of the kernels' time; --counters tells what limits it.",
            short_name(&longest.name),
            text::percent(longest.total_ns? as f64 / all_ns as f64),
        ));
    }
    let gap = process.gaps.first()?;
    let between = format!(
        "{} and {}",
        short_name(&gap.before.0.name),
        short_name(&gap.after.0.name)
    );
    let sampled =
        (gap.host.first()).filter(|it| it.activity.is_some() && it.total_ns > gap.total_ns / 2);
    Some(match kind {
        FindingKind::HostBound if let Some(doing) = sampled.and_then(|it| it.in_words()) => {
            let doing = super::words::name(&doing);
            format!("Between {between} the host is mostly {doing}. Shorten that, or move it to another thread.")
        }
        FindingKind::HostBound => {
            format!("Profile the host's code between {between}, or move it to another thread.")
        }
        _ if is_copy_kernel(&gap.before.0.name) && is_copy_kernel(&gap.after.0.name) => {
            "The largest gap is between small copies, which HIP makes with a kernel. Join them, or do \
             not wait for each."
                .to_owned()
        }
        _ => format!(
            "Launch a graph, fuse kernels, or wait for the GPU less often, first between {between}."
        ),
    })
}

//! The tests through HIP, whose queues may be timed in another way than a bare HSA queue.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::trial::{Trial, judge_times};
use super::workload::Workload;
use super::workload::hip::{Events, KERNELS_PER_ROUND, Launching, ROUNDS};
use crate::doctor::Check;
use hsatop_collect::source::driver::Roots;
use hsatop_event::Dispatch;
use hsatop_model::snapshot::Process;
use hsatop_target::discovery;

const DISPATCHES: u64 = (ROUNDS * KERNELS_PER_ROUND) as u64;
const LIBRARY: &str = "libamdhip64.so";

/// `gfx` and `runtimes` are those that the HSA workload ran on.
pub fn checks(roots: &Roots, gfx: &str, runtimes: &[PathBuf]) -> Vec<Check> {
    let library = match find_library(runtimes) {
        Ok(library) => library,
        Err(error) => return vec![Check::optional("test HIP", Err(error))],
    };
    let (path, gfx) = (library.display().to_string(), gfx.to_owned());
    let started = Trial::start(roots, &Workload::Hip { library, gfx });
    let mut trial = match started.with_context(|| path.clone()) {
        Ok(trial) => trial,
        Err(error) => return vec![Check::required("test HIP", Err(error))],
    };
    let running = format!("running on HIP {}, {path}", trial.greeting());
    vec![
        Check::required("test HIP", Ok(running)),
        Check::required("test HIP launches", timing(&mut trial, Launching::OneByOne)),
        Check::required("test HIP graph", timing(&mut trial, Launching::AsGraph)),
        Check::required(
            "test HIP detaching",
            trial.runs_on::<Events>(&Launching::OneByOne),
        ),
    ]
}

/// The HIP beside a runtime is the one that was made for it.
fn find_library(runtimes: &[PathBuf]) -> Result<PathBuf> {
    let beside = runtimes.iter().map(|runtime| runtime.with_file_name(""));
    let mut directories = beside.chain(discovery::library_path());
    directories.find_map(|it| newest_in(&it)).with_context(|| {
        format!(
            "not run: HIP is not installed, as there is no {LIBRARY} beside the runtime or on the \
             library path; to test a job's own, add its directory to LD_LIBRARY_PATH"
        )
    })
}

fn newest_in(directory: &Path) -> Option<PathBuf> {
    let versioned = |entry: std::fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let version = name.strip_prefix(LIBRARY)?.split('.').nth(1);
        Some((version.and_then(|it| it.parse::<u32>().ok()), entry.path()))
    };
    let libraries = directory.read_dir().ok()?.flatten().filter_map(versioned);
    libraries.max().map(|(_, path)| path)
}

fn timing(trial: &mut Trial, launching: Launching) -> Result<String> {
    let is_complete = |seen: &Process| seen.dispatches >= Some(DISPATCHES);
    let (seen, events) = trial.observe(&launching, true, None, is_complete)?;
    let mut dispatches = Vec::from_iter(seen.recent.of::<Dispatch>().cloned());
    dispatches.sort_by_key(|dispatch| (dispatch.submit_ns, dispatch.index));
    let spans: Vec<_> = dispatches.iter().map(Dispatch::span).collect();
    let error_ns = worst_error_ns(&spans, &events);
    judge_times(&seen, &dispatches, DISPATCHES, error_ns, "HIP's events")
}

/// A stream's kernels follow one another, and each round's lie between its two events.
///
/// Nothing tells when the first event happened, but each kernel, like the host's clock, puts a
/// bound on that on either side. The error is how far those bounds cross.
fn worst_error_ns(spans: &[Option<(u64, u64)>], events: &Events) -> u64 {
    let last_ns = events.since_first_ns.last().copied().unwrap_or(0);
    let (mut earliest_ns, mut latest_ns) = events.host_ns;
    latest_ns = latest_ns.saturating_sub(last_ns);
    let (mut overlap_ns, mut previous_end_ns) = (0, 0_u64);
    let rounds = spans.chunks(KERNELS_PER_ROUND);
    for (round, around_ns) in rounds.zip(events.since_first_ns.windows(2)) {
        for &(start_ns, end_ns) in round.iter().flatten() {
            latest_ns = latest_ns.min(start_ns.saturating_sub(around_ns[0]));
            earliest_ns = earliest_ns.max(end_ns.saturating_sub(around_ns[1]));
            overlap_ns = overlap_ns.max(previous_end_ns.saturating_sub(start_ns));
            previous_end_ns = end_ns;
        }
    }
    overlap_ns.max(earliest_ns.saturating_sub(latest_ns))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two rounds of kernels of 10 ns with no gaps, from 1000 ns on, as `distort` reports them.
    fn error_of(distort: impl Fn(u64, (u64, u64)) -> Option<(u64, u64)>) -> u64 {
        let events = Events {
            host_ns: (990, 1170),
            since_first_ns: vec![0, 80, 160],
        };
        let span = |n| distort(n, (1000 + 10 * n, 1010 + 10 * n));
        worst_error_ns(&Vec::from_iter((0..16).map(span)), &events)
    }

    #[test]
    fn true_times_fit_the_events_even_with_some_missing() {
        assert_eq!(error_of(|_, span| Some(span)), 0);
        assert_eq!(error_of(|n, span| (n % 3 != 0).then_some(span)), 0);
    }

    #[test]
    fn times_that_are_shifted_stretched_or_overlapping_are_errors() {
        assert_eq!(error_of(|_, (from, to)| Some((from + 17, to + 17))), 7);
        assert_eq!(error_of(|_, (from, to)| Some((from - 17, to - 17))), 7);
        let late = |n, by| if n < 8 { 0 } else { by };
        assert_eq!(
            error_of(|n, (from, to)| Some((from + late(n, 7), to + late(n, 7)))),
            7
        );
        let longer = |n| if n == 3 { 7 } else { 0 };
        assert_eq!(error_of(|n, (from, to)| Some((from, to + longer(n)))), 7);
    }
}

//! Watches and attaches to a small workload of our own, and holds the results against the
//! runtime's.

mod code_object;
mod subject;
pub mod workload;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use self::code_object::KERNEL;
use self::subject::Subject;
use self::workload::{GROUP_SIZE, GROUPS, PAIRS, Signalled};
use super::{Check, machine};
use crate::event::Dispatch;
use crate::model::Model;
use crate::session::{Collector, ScopeArgs, SourceArgs};
use crate::snapshot::Process;
use crate::source::driver::Roots;
use crate::text;

const DISPATCHES: u64 = 2 * PAIRS;
/// The runtime keeps correcting its idea of the GPU's clock, so two conversions differ a little.
const TOLERANCE_NS: u64 = 10_000;
/// How long results may trail the batch.
const LAG: Duration = Duration::from_secs(5);

pub fn checks(roots: &Roots) -> Vec<Check> {
    let subject = match Subject::start() {
        Ok(subject) => subject,
        Err(error) => return vec![Check::required("test workload", Err(error))],
    };
    let running = format!("running on {}", subject.gfx);
    let mut trial = Trial {
        subject,
        roots,
        runtimes: Vec::new(),
    };
    let counters = |trial: &mut Trial| match machine::aqlprofile(&trial.runtimes) {
        Ok(_) => Check::required("test counters", trial.counters()),
        Err(_) => Check::optional(
            "test counters",
            Err(anyhow::anyhow!("not run: no aqlprofile")),
        ),
    };
    vec![
        Check::required("test workload", Ok(running)),
        Check::required("test watching", trial.watching()),
        Check::required("test timing", trial.timing()),
        counters(&mut trial),
        Check::required("test detaching", trial.afterwards()),
    ]
}

struct Trial<'a> {
    subject: Subject,
    roots: &'a Roots,
    /// Those that the workload has been seen to use.
    runtimes: Vec<PathBuf>,
}

impl Trial<'_> {
    fn watching(&mut self) -> Result<String> {
        let calls = |seen: &Process| seen.calls.get("hsa_signal_create").map_or(0, |c| c.count);
        let is_whole = |seen: &Process| calls(seen) == PAIRS && seen.packets == Some(DISPATCHES);
        let (seen, _) = self.observe(false, &[], is_whole)?;
        let summary = format!(
            "{} of {PAIRS} calls seen by probes, {} of {DISPATCHES} packets seen from outside",
            calls(&seen),
            seen.packets.unwrap_or(0)
        );
        ensure!(is_whole(&seen), "{summary}{}", notices(&seen));
        Ok(summary)
    }

    fn timing(&mut self) -> Result<String> {
        let (seen, truth) = self.observe(true, &[], |seen| seen.dispatches >= Some(DISPATCHES))?;
        let dispatches = Vec::from(seen.recent.dispatches.clone());
        let named = dispatches
            .iter()
            .filter(|d| d.kernel.name == KERNEL)
            .count() as u64;
        let timed = dispatches.iter().filter_map(Dispatch::span).count() as u64;
        let error_ns = worst_error_ns(&dispatches, &truth);
        let summary = format!(
            "of {DISPATCHES} dispatches, {} reported, {named} named and {timed} timed, within {} of \
             the runtime's times",
            dispatches.len(),
            text::duration(error_ns)
        );
        let is_whole = dispatches.len() as u64 == DISPATCHES && named == DISPATCHES;
        let is_right = timed >= DISPATCHES * 9 / 10 && error_ns <= TOLERANCE_NS;
        ensure!(is_whole && is_right, "{summary}{}", notices(&seen));
        Ok(summary)
    }

    fn counters(&mut self) -> Result<String> {
        let waves = |seen: &Process| {
            seen.kernels
                .first()?
                .counters
                .counters
                .get("SQ_WAVES")
                .copied()
        };
        let wave_size = code_object::wave_size(&self.subject.gfx);
        let launched = DISPATCHES * u64::from(GROUPS * u32::from(GROUP_SIZE) / wave_size);
        let options = ["--counters=SQ_WAVES", "--counters-any-queue"];
        let (seen, _) =
            self.observe(true, &options, |seen| waves(seen) >= Some(launched as f64))?;
        let counted = waves(&seen).with_context(|| format!("no values{}", notices(&seen)))?;
        let summary = format!("SQ_WAVES counted {counted} of {launched} waves");
        ensure!(
            counted == launched as f64,
            "{summary}: stop other work on the GPU, and on gfx11 or gfx12 first run \
             `amd-smi set -l stable_std`{}",
            notices(&seen)
        );
        Ok(summary)
    }

    fn afterwards(&mut self) -> Result<String> {
        self.subject.run_batch(|| {})?;
        Ok("the workload runs on".to_owned())
    }

    /// Runs one batch under hsatop, and waits a while for `is_complete`.
    fn observe(
        &mut self,
        attach: bool,
        options: &[&str],
        is_complete: impl Fn(&Process) -> bool,
    ) -> Result<(Process, Vec<Signalled>)> {
        let pids = vec![self.subject.pid()];
        let mut args = SourceArgs::try_parse_from(["hsatop"].iter().chain(options))?;
        args.roots = self.roots.clone();
        let interval = Duration::from_millis(50);
        let mut collector = Collector::start(&ScopeArgs { pids, attach }, &args, interval, None)?;
        let (mut model, mut batch) = (Model::default(), Vec::new());
        let mut step = || {
            collector.next_round(&mut batch);
            batch.drain(..).for_each(|event| model.fold(event));
            model.snapshot().processes.pop().unwrap_or_default()
        };
        let seen = wait_for(&mut step, |seen| !seen.queues.is_empty());
        self.runtimes = seen.runtimes.iter().map(|it| (&it.path).into()).collect();
        let truth = self.subject.run_batch(|| drop(step()))?;
        Ok((wait_for(&mut step, is_complete), truth))
    }
}

fn wait_for(step: &mut impl FnMut() -> Process, is_so: impl Fn(&Process) -> bool) -> Process {
    let deadline = Instant::now() + LAG;
    loop {
        let seen = step();
        if is_so(&seen) || Instant::now() > deadline {
            return seen;
        }
    }
}

/// A dispatch with a signal must match the runtime's times. One without must lie between its
/// neighbours, as each waits for the one before.
fn worst_error_ns(dispatches: &[Dispatch], truth: &[Signalled]) -> u64 {
    let error_ns = |dispatch: &Dispatch| {
        let (start_ns, end_ns) = dispatch.span()?;
        let errors = truth
            .iter()
            .map(|known| match dispatch.index.cmp(&known.index) {
                std::cmp::Ordering::Less => end_ns.saturating_sub(known.start_ns),
                std::cmp::Ordering::Greater => known.end_ns.saturating_sub(start_ns),
                std::cmp::Ordering::Equal => start_ns
                    .abs_diff(known.start_ns)
                    .max(end_ns.abs_diff(known.end_ns)),
            });
        errors.max()
    };
    dispatches.iter().filter_map(error_ns).max().unwrap_or(0)
}

fn notices(seen: &Process) -> String {
    seen.notices
        .iter()
        .map(|notice| format!("; {}", notice.text))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_that_disagrees_with_the_runtime_is_an_error() {
        let truth = [Signalled {
            index: 1,
            start_ns: 100,
            end_ns: 200,
        }];
        let error_of = |index, start_ns, end_ns| {
            let dispatch = Dispatch {
                index,
                start_ns: Some(start_ns),
                end_ns: Some(end_ns),
                ..Dispatch::default()
            };
            worst_error_ns(&[dispatch], &truth)
        };
        assert_eq!(
            [
                error_of(0, 10, 90),
                error_of(1, 100, 200),
                error_of(2, 200, 300)
            ],
            [0; 3]
        );
        assert_eq!(
            [
                error_of(0, 10, 107),
                error_of(1, 93, 201),
                error_of(2, 193, 300)
            ],
            [7; 3]
        );
    }
}

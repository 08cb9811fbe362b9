//! The tests on the HSA runtime alone.

use std::env;

use anyhow::{Context, Result, anyhow, ensure};

use super::code_object;
use super::trial::{Trial, judge_times, notices};
use super::workload::hsa::{PAIRS, Signalled};
use super::workload::{GROUP_SIZE, GROUPS};
use crate::doctor::{Check, machine};
use hsatop_collect::counters::CounterConfig;
use hsatop_event::Dispatch;
use hsatop_model::snapshot::Process;
use hsatop_system::privileges;

const DISPATCHES: u64 = 2 * PAIRS;

type Observed = (Process, Vec<Signalled>);

pub fn checks(trial: &mut Trial) -> Vec<Check> {
    let running = format!("running on {}", trial.greeting());
    vec![
        Check::required("test workload", Ok(running)),
        watching(trial),
        Check::required("test timing", timing(trial)),
        match machine::aqlprofile(&trial.runtimes) {
            Ok(_) => Check::required("test counters", counters(trial)),
            Err(_) => Check::optional("test counters", Err(anyhow!("not run: no aqlprofile"))),
        },
        Check::required("test detaching", trial.runs_on::<Vec<Signalled>>(&())),
    ]
}

fn watching(trial: &mut Trial) -> Check {
    let has_probes = privileges::check().is_ok();
    match watch(trial, has_probes) {
        Ok(seen) if !has_probes => Check::optional(
            "test watching",
            Err(anyhow!("{seen}; the probes need sudo")),
        ),
        outcome => Check::required("test watching", outcome),
    }
}

fn watch(trial: &mut Trial, has_probes: bool) -> Result<String> {
    let calls = |seen: &Process| seen.calls.get("hsa_signal_create").map_or(0, |c| c.count);
    let is_whole =
        |seen: &Process| (!has_probes || calls(seen) == PAIRS) && seen.packets == Some(DISPATCHES);
    let (seen, _): Observed = trial.observe(&(), false, None, is_whole)?;
    let mut summary = format!(
        "{} of {DISPATCHES} packets seen from outside",
        seen.packets.unwrap_or(0)
    );
    if has_probes {
        summary = format!(
            "{} of {PAIRS} calls seen by probes, {summary}",
            calls(&seen)
        );
    }
    ensure!(is_whole(&seen), "{summary}{}", notices(&seen));
    Ok(summary)
}

fn timing(trial: &mut Trial) -> Result<String> {
    let (seen, truth): Observed =
        trial.observe(&(), true, None, |seen| seen.dispatches >= Some(DISPATCHES))?;
    let dispatches = Vec::from_iter(seen.recent.of::<Dispatch>().cloned());
    let error_ns = worst_error_ns(&dispatches, &truth);
    judge_times(
        &seen,
        &dispatches,
        DISPATCHES,
        error_ns,
        "the runtime's times",
    )
}

fn counters(trial: &mut Trial) -> Result<String> {
    let waves = |seen: &Process| {
        seen.kernels
            .first()?
            .counters
            .counters
            .get("SQ_WAVES")
            .copied()
    };
    let wave_size = code_object::wave_size(trial.greeting());
    let waves_each = u64::from(GROUPS * u32::from(GROUP_SIZE) / wave_size);
    let measured = |seen: &Process| {
        let details = seen
            .kernels
            .first()
            .and_then(|it| it.counters.counter_details.as_ref());
        details.map_or(0, |it| it.dispatches)
    };
    let counters = CounterConfig {
        counters: vec!["SQ_WAVES".to_owned()],
        counters_any_queue: true,
        aqlprofile: env::var_os("HSATOP_AQLPROFILE").map(Into::into),
        ..CounterConfig::default()
    };
    let (seen, _): Observed = trial.observe(&(), true, Some(counters), |seen| {
        measured(seen) >= DISPATCHES
    })?;
    // On a busy machine a few dispatches go unmeasured, and are left out of the sum.
    let launched = waves_each * measured(&seen).max(DISPATCHES * 9 / 10);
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

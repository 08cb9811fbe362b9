//! Kernels, and the time between them.

use rustc_hash::FxHashSet;

use super::time::{shares_of_gpus, step_facts, use_of_time};
use super::{gpus, known_sum, ratio};
use crate::table::{Builder, Cell, Need::*, Table, row_id};
use hsatop_event::{Dispatch, Registers, Shape};
use hsatop_model::snapshot::{GpuTime, KernelStats, Process, Snapshot, Spread};

/// Measured if an attach has reported any, and else estimated.
pub fn kernels(process: &Process) -> Table {
    let is_measured =
        !process.kernels.is_empty() || (process.attached && process.sampled_kernels.is_empty());
    if is_measured {
        measured(process)
    } else {
        sampled(process)
    }
}

/// The mean of each kernel's latest dispatches, by its key.
fn recent_means(process: &Process) -> rustc_hash::FxHashMap<u64, u64> {
    let mut sums = rustc_hash::FxHashMap::<u64, (u64, u64)>::default();
    for dispatch in process.recent.of::<Dispatch>() {
        if let Some((start_ns, end_ns)) = dispatch.span() {
            let (count, total_ns) = sums.entry(dispatch.kernel.key()).or_default();
            *count += 1;
            *total_ns = total_ns.saturating_add(end_ns.saturating_sub(start_ns));
        }
    }
    sums.into_iter()
        .map(|(key, (count, total_ns))| (key, total_ns / count))
        .collect()
}

/// Listed or not.
pub fn all_kernels_ns(process: &Process) -> Option<u64> {
    let listed_ns = process.kernels.iter().map(|kernel| kernel.total_ns);
    known_sum(listed_ns.chain([Some(process.unchosen_kernel_ns)]))
}

fn measured(process: &Process) -> Table {
    let all_ns = all_kernels_ns(process);
    let recent = recent_means(process);
    let spread =
        |pick: fn(Spread) -> u64| move |k: &&KernelStats| Cell::duration(k.duration.map(pick));
    let title = match process.attached {
        true => "Kernels",
        false => "Kernels, while attached",
    };
    let is_sampled = process.dispatches_estimated;
    let title = format!(
        "{title}{}",
        if is_sampled {
            ", estimated from a sample"
        } else {
            ""
        }
    );
    let table = Table::of(&title, &process.kernels)
        .id(|k| k.key)
        .histogram(|k| k.histogram.clone())
        .number(High, "SHARE", "of the time of all kernels", |k| {
            Cell::share(ratio(k.total_ns, all_ns)).estimated(is_sampled)
        })
        .number(High, "COUNT", "dispatches, the untimed too", |k| {
            Cell::exact(k.count).estimated(is_sampled)
        })
        .number(High, "SEEN", "the dispatches in the sample", |k| {
            k.estimated_from.map_or_else(Cell::blank, Cell::exact)
        })
        .number(Always, "MEAN", "GPU time", spread(|s| s.mean_ns))
        .number(High, "TOTAL", "GPU time", |k| {
            Cell::duration(k.total_ns).estimated(is_sampled)
        })
        .number(Medium, "LATELY", "the mean of its latest dispatches", |k| {
            Cell::duration(recent.get(&k.key).copied())
        })
        .number(Low, "MIN", "", spread(|s| s.min_ns))
        .number(Low, "P50", "", spread(|s| s.p50_ns))
        .number(Low, "P90", "", spread(|s| s.p90_ns))
        .number(Medium, "P99", "", spread(|s| s.p99_ns))
        .number(Low, "MAX", "", spread(|s| s.max_ns))
        .number(
            Medium,
            "QUEUED",
            "the mean time from submit to start",
            |k| Cell::duration(k.queued_mean_ns),
        )
        .number(Medium, "UNTIMED", "counted, and in no time", |k| {
            match k.untimed {
                0 => Cell::blank(),
                untimed => Cell::exact(untimed)
                    .estimated(is_sampled)
                    .warn_if_positive(),
            }
        });
    let code = variants(process.kernels.iter().map(|k| &*k.symbol));
    with_shape(table, |k| (k.shape, k.registers))
        .text(High, "CODE", CODE, |k| code(&k.symbol, k.code))
        .name("KERNEL", |k| Cell::text(&k.name))
        .detail("SYMBOL", |k| Cell::text(&k.symbol))
        .or_else("No kernel has been reported since the attach.")
}

const CODE: &str = "tells apart the kernels of one name";

/// Makes the cell that tells a kernel from others of its symbol, which is blank if there are none.
fn variants<'a>(symbols: impl Iterator<Item = &'a str>) -> impl Fn(&str, Option<u32>) -> Cell {
    let mut seen = FxHashSet::default();
    let shared: FxHashSet<_> = symbols.filter(|it| !seen.insert(*it)).collect();
    move |symbol, code| {
        Cell::or_blank(
            code.filter(|_| shared.contains(symbol))
                .map(|it| format!("{it:08x}")),
        )
    }
}

pub(super) fn with_shape<T>(
    table: Builder<T>,
    of: impl Fn(&T) -> (Shape, Option<Registers>),
) -> Builder<T> {
    let size = |bytes: u32| match bytes {
        0 => Cell::blank(),
        bytes => Cell::exact(u64::from(bytes)),
    };
    table
        .text(Low, "GRID", "in work-items", |row| {
            Cell::list(of(row).0.grid, "×")
        })
        .text(Low, "WORKGROUP", "", |row| {
            Cell::list(of(row).0.workgroup, "×")
        })
        .number(Low, "LDS", "bytes for each workgroup", |row| {
            size(of(row).0.lds_bytes)
        })
        .number(High, "SCRATCH", "bytes for each work-item", |row| {
            size(of(row).0.scratch_bytes)
        })
        .text(
            Low,
            "V/A/SGPR",
            "vector, accumulation and scalar registers",
            |row| {
                Cell::or_unknown(
                    of(row)
                        .1
                        .map(|r| format!("{}/{}/{}", r.vgprs, r.accum_vgprs, r.sgprs)),
                )
            },
        )
}

pub fn sampled(process: &Process) -> Table {
    let all = known_sum(
        process
            .sampled_kernels
            .iter()
            .map(|kernel| Some(kernel.samples))
            .chain([Some(process.unchosen_head_samples)]),
    );
    let code = variants(process.sampled_kernels.iter().map(|k| &*k.symbol));
    Table::of(
        "Kernels, estimated from queue heads",
        &process.sampled_kernels,
    )
    .id(|k| row_id((&k.symbol, k.code)))
    .number(Always, "SHARE", "of the samples that found a kernel", |k| {
        Cell::share(ratio(Some(k.samples), all)).estimated(true)
    })
    .number(High, "TOTAL", "time at the head of a queue", |k| {
        Cell::duration(k.estimated_ns).estimated(true)
    })
    .number(Medium, "SAMPLES", "", |k| Cell::exact(k.samples))
    .text(High, "CODE", CODE, |k| code(&k.symbol, k.code))
    .name("KERNEL", |k| Cell::text(&k.name))
    .detail("SYMBOL", |k| Cell::text(&k.symbol))
    .or_else("No kernel was caught running. An attach (a) shows every one.")
}

fn percentiles(spread: Option<Spread>) -> Cell {
    Cell::or_unknown(spread.map(|s| {
        let [p50, p90, p99, max] = [s.p50_ns, s.p90_ns, s.p99_ns, s.max_ns].map(Cell::duration);
        format!("p50 {p50}, p90 {p90}, p99 {p99}, max {max}")
    }))
}

/// Those of the counts that are not zero, each with its words.
fn nonzero(counts: &[(u64, &str)]) -> Cell {
    let counts = counts.iter().filter(|count| count.0 > 0);
    Cell::list(counts.map(|(count, what)| format!("{count} {what}")), ", ")
}

fn inside_facts(process: &Process, time: &GpuTime) -> Vec<(&'static str, Cell)> {
    let timed = process
        .dispatches
        .map(|all| all.saturating_sub(process.untimed.unwrap_or(0)));
    let budget = process.budget.as_ref().map(|budget| {
        let parts = budget.parts.iter().map(|part| {
            let share = Cell::share(part.share).estimated(budget.estimated);
            format!("{share} {}", use_of_time(part.cause))
        });
        format!(
            "{}: {}",
            Cell::duration(budget.span_ns),
            Cell::list(parts, ", ")
        )
    });
    // Where some were left out, these are not all of the busy time.
    let captured = (process.busy_ns.filter(|_| budget.is_none())).map(|ns| {
        format!(
            "kernels ran for {} in all",
            Cell::duration(ns).estimated(process.dispatches_estimated)
        )
    });
    let submits =
        (time.submits > 0).then(|| match time.submits.saturating_sub(time.plain_submits) {
            0 => format!("{}, none timed", time.submits),
            timed => format!(
                "{}; the {timed} timed ran for {}",
                time.submits,
                Cell::duration(time.submit_total_ns)
            ),
        });
    let kernels = format!(
        "{} in {}, {} under 10 µs, {} untimed, {} lost",
        Cell::exact(process.dispatches)
            .estimated(process.dispatches_estimated)
            .at_least(process.dispatches_is_lower_bound),
        Cell::duration(time.observed_ns),
        Cell::share(ratio(Some(time.short_kernels), timed)),
        Cell::exact(process.untimed).estimated(process.dispatches_estimated),
        Cell::exact(process.lost),
    );
    let doubts = [
        (time.repaired, "repaired"),
        (time.bad_stamps, "with impossible stamps"),
        (time.unfinished, "unfinished"),
    ];
    let untimed = time.untimed_reasons.iter().map(|(reason, &count)| {
        format!("{}, because {}", Cell::exact(count), reason.explanation())
    });
    let filtered = "Some dispatches were left out on request, so gaps need not be idle time.";
    let sampled = "Counts and totals are scaled up from a sample. Time, gaps and steps are of the \
                   periods in which every launch was timed.";
    vec![
        ("Note", Cell::or_blank(time.filtered.then_some(filtered))),
        (
            "Sampled",
            Cell::or_blank(process.dispatches_estimated.then_some(sampled)),
        ),
        ("Time", Cell::or_blank(budget)),
        ("Of the time", super::collectives::shares_of_time(process)),
        ("Captured", Cell::or_blank(captured)),
        ("Busy", shares_of_gpus(process)),
        (
            "Gaps",
            if process.budget.is_some() {
                percentiles(time.gaps)
            } else {
                Cell::blank()
            },
        ),
        (
            "Submit to start",
            time.submit_to_start
                .map_or_else(Cell::blank, |it| percentiles(Some(it))),
        ),
        (
            "Kernels",
            Cell::or_blank(process.dispatches.and(Some(kernels))),
        ),
        (
            "Submits",
            Cell::or_blank(submits.filter(|_| process.dispatches.is_none())),
        ),
        ("Flagged", nonzero(&doubts)),
        (
            "Untimed",
            Cell::text(untimed.collect::<Vec<_>>().join("; ")),
        ),
    ]
}

/// Where the time goes: to kernels, to gaps, to evictions or to a neighbour.
pub fn gpu_time(snapshot: &Snapshot, process: &Process) -> Table {
    let rates = &process.rates;
    let mut facts = Vec::from(step_facts(snapshot, process.steps.as_ref()));
    facts.extend(match &process.gpu_time {
        Some(time) => inside_facts(process, time),
        None => vec![("Gaps", Cell::text(super::NEEDS_ATTACH))],
    });
    if process.budget.is_none() {
        let share = Cell::share(ratio(process.sampled_busy_ns, Some(process.sampled_ns)));
        let watched = Cell::duration(process.sampled_ns);
        let text = format!(
            "{} of {watched}, running or waiting to start",
            share.estimated(true)
        );
        facts.insert(
            0,
            (
                "Work queued",
                Cell::or_unknown(process.sampled_busy_ns.and(Some(text))),
            ),
        );
    }
    let now = format!(
        "{} queued, host waits {}, evicted {}, hsatop adds {}",
        super::queues::pending_packets(process),
        Cell::share(rates.waiting),
        Cell::share(rates.evicted),
        Cell::share(rates.overhead).estimated(true),
    );
    let neighbours = process.gpus.iter().flat_map(|&gpu| {
        let others = gpus::users(snapshot, gpu).filter(|other| other.pid != process.pid);
        others.map(|other| {
            let busy = Cell::busy(&other.rates);
            format!("{} {} ({busy} busy)", other.pid, other.identity.comm)
        })
    });
    facts.push((
        "Now",
        Cell::or_blank(process.ended_ns.is_none().then_some(now)),
    ));
    facts.push(("Shares GPU with", Cell::list(neighbours, ", ")));
    Table::facts("GPU time", facts)
}

//! Where a process's time went: its budget, its GPUs, its gaps and its steps.

use super::{instant, none_from_inside, ratio};
use crate::table::{Cell, Need::*, Table, names, row_id};
use hsatop_event::text;
use hsatop_model::snapshot::{Gap, Process, Snapshot, Steps, TimeBudget, TimeUse};

const LEFT_OUT: &str = "Unknown, as some dispatches were not captured.";

pub fn use_of_time(cause: TimeUse) -> &'static str {
    match cause {
        TimeUse::Kernels => "kernels",
        TimeUse::Copy => "copies",
        TimeUse::OtherGpu => "another GPU's turn",
        TimeUse::NothingSubmitted => "nothing submitted",
        TimeUse::Eviction => "evicted",
        TimeUse::Barrier => "a barrier",
        TimeUse::OtherProcess => "another process",
        TimeUse::StartDelay => "waiting to start",
        TimeUse::Unknown => "untimed kernels",
    }
}

fn explanation(cause: TimeUse) -> &'static str {
    match cause {
        TimeUse::Kernels => "a kernel ran",
        TimeUse::Copy => "a copy ran, and no kernel",
        TimeUse::OtherGpu => "a kernel ran on another of its GPUs",
        TimeUse::NothingSubmitted => "idle: the host had not launched the next kernel",
        TimeUse::Eviction => "idle: the driver had taken its queues off the GPU",
        TimeUse::Barrier => "idle: the next kernel waited for another stream or an event",
        TimeUse::OtherProcess => "the next kernel waited, while another process used the GPU",
        TimeUse::StartDelay => "idle: the GPU had not yet taken up the next kernel",
        TimeUse::Unknown => "unknown: a kernel that has no times may have run",
    }
}

fn why_none(process: &Process) -> &'static str {
    none_from_inside(
        process,
        if process.budget.is_some() {
            "None."
        } else {
            LEFT_OUT
        },
    )
}

pub fn budget(budget: Option<&TimeBudget>) -> Table {
    let estimated = budget.is_some_and(|it| it.estimated);
    let title = budget.map_or("Time".to_owned(), |it| {
        format!(
            "Time: {} from the first kernel or copy to the last",
            text::duration(it.span_ns)
        )
    });
    Table::of(&title, budget.iter().flat_map(|it| &it.parts))
        .id(|part| part.cause as u64)
        .text(Always, "WENT TO", "", |part| {
            Cell::text(use_of_time(part.cause))
        })
        .number(Always, "SHARE", "", |part| {
            Cell::share(part.share).estimated(estimated)
        })
        .number(High, "TOTAL", "", |part| {
            Cell::duration(part.total_ns).estimated(estimated)
        })
        .number(
            High,
            "GAIN",
            "at most so many times as fast, if this took no time",
            |part| {
                Cell::number(part.most_speedup, 6, |times| match times {
                    10.0.. => format!("≤{}×", text::count(times.ceil())),
                    _ => format!("≤{:.2}×", (times * 100.0).ceil() / 100.0),
                })
            },
        )
        .line("WHEN", |part| Cell::text(explanation(part.cause)))
        .or_else(LEFT_OUT)
}

fn busy_share(budget: &TimeBudget) -> Cell {
    Cell::share(ratio(Some(budget.busy_ns()), Some(budget.span_ns))).estimated(budget.estimated)
}

/// Each GPU's share of busy time, in one line. Blank for a process on one GPU.
pub fn shares_of_gpus(process: &Process) -> Cell {
    let shares = process.per_gpu.iter().filter_map(|it| {
        Some(format!(
            "GPU {} {}",
            it.gpu,
            busy_share(it.budget.as_ref()?)
        ))
    });
    match process.per_gpu.len() {
        0 | 1 => Cell::blank(),
        _ => Cell::list(shares, ", "),
    }
}

/// Without rows for a process on one GPU, whose figures are the process's.
pub fn per_gpu(process: &Process) -> Table {
    let shares = process.per_gpu.iter().filter(|_| process.per_gpu.len() > 1);
    let is_measured = process.budget.is_some();
    Table::of("Each GPU", shares)
        .id(|it| it.gpu.into())
        .number(Always, "GPU", "", |it| Cell::id(it.gpu))
        .number(
            Always,
            if is_measured { "BUSY" } else { "QUEUED" },
            "",
            |it| match &it.budget {
                Some(budget) => busy_share(budget),
                None => {
                    Cell::share(ratio(it.sampled_busy_ns, Some(process.sampled_ns))).estimated(true)
                }
            },
        )
        .number(High, "KERNELS", "", |it| {
            Cell::exact(it.dispatches).estimated(process.dispatches_estimated)
        })
        .number(Medium, "COPIED", "to it and from it", |it| {
            let bytes = it.copies.iter().map(|copies| copies.bytes);
            Cell::bytes(it.dispatches.and(Some(bytes.fold(0, u64::saturating_add))))
        })
        .line("LARGEST GAP", |it| {
            Cell::or_blank(it.gaps.first().map(|gap| {
                format!(
                    "{}, {}: {}",
                    Cell::duration(gap.total_ns).at_least(gap.is_lower_bound),
                    cause(gap),
                    pairs(&[gap], 24).remove(0)
                )
            }))
        })
        .or_else("")
}

fn cause(gap: &Gap) -> String {
    match gap.waited_for_queue {
        Some(queue) => format!("barrier, queue {queue}"),
        None => use_of_time(gap.cause).to_owned(),
    }
}

/// `before → after` for each gap, with names of at most `width` columns that stay distinct.
fn pairs(gaps: &[&Gap], width: usize) -> Vec<String> {
    let ends = gaps
        .iter()
        .flat_map(|gap| [&gap.before.0.name, &gap.after.0.name]);
    let ends: Vec<_> = ends.map(|name| text::printable(name)).collect();
    let short = names::shorten(&ends.iter().map(|it| &**it).collect::<Vec<_>>(), width);
    short.chunks(2).map(|pair| pair.join(" → ")).collect()
}

/// Each kernel's name gets `name_width` columns.
pub fn gaps(process: &Process, name_width: usize) -> Table {
    let gaps: Vec<_> = process.gaps.iter().collect();
    let span_ns = process.budget.as_ref().map(|it| it.span_ns);
    Table::of(
        "Gaps, with no kernel running",
        gaps.iter().zip(pairs(&gaps, name_width)),
    )
    .id(|(gap, _)| {
        row_id((
            gap.before.0.key(),
            gap.after.0.key(),
            gap.cause,
            gap.waited_for_queue,
        ))
    })
    .number(Always, "SHARE", "of all the time", |(gap, _)| {
        Cell::share(ratio(Some(gap.total_ns), span_ns)).estimated(gap.is_lower_bound)
    })
    .number(Low, "TOTAL", "", |(gap, _)| {
        Cell::duration(gap.total_ns).at_least(gap.is_lower_bound)
    })
    .number(High, "COUNT", "", |(gap, _)| {
        Cell::exact(gap.count).at_least(gap.is_lower_bound)
    })
    .number(High, "MEAN", "", |(gap, _)| {
        Cell::duration(gap.total_ns.checked_div(gap.count))
    })
    .detail("LONGEST", |(gap, _)| {
        Cell::duration(gap.max_ns).at_least(gap.is_lower_bound)
    })
    .text(Always, "CAUSE", "of most of it", |(gap, _)| {
        Cell::text(cause(gap))
    })
    .line("BETWEEN", |(gap, pair)| {
        match gap.host.first().and_then(|host| host.in_words()) {
            Some(doing) => Cell::text(format!("{pair}; the host is {doing}")),
            None => Cell::text(pair),
        }
    })
    .detail("HOST", |(gap, _)| {
        let each = gap.host.iter().filter_map(|host| {
            let time = Cell::duration(host.total_ns).estimated(true);
            Some(format!("{time} {}", host.in_words()?))
        });
        Cell::list(each, "; ")
    })
    .detail("BEFORE", |(gap, _)| Cell::text(&gap.before.0.name))
    .detail("AFTER", |(gap, _)| Cell::text(&gap.after.0.name))
    .or_else(why_none(process))
}

/// The steps, and the slowest of them, as two facts.
pub fn step_facts(snapshot: &Snapshot, steps: Option<&Steps>) -> [(&'static str, Cell); 2] {
    let counted = |count: f64, noun| match text::count(count) {
        one if one == "1" => format!("1 {noun}"),
        others => format!("{others} {noun}s"),
    };
    let all = steps.map(|it| {
        format!(
            "{} of {} (median; p99 {}), each with {} and {}",
            Cell::exact(it.count).at_least(it.estimated),
            Cell::duration(it.duration.p50_ns).estimated(it.estimated),
            Cell::duration(it.duration.p99_ns).estimated(it.estimated),
            counted(it.kernels, "kernel"),
            counted(it.waits, "wait"),
        )
    });
    let slowest = steps.map(|Steps { slowest, .. }| {
        let took = text::duration(slowest.end_ns.saturating_sub(slowest.start_ns));
        format!(
            "{took}, at {}. {}",
            instant(snapshot, slowest.start_ns),
            slowest.text
        )
    });
    [
        ("Steps", Cell::or_blank(all)),
        ("Slowest step", Cell::or_blank(slowest)),
    ]
}

/// Without rows where all of the work is one phase.
pub fn phases(snapshot: &Snapshot, process: &Process) -> Table {
    let steps = process.steps.as_ref().filter(|it| it.phases.len() > 1);
    let title = match steps.map_or(0, |it| it.more_phases) {
        0 => "Phases".to_owned(),
        more => format!("Phases, without {more} in the middle"),
    };
    Table::of(&title, steps.iter().flat_map(|it| &it.phases))
        .id(|it| it.start_ns)
        .text(High, "BEGAN", "", |it| instant(snapshot, it.start_ns))
        .number(Always, "LASTED", "", |it| {
            Cell::duration(it.end_ns.saturating_sub(it.start_ns))
        })
        .text(Always, "PHASE", "", |it| Cell::variant(it.kind))
        .number(High, "STEPS", "", |it| {
            it.steps.map_or_else(Cell::blank, Cell::exact)
        })
        .number(Medium, "KERNELS", "", |it| Cell::exact(it.dispatches))
        .name("LONGEST KERNEL", |it| {
            Cell::or_blank(it.kernel.as_ref().map(|it| &it.0.name))
        })
        .or_else("")
}

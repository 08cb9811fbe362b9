//! PC samples, thread traces and counter streams.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::ratio;
use crate::table::{Builder, Cell, Need, Table, Tone, row_id};
use hsatop_event::text::{self, counted};
use hsatop_event::{CodeLine, TracedDispatch};
use hsatop_model::snapshot::{
    InstructionPlace, KernelStats, KernelTrace, Process, SampleCounts, SampledInstruction,
    Snapshot, TracedInstruction,
};
use tracer_common::inside::PcMethod;

/// Of a function with more instructions, only those near one that was hit are listed.
const MAX_WHOLE: usize = 400;
const NEAR: usize = 2;

pub const NONE_YET: &str =
    "No kernel has samples or a trace: start hsatop with --pc-sampling or --thread-trace.";

/// Those with samples or traces, the most sampled first.
pub fn inspected(process: &Process) -> Vec<&KernelStats> {
    let has_any =
        |it: &&KernelStats| it.inside.pc_samples.is_some() || !it.inside.thread_traces.is_empty();
    let mut kernels: Vec<_> = process.kernels.iter().filter(has_any).collect();
    kernels.sort_by_key(|it| std::cmp::Reverse(samples_of(it)));
    kernels
}

fn samples_of(kernel: &KernelStats) -> Option<u64> {
    Some(kernel.inside.pc_samples.as_ref()?.counts.samples)
}

pub fn limit(kernel: &KernelStats) -> &str {
    let of_trace = || kernel.inside.thread_traces.last().map(|it| &*it.limit);
    (kernel.inside.pc_samples.as_ref().map(|it| &*it.limit))
        .or_else(of_trace)
        .unwrap_or_default()
}

pub fn kernels(process: &Process) -> Table {
    let all = process
        .pc_sampling
        .iter()
        .map(|it| it.samples - it.invalid)
        .sum();
    let table = Table::of("Inside the kernels", inspected(process))
        .id(|it| it.key)
        .name("KERNEL", |it| Cell::text(&it.name));
    let table = match process.pc_sampling.is_empty() {
        true => table.number(Need::High, "TRACES", "", |it| {
            Cell::exact(it.inside.thread_traces.len() as u64)
        }),
        false => table
            .number(Need::High, "SHARE", "Of the valid samples", |it| {
                Cell::share(ratio(samples_of(it), Some(all)))
            })
            .number(Need::Medium, "SAMPLES", "", |it| {
                Cell::exact(samples_of(it))
            }),
    };
    table
        .prose("VERDICT", |it| Cell::text(limit(it)))
        .or_else(NONE_YET)
}

pub fn sampling(process: &Process) -> Table {
    Table::of("PC sampling", &process.pc_sampling)
        .number(Need::Always, "GPU", "", |it| Cell::id(it.gpu))
        .text(Need::Always, "METHOD", "", |it| {
            Cell::text(PcMethod::from(it.method).name())
        })
        .text(Need::High, "EVERY", "", |it| {
            Cell::or_unknown((it.interval > 0).then(|| format!("{} {}", it.interval, it.unit)))
        })
        .number(Need::Always, "SAMPLES", "", |it| Cell::exact(it.samples))
        .number(
            Need::Medium,
            "INVALID",
            "Marked as spoilt by the GPU",
            |it| Cell::exact(it.invalid),
        )
        .number(
            Need::Medium,
            "UNATTRIBUTED",
            "In code that hsatop has no binary of",
            |it| Cell::exact(it.unattributed),
        )
        .number(Need::Always, "LOST", "", |it| {
            Cell::exact(it.lost)
                .warn_if_positive()
                .at_least(it.lost_is_lower_bound)
        })
        .or_else("")
}

/// What to know of a trace before reading it.
pub fn trace_caption(dispatch: &TracedDispatch) -> String {
    let TracedDispatch {
        queue,
        index,
        traced_waves,
        ..
    } = dispatch;
    let flaws = [
        (
            dispatch.truncated,
            "cut short, so make --trace-buffer larger".to_owned(),
        ),
        (dispatch.corrupt, "corrupt".to_owned()),
        (
            dispatch.overlapped,
            "other work may be counted in".to_owned(),
        ),
        (
            dispatch.unplaced > 0,
            format!("{} not placed", counted(dispatch.unplaced, "instruction")),
        ),
    ];
    let flaws = String::from_iter(
        flaws
            .into_iter()
            .filter(|it| it.0)
            .map(|it| format!("; {}", it.1)),
    );
    format!(
        "Trace of dispatch {index} in queue {queue}: {traced_waves} of {} followed{flaws}",
        counted(dispatch.waves, "wave")
    )
}

/// One instruction, and what was seen of it.
struct Listed<'a, T> {
    id: u64,
    offset: Option<u64>,
    text: Option<&'a str>,
    line: Option<&'a CodeLine>,
    /// The row above has another line, or is not its neighbour.
    begins_line: bool,
    seen: Option<&'a T>,
}

fn listed<'a, T>(
    kernel: &'a KernelStats,
    seen: &'a [T],
    place: fn(&T) -> &InstructionPlace,
) -> Vec<Listed<'a, T>> {
    let mut all = BTreeMap::<(&Arc<str>, u64), _>::new();
    let mut add = |key, offset, text, line, seen| {
        all.insert(
            key,
            Listed {
                id: row_id(key),
                offset,
                text,
                line,
                begins_line: true,
                seen,
            },
        )
    };
    for part in &kernel.inside.listing {
        // Without text, it is not known where an instruction begins.
        for it in part.instructions.iter().filter(|it| it.text.is_some()) {
            let key = (
                &part.of.code_object,
                part.of.address.saturating_add(it.offset.into()),
            );
            add(
                key,
                Some(it.offset.into()),
                it.text.as_deref(),
                part.line_at(it.own_line()),
                None,
            );
        }
    }
    for it in seen {
        let at = place(it);
        add(
            (&at.code_object, at.address),
            at.offset,
            at.text.as_deref(),
            at.own_line.as_ref().filter(|_| !at.own_line_estimated),
            Some(it),
        );
    }
    let is_seen: Vec<_> = all.values().map(|it| it.seen.is_some()).collect();
    let is_shown = |at: usize| {
        is_seen.len() <= MAX_WHOLE
            || is_seen[at.saturating_sub(NEAR)..]
                .iter()
                .take(2 * NEAR + 1)
                .any(|it| *it)
    };
    let mut above = None;
    let shown = all.into_values().enumerate().filter(|it| is_shown(it.0));
    let marked = shown.map(|(at, it)| Listed {
        begins_line: above.replace((at + 1, it.line)) != Some((at, it.line)),
        ..it
    });
    marked.collect()
}

fn with_code<T>(table: Builder<Listed<T>>) -> Table {
    let of_line = |it: &Listed<T>, show: fn(&CodeLine) -> Option<String>| {
        Cell::or_blank(it.line.filter(|_| it.begins_line).and_then(show)).tone(Tone::Accent)
    };
    table
        .id(|it| it.id)
        .number(Need::Medium, "OFFSET", "From the function's start", |it| {
            Cell::address(it.offset)
        })
        .line("INSTRUCTION", |it| {
            Cell::or_unknown(it.text).tone(if it.seen.is_some() {
                Tone::Plain
            } else {
                Tone::Quiet
            })
        })
        .text(
            Need::Always,
            "LINE",
            "For inlined code, that of the call",
            |it| of_line(it, |line| Some(line.to_string())),
        )
        .line("SOURCE", |it| {
            of_line(it, |line| line.source.as_deref().map(str::to_owned))
        })
        .or_else("")
}

fn if_seen<T>(cell: impl Fn(&T) -> Cell) -> impl Fn(&Listed<T>) -> Cell {
    move |row| row.seen.map(&cell).unwrap_or_default()
}

/// The two commonest reasons, with their shares of the samples.
fn stalls(counts: &SampleCounts) -> Cell {
    let Some(stalls) = &counts.stalls else {
        return Cell::unknown();
    };
    let mut stalls = Vec::from_iter(stalls);
    stalls.sort_by_key(|it| std::cmp::Reverse(it.1));
    let worded = |&(reason, &count)| {
        format!(
            "{} {}",
            text::in_words(reason),
            text::percent(count as f64 / counts.samples as f64)
        )
    };
    Cell::list(stalls.iter().take(2).map(worded), ", ")
}

pub fn sampled_instructions(kernel: &KernelStats) -> Option<Table> {
    let samples = kernel.inside.pc_samples.as_ref()?;
    let rows = listed(kernel, &samples.instructions, |it| &it.place);
    let share = |it: &SampledInstruction| {
        Cell::share(ratio(Some(it.counts.samples), Some(samples.counts.samples)))
    };
    let lanes = |it: &SampledInstruction| {
        Cell::number(Some(it.active_lanes), 2, |lanes| format!("{lanes:.0}"))
    };
    Some(with_code(
        Table::of("Samples by instruction", rows)
            .number(
                Need::Always,
                "SHARE",
                "Of the kernel's samples",
                if_seen(share),
            )
            .number(
                Need::Low,
                "SAMPLES",
                "",
                if_seen(|it: &SampledInstruction| Cell::exact(it.counts.samples)),
            )
            .text(
                Need::High,
                "STALLS",
                "Why it was not issued; host-trap sampling cannot tell",
                if_seen(|it: &SampledInstruction| stalls(&it.counts)),
            )
            .number(
                Need::Medium,
                "LANES",
                "The mean of the active ones",
                if_seen(lanes),
            ),
    ))
}

pub fn traced_instructions(kernel: &KernelStats, trace: &KernelTrace) -> Table {
    let rows = listed(kernel, &trace.instructions, |it| &it.place);
    let all = super::known_sum(trace.instructions.iter().map(|it| Some(it.cycles)));
    let exact = |number: fn(&TracedInstruction) -> u64| if_seen(move |it| Cell::exact(number(it)));
    with_code(
        Table::of(&trace_caption(&trace.dispatch), rows)
            .number(
                Need::Always,
                "SHARE",
                "Of the traced cycles",
                if_seen(|it: &TracedInstruction| Cell::share(ratio(Some(it.cycles), all))),
            )
            .number(Need::Medium, "HITS", "", exact(|it| it.hits))
            .number(
                Need::High,
                "CYCLES",
                "Since each wave's previous instruction",
                exact(|it| it.cycles),
            )
            .number(
                Need::Medium,
                "STALLED",
                "Of those, all beyond the least that an issue takes",
                exact(|it| it.stall_cycles),
            ),
    )
}

/// By its samples, or else by the cycles of its latest trace. Empty without debug information.
pub fn lines(kernel: &KernelStats) -> Table {
    let sampled = kernel
        .inside
        .pc_samples
        .iter()
        .flat_map(|it| &it.instructions);
    let traced = kernel
        .inside
        .thread_traces
        .last()
        .filter(|_| kernel.inside.pc_samples.is_none());
    let traced = traced
        .into_iter()
        .flat_map(|it| &it.instructions)
        .map(|it| (&it.place, it.cycles));
    let mut weights = BTreeMap::<_, (f64, bool)>::new();
    for (place, weight) in sampled
        .map(|it| (&it.place, it.counts.samples))
        .chain(traced)
    {
        let (sum, is_estimated) = weights.entry(place.own_line.as_ref()).or_default();
        *sum += weight as f64;
        *is_estimated |= place.own_line_estimated;
    }
    let (all, has_lines) = (
        weights.values().map(|it| it.0).sum::<f64>(),
        weights.keys().any(Option::is_some),
    );
    let mut rows = Vec::from_iter(weights.into_iter().filter(|_| has_lines));
    rows.sort_by(|a, b| b.1.0.total_cmp(&a.1.0));
    Table::of("By line", rows)
        .number(
            Need::Always,
            "SHARE",
            "With ~, of instructions just before it that have no line, too",
            |it| Cell::share(it.1.0 / all).estimated(it.1.1),
        )
        .text(Need::Always, "LINE", "", |it| {
            Cell::or_unknown(it.0.map(ToString::to_string))
        })
        .line("SOURCE", |it| {
            Cell::or_blank(it.0.and_then(|line| line.source.as_ref()))
        })
        .or_else("")
}

pub fn streams(snapshot: &Snapshot) -> Table {
    let bursts = snapshot.gpus.iter().flat_map(|gpu| {
        gpu.counter_streams
            .iter()
            .map(move |it| (gpu.info.index, it))
    });
    let rows = bursts.flat_map(|(gpu, burst)| {
        burst
            .counters
            .iter()
            .map(move |counter| (gpu, burst, counter))
    });
    Table::of("Streamed counters", rows)
        .number(Need::Always, "GPU", "", |it| Cell::id(it.0))
        .text(Need::Medium, "FROM", "", |it| {
            super::instant(snapshot, it.1.start_ns)
        })
        .number(Need::High, "FOR", "", |it| {
            Cell::duration(it.1.end_ns.saturating_sub(it.1.start_ns))
        })
        .number(Need::Medium, "SAMPLES", "Of all XCCs", |it| {
            Cell::exact(it.1.samples)
        })
        .number(Need::High, "GAPS", "How often samples are missing", |it| {
            Cell::exact(it.1.gaps).warn_if_positive()
        })
        .number(Need::Always, "SUM", "", |it| {
            Cell::rate(*it.2.1 as f64).at_least(it.1.gaps > 0)
        })
        .text(Need::Always, "COUNTER", "", |it| Cell::text(it.2.0))
        .prose("NOTE", |it| {
            Cell::or_blank(it.1.suspect.as_ref().filter(|why| why.contains(&**it.2.0)))
                .tone(Tone::Warning)
        })
        .or_else("")
}

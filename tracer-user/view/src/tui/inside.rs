//! The Inside screen: a kernel's instructions, or the curves of streamed counters.

use super::app::App;
use super::pane::{Band, Pane};
use super::screens::{graph, if_any, table};
use crate::table::{Cell, Need, Table, row_id};
use crate::tables::{inside, instant};
use hsatop_event::Dispatch;
use hsatop_event::text::{self, printable};
use hsatop_model::snapshot::{Gpu, Process, Snapshot, StreamSummary};

const SPANS: &str = "kernels";
/// Of the dispatches within a burst.
const MAX_SPANS: usize = 1000;

pub fn has_any(snapshot: &Snapshot) -> bool {
    let is_inspected =
        |it: &Process| !it.pc_sampling.is_empty() || !inside::inspected(it).is_empty();
    snapshot.processes.iter().any(is_inspected)
        || snapshot
            .gpus
            .iter()
            .any(|it| !it.counter_streams.is_empty())
}

pub fn bands(app: &App, process: &Process) -> Vec<Band> {
    let kernels = inside::inspected(process);
    let chosen = kernels
        .iter()
        .find(|it| Some(it.key) == app.chosen_row("kernels"));
    let Some(kernel) = chosen.or(kernels.first()) else {
        let mut none = inside::kernels(process);
        if let Some(refusal) = crate::annotation::notices(process).next() {
            none.when_empty = printable(&refusal.text).into_owned();
        }
        return curves(app, process).unwrap_or_else(|| vec![table(0, 4, "kernels", none)]);
    };
    let traced = || {
        Some(inside::traced_instructions(
            kernel,
            kernel.inside.thread_traces.last()?,
        ))
    };
    let instructions = inside::sampled_instructions(kernel).or_else(traced);
    vec![
        table(0, 4, "kernels", inside::kernels(process)),
        Band::new(1, 8, instructions.map(|it| Pane::table("instructions", it))).filling(),
        Band::new(2, 3, if_any("source", inside::lines(kernel))),
        Band::new(3, 2, if_any("sampling", inside::sampling(process))),
    ]
}

/// The whole of a burst, or a dispatch within it.
struct Span<'a> {
    gpu: &'a Gpu,
    burst: &'a StreamSummary,
    times: (u64, u64),
    name: &'a str,
}

impl Span<'_> {
    fn id(&self) -> u64 {
        row_id((self.gpu.info.index, self.times))
    }
}

fn spans<'a>(snapshot: &'a Snapshot, process: &'a Process) -> Vec<Span<'a>> {
    let mut spans = Vec::new();
    for gpu in snapshot
        .gpus
        .iter()
        .filter(|it| process.gpus.contains(&it.info.index))
    {
        for burst in gpu.counter_streams.iter().rev() {
            let span = |times, name| Span {
                gpu,
                burst,
                times,
                name,
            };
            spans.push(span((burst.start_ns, burst.end_ns), "(the whole burst)"));
            let on_gpu = process
                .recent
                .of::<Dispatch>()
                .filter(|it| it.gpu == Some(gpu.info.index));
            let timed = on_gpu.filter_map(|it| Some(span(it.span()?, &it.kernel.name)));
            spans.extend(
                timed
                    .filter(|it| it.times.0 < burst.end_ns && it.times.1 > burst.start_ns)
                    .take(MAX_SPANS),
            );
        }
    }
    spans
}

fn curves(app: &App, process: &Process) -> Option<Vec<Band>> {
    let spans = spans(&app.snapshot, process);
    let chosen = (spans
        .iter()
        .find(|it| Some(it.id()) == app.chosen_row(SPANS)))
    .or(spans.first())?;
    let list = Table::of("Streamed counters; ↓ zooms in on a dispatch", &spans)
        .id(|it| it.id())
        .number(Need::Always, "GPU", "", |it| Cell::id(it.gpu.info.index))
        .text(Need::Medium, "START", "", |it| {
            instant(&app.snapshot, it.times.0)
        })
        .number(Need::Always, "TOOK", "", |it| {
            Cell::duration(it.times.1.saturating_sub(it.times.0))
        })
        .name("KERNEL", |it| Cell::text(it.name))
        .or_else("");
    let steps = app.body.width.saturating_sub(2).max(1).into();
    let curve = |name: &std::sync::Arc<str>| {
        let values = chosen.burst.curves.over(name, chosen.times, steps);
        let title = format!(
            "{} in {} cycles of one XCC",
            printable(name),
            chosen.burst.interval_cycles
        );
        Band::new(
            if &**name == "SQ_CYCLES" { 3 } else { 1 },
            2,
            [graph(&title, 1.0, text::count, values.into_iter())],
        )
    };
    let mut bands = vec![table(0, 3, SPANS, list)];
    bands.extend(chosen.burst.counters.keys().map(curve));
    bands.push(table(2, 3, "streams", inside::streams(&app.snapshot)));
    Some(bands)
}

//! Sorts what happened in a window into lanes.

use std::collections::BTreeMap;
use std::ops::Range;

use ratatui::style::Style;

use super::Window;
use crate::table::{Cell, Tone};
use crate::tables::work::dispatch_id;
use crate::tui::theme;
use hsatop_event::SECOND_NS;
use hsatop_event::text::printable;
use hsatop_model::snapshot::{Moment, Process, Snapshot};

/// Overlapping work on one queue spreads over at most this many lanes.
const MOST_OVERLAP: usize = 4;

pub struct Lane {
    pub label: String,
    pub is_gpu: bool,
    /// Outside this, events may have happened that the snapshot does not hold.
    pub known: Range<u64>,
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub start_ns: u64,
    pub end_ns: u64,
    pub look: Look,
    pub style: Style,
    /// The dispatch that it shows.
    pub id: Option<u64>,
}

pub enum Look {
    Named(String),
    /// A share over an interval, or `None` if that is unknown.
    Level(Option<f64>),
    /// A moment without a duration.
    Mark(char),
}

impl Bar {
    fn new((start_ns, end_ns): (u64, u64), look: Look, style: Style) -> Self {
        Self {
            start_ns,
            end_ns,
            look,
            style,
            id: None,
        }
    }

    fn named(span: (u64, u64), name: &str, style: Style) -> Self {
        Self::new(span, Look::Named(printable(name).into_owned()), style)
    }
}

/// The host's lanes, then the GPU's.
pub fn of(snapshot: &Snapshot, process: &Process, window: Window) -> Vec<Lane> {
    let (mut host, mut gpu) = (
        threads(snapshot, process, window),
        queues(snapshot, process, window),
    );
    gpu.extend(copies(process, window));
    let is_long = window.span_ns >= 2 * SECOND_NS;
    if is_long || host.is_empty() {
        let rates = process
            .history
            .iter()
            .filter_map(|moment| moment.rates.calls_per_second);
        let most = rates.fold(1.0, f64::max);
        let label = if process.rates.calls_estimated {
            "~calls/s"
        } else {
            "calls/s"
        };
        host.insert(
            0,
            levels(process, label, false, |moment| {
                Some(moment.rates.calls_per_second? / most)
            }),
        );
    }
    if is_long || gpu.is_empty() {
        let label = if process.rates.busy_estimated {
            "~GPU busy"
        } else {
            "GPU busy"
        };
        gpu.insert(0, levels(process, label, true, |moment| moment.rates.busy));
    }
    host.into_iter().chain(gpu).collect()
}

fn levels(
    process: &Process,
    label: &str,
    is_gpu: bool,
    share: impl Fn(&Moment) -> Option<f64>,
) -> Lane {
    let style = if is_gpu { theme::ACCENT } else { theme::HOST };
    let intervals = process.history.windows(2);
    let bar = |pair: &[Moment]| {
        Bar::new(
            (pair[0].time_ns, pair[1].time_ns),
            Look::Level(share(&pair[1])),
            style,
        )
    };
    Lane {
        label: label.to_owned(),
        is_gpu,
        known: 0..0,
        bars: intervals.map(bar).collect(),
    }
}

/// One lane for each key that has a bar in the window.
fn gather<K: Ord>(bars: impl Iterator<Item = (K, Bar)>, window: Window) -> BTreeMap<K, Vec<Bar>> {
    let mut lanes = BTreeMap::<K, Vec<Bar>>::new();
    for (key, bar) in bars.filter(|(_, bar)| window.overlaps(bar.start_ns, bar.end_ns)) {
        lanes.entry(key).or_default().push(bar);
    }
    lanes
}

fn threads(snapshot: &Snapshot, process: &Process, window: Window) -> Vec<Lane> {
    let recent = &process.recent;
    let call =
        |span, function: &str| Bar::named(span, function.trim_start_matches("hsa_"), theme::HOST);
    let calls = recent.calls.iter();
    let calls = calls.map(|c| {
        (
            c.tid,
            call((c.start_ns, c.end_ns.unwrap_or(c.start_ns)), &c.function),
        )
    });
    let waits = process
        .waits
        .iter()
        .map(|w| (w.tid, call((w.since_ns, snapshot.time_ns), &w.function)));
    let submit = |time_ns| Bar::new((time_ns, time_ns), Look::Mark('▼'), theme::HOST);
    let dispatches = recent.dispatches.iter();
    let dispatches = dispatches.map(|d| {
        (
            d.tid,
            Bar {
                id: Some(dispatch_id(d)),
                ..submit(d.submit_ns)
            },
        )
    });
    let submits = recent.submits.iter().map(|s| (s.tid, submit(s.submit_ns)));
    let copies = recent.copies.iter().map(|c| (c.tid, submit(c.submit_ns)));

    // Without a log of calls, nothing says what a thread did between its submits.
    let known_from_ns = recent.calls.front().map_or(u64::MAX, |call| call.start_ns);
    let lanes = gather(
        waits
            .chain(calls)
            .chain(submits)
            .chain(copies)
            .chain(dispatches),
        window,
    );
    let lane = |(tid, bars)| Lane {
        label: format!("tid {tid}"),
        is_gpu: false,
        known: known_from_ns..u64::MAX,
        bars,
    };
    lanes.into_iter().map(lane).collect()
}

fn queues(snapshot: &Snapshot, process: &Process, window: Window) -> Vec<Lane> {
    let recent = &process.recent;
    let untimed = |time_ns| {
        Bar::new(
            (time_ns, time_ns),
            Look::Mark('?'),
            theme::of(Tone::Warning),
        )
    };
    // Names can be long, so only those in view are copied.
    let dispatches = recent
        .dispatches
        .iter()
        .filter(|d| window.overlaps(d.submit_ns, d.end_ns.unwrap_or(d.submit_ns)));
    let dispatches = dispatches.map(|d| {
        let named = |span| Bar::named(span, &d.kernel.name, theme::varied(d.kernel.key()));
        let bar = d.span().map_or_else(|| untimed(d.submit_ns), named);
        (
            (d.gpu, d.queue),
            Bar {
                id: Some(dispatch_id(d)),
                ..bar
            },
        )
    });
    // Where only batches are timed, they are all there is to show.
    let submits = recent
        .submits
        .iter()
        .filter(|_| recent.dispatches.is_empty())
        .map(|s| {
            let named = |span| Bar::named(span, &format!("{} packets", s.packets), theme::ACCENT);
            (
                (s.gpu, s.queue),
                s.start_ns
                    .zip(s.end_ns)
                    .map_or_else(|| untimed(s.submit_ns), named),
            )
        });
    let oldest = recent
        .dispatches
        .front()
        .map(|d| d.start_ns.unwrap_or(d.submit_ns));
    let known_from_ns = oldest
        .or(recent.submits.front().map(|s| s.submit_ns))
        .unwrap_or(u64::MAX);
    // Work is reported when it ends, so what follows the last end is not known yet.
    let ends = recent
        .dispatches
        .iter()
        .map(|d| d.end_ns)
        .chain(recent.submits.iter().map(|s| s.end_ns));
    let known = known_from_ns..ends.max().flatten().unwrap_or(0);
    let running = process.queues.iter().filter_map(|queue| {
        let queue = &queue.state;
        let name = queue
            .head_kernel
            .as_ref()
            .filter(|_| queue.stalled_ns >= SECOND_NS)?;
        let span = (
            snapshot.time_ns.saturating_sub(queue.stalled_ns),
            snapshot.time_ns,
        );
        Some((
            (queue.gpu, queue.id),
            Bar::named(
                span,
                &format!("still running: {name}"),
                theme::of(Tone::Warning),
            ),
        ))
    });
    let lanes = gather(dispatches.chain(submits).chain(running), window).into_iter();
    lanes
        .flat_map(|((gpu, queue), bars)| {
            spread(&format!("GPU {} q{queue}", Cell::id(gpu)), &known, bars)
        })
        .collect()
}

fn copies(process: &Process, window: Window) -> Vec<Lane> {
    let copies = &process.recent.copies;
    let bars = copies.iter().filter_map(|copy| {
        let name = format!(
            "{} {}",
            Cell::bytes(copy.bytes),
            Cell::variant(copy.direction)
        );
        Some((
            (),
            Bar::named(
                copy.start_ns.zip(copy.end_ns)?,
                &name,
                theme::of(Tone::Warning),
            ),
        ))
    });
    let known_from_ns = copies.front().map_or(0, |copy| copy.submit_ns);
    let lanes = gather(bars, window).into_values();
    lanes
        .flat_map(|bars| spread("copies", &(known_from_ns..u64::MAX), bars))
        .collect()
}

/// Puts each bar on the first lane that is free, so that one inside another stays in view.
fn spread(label: &str, known: &Range<u64>, mut bars: Vec<Bar>) -> Vec<Lane> {
    bars.sort_by_key(|bar| bar.start_ns);
    let mut lanes: Vec<Lane> = Vec::new();
    for bar in bars {
        let is_free = |lane: &Lane| {
            lane.bars
                .last()
                .is_none_or(|last| last.end_ns <= bar.start_ns)
        };
        let index = lanes
            .iter()
            .position(is_free)
            .unwrap_or(lanes.len().min(MOST_OVERLAP - 1));
        if index == lanes.len() {
            let label = if index == 0 { label } else { " overlaps" }.to_owned();
            lanes.push(Lane {
                label,
                is_gpu: true,
                known: known.clone(),
                bars: Vec::new(),
            });
        }
        lanes[index].bars.push(bar);
    }
    lanes
}

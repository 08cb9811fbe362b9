//! Sorts what happened in a window into lanes.

use std::collections::BTreeMap;
use std::ops::Range;

use ratatui::style::Style;

use super::Viewport;
use crate::table::{Cell, Tone};
use crate::tables::work::dispatch_id;
use crate::tui::theme;
use hsatop_event::description::{Activity, Appearance, Occurrence, Track};
use hsatop_event::text::printable;
use hsatop_event::{Dispatch, Kind, Payload, RoctxRange, SECOND_NS};
use hsatop_model::snapshot::{HistoryPoint, Process, Snapshot};

/// Overlapping work on one queue spreads over at most this many lanes.
const MAX_OVERLAP: usize = 4;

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

/// A recent event that its description puts on timelines.
struct Drawable<'a> {
    activity: &'a dyn Activity,
    at: Occurrence,
    /// Dispatches can be selected, and each kernel has its colour.
    dispatch: Option<&'a Dispatch>,
}

impl<'a> Drawable<'a> {
    fn of(event: &'a Kind) -> Option<Self> {
        match event.appearance() {
            Appearance::Activity(activity) => Some(Self {
                activity,
                at: activity.occurrence(),
                dispatch: Dispatch::of(event),
            }),
            Appearance::Nowhere | Appearance::Incident(_) | Appearance::Gauges(_) => None,
        }
    }

    fn end_ns(&self) -> Option<u64> {
        self.at.span.map(|(_, end_ns)| end_ns)
    }

    /// `None` if it is out of view. Names can be long, so only those in view are copied.
    fn gpu_bar(&self, style: Style, window: Viewport) -> Option<Bar> {
        let begin_ns = self.at.begin_ns;
        if !window.overlaps(begin_ns, self.end_ns().unwrap_or(begin_ns)) {
            return None;
        }
        let style = (self.dispatch).map_or(style, |it| theme::varied(it.kernel.key()));
        Some(match self.at.span {
            Some(span) => Bar {
                id: self.dispatch.map(dispatch_id),
                ..Bar::named(span, &self.activity.label(), style)
            },
            None => self.mark('?', theme::of(Tone::Warning)),
        })
    }

    fn mark(&self, mark: char, style: Style) -> Bar {
        let begin_ns = self.at.begin_ns;
        Bar {
            id: self.dispatch.map(dispatch_id),
            ..Bar::new((begin_ns, begin_ns), Look::Mark(mark), style)
        }
    }
}

/// The host's lanes, then the GPU's.
pub fn of(snapshot: &Snapshot, process: &Process, window: Viewport) -> Vec<Lane> {
    let is_range = |it: &Drawable| it.activity.category() == RoctxRange::CATEGORY;
    let drawable = process.recent.all().filter_map(Drawable::of);
    let (ranges, activities): (Vec<_>, Vec<_>) = drawable.partition(is_range);
    let mut host = threads(snapshot, process, &activities, window);
    host.splice(0..0, range_lanes(&ranges, window));
    let mut gpu = queues(snapshot, process, &activities, window);
    gpu.extend(copies(&activities, window));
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
    share: impl Fn(&HistoryPoint) -> Option<f64>,
) -> Lane {
    let style = if is_gpu { theme::ACCENT } else { theme::HOST };
    let intervals = process.history.windows(2);
    let bar = |pair: &[HistoryPoint]| {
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
fn gather<K: Ord>(bars: impl Iterator<Item = (K, Bar)>, window: Viewport) -> BTreeMap<K, Vec<Bar>> {
    let mut lanes = BTreeMap::<K, Vec<Bar>>::new();
    for (key, bar) in bars.filter(|(_, bar)| window.overlaps(bar.start_ns, bar.end_ns)) {
        lanes.entry(key).or_default().push(bar);
    }
    lanes
}

fn threads(
    snapshot: &Snapshot,
    process: &Process,
    activities: &[Drawable],
    window: Viewport,
) -> Vec<Lane> {
    let waits = process.waits.iter().chain(&process.hip_waits).map(|wait| {
        let name = wait.function.trim_start_matches("hsa_");
        (
            wait.tid,
            Bar::named((wait.since_ns, snapshot.time_ns), name, theme::HOST),
        )
    });
    let on_threads = activities.iter().filter_map(|it| match it.at.track {
        Track::Thread(tid) => Some((tid, it)),
        Track::Queue(..)
        | Track::Submits(..)
        | Track::Copies(_)
        | Track::Collectives
        | Track::Waves(..)
        | Track::Events => None,
    });
    let calls = on_threads.clone().map(|(tid, it)| {
        let span = it.at.span.unwrap_or((it.at.begin_ns, it.at.begin_ns));
        (tid, Bar::named(span, &it.activity.label(), theme::HOST))
    });
    let submits = activities
        .iter()
        .filter_map(|it| Some((it.at.submitter?, it.mark('▼', theme::HOST))));

    // Without a log of calls, nothing says what a thread did between its submits.
    let known_from_ns = on_threads
        .clone()
        .next()
        .map_or(u64::MAX, |(_, it)| it.at.begin_ns);
    let lanes = gather(waits.chain(calls).chain(submits), window);
    let lane = |(tid, bars)| Lane {
        label: format!("tid {tid}"),
        is_gpu: false,
        known: known_from_ns..u64::MAX,
        bars,
    };
    lanes.into_iter().map(lane).collect()
}

fn range_lanes(ranges: &[Drawable], window: Viewport) -> Vec<Lane> {
    let in_view = ranges.iter().filter_map(|it| {
        let span = it.at.span.filter(|span| window.overlaps(span.0, span.1))?;
        Some(Bar::named(span, &it.activity.label(), theme::HOST))
    });
    // A range is reported when it ends, so what follows the last end is not known yet.
    let ends = ranges.iter().filter_map(Drawable::end_ns);
    let known = ranges.first().map_or(0, |it| it.at.begin_ns)..ends.max().unwrap_or(0);
    let lanes = spread("ranges", &known, in_view.collect()).into_iter();
    lanes
        .map(|lane| Lane {
            is_gpu: false,
            ..lane
        })
        .collect()
}

fn queues(
    snapshot: &Snapshot,
    process: &Process,
    activities: &[Drawable],
    window: Viewport,
) -> Vec<Lane> {
    let (mut kernels, mut batches) = (Vec::new(), Vec::new());
    for it in activities {
        match it.at.track {
            Track::Queue(gpu, queue) => kernels.push(((gpu, queue), it)),
            Track::Submits(gpu, queue) => batches.push(((gpu, queue), it)),
            Track::Thread(_)
            | Track::Copies(_)
            | Track::Collectives
            | Track::Waves(..)
            | Track::Events => {}
        }
    }
    let oldest_kernel = kernels
        .first()
        .map(|(_, it)| it.at.span.map_or(it.at.begin_ns, |span| span.0));
    let oldest_batch = batches.first().map(|(_, it)| it.at.begin_ns);
    // Work is reported when it ends, so what follows the last end is not known yet.
    let ends = kernels
        .iter()
        .chain(&batches)
        .filter_map(|(_, it)| it.end_ns());
    let known = oldest_kernel.or(oldest_batch).unwrap_or(u64::MAX)..ends.max().unwrap_or(0);
    // Where only batches are timed, they are all there is to show.
    let shown = if kernels.is_empty() { batches } else { kernels };
    let bars = shown
        .into_iter()
        .filter_map(|(queue, it)| Some((queue, it.gpu_bar(theme::ACCENT, window)?)));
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
    let lanes = gather(bars.chain(running), window).into_iter();
    lanes
        .flat_map(|((gpu, queue), bars)| {
            spread(&format!("GPU {} q{queue}", Cell::id(gpu)), &known, bars)
        })
        .collect()
}

fn copies(activities: &[Drawable], window: Viewport) -> Vec<Lane> {
    let copies = activities
        .iter()
        .filter(|it| matches!(it.at.track, Track::Copies(_)));
    let known_from_ns = copies.clone().next().map_or(0, |it| it.at.begin_ns);
    let bars = copies.filter_map(|it| Some(((), it.gpu_bar(theme::of(Tone::Warning), window)?)));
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
            .unwrap_or(lanes.len().min(MAX_OVERLAP - 1));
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

//! Host calls and GPU work on one axis.

mod draw;
mod lanes;

use self::lanes::Lane;
use crate::tables;
use hsatop_event::text;
use hsatop_event::{Dispatch, SECOND_NS};
use hsatop_model::snapshot::{Process, Snapshot};

/// The columns that lane names take.
const LABEL_WIDTH: u16 = 12;
/// At least.
const STEPS_SHOWN: u64 = 2;

/// The stretch of time in view.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Viewport {
    /// Its end.
    pub edge_ns: u64,
    pub span_ns: u64,
}

impl Viewport {
    /// Fills in what the user has not set. If the latest dispatches are fresh, it shows a few
    /// steps, or without steps about one dispatch for each eight columns. Else it shows the last
    /// minute.
    pub fn choose(
        snapshot: &Snapshot,
        process: &Process,
        span_ns: Option<u64>,
        edge_ns: Option<u64>,
        columns: u16,
    ) -> Self {
        let now_ns = process.ended_ns.unwrap_or(snapshot.time_ns);
        let latest = process
            .recent
            .of::<Dispatch>()
            .rev()
            .filter_map(|dispatch| dispatch.span());
        let latest = latest
            .take((columns / 8).into())
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let fresh = latest.filter(|&(_, end_ns)| now_ns.saturating_sub(end_ns) < 2 * SECOND_NS);
        let watched_ns = now_ns
            .saturating_sub(process.first_seen_ns)
            .clamp(10 * SECOND_NS, 60 * SECOND_NS);
        let span_ns = span_ns.unwrap_or(fresh.map_or(watched_ns, |(start, end)| {
            let step_ns = process.steps.as_ref().map_or(0, |it| it.duration.p50_ns);
            rounded_up((end.saturating_sub(start)).max(step_ns.saturating_mul(STEPS_SHOWN)))
        }));
        // Records arrive late, so a short window that ended now would be empty.
        let natural_edge_ns = latest
            .filter(|_| span_ns < 2 * SECOND_NS)
            .map_or(now_ns, |span| span.1);
        let edge_ns = edge_ns.map_or(natural_edge_ns, |edge_ns| edge_ns.min(snapshot.time_ns));
        Self { edge_ns, span_ns }
    }

    pub fn scaled(self, factor: f64) -> Self {
        let span_ns = ((self.span_ns as f64 * factor) as u64).clamp(250, 86_400 * SECOND_NS);
        Self { span_ns, ..self }
    }

    pub fn overlaps(&self, start_ns: u64, end_ns: u64) -> bool {
        start_ns <= self.edge_ns && end_ns >= self.edge_ns.saturating_sub(self.span_ns)
    }

    /// From 0 at the left to 1 at the right.
    fn place(&self, time_ns: u64) -> f64 {
        1.0 + (i128::from(time_ns) - i128::from(self.edge_ns)) as f64 / self.span_ns as f64
    }
}

/// To 1, 2 or 5 times a power of ten, so that the scale holds still from frame to frame.
fn rounded_up(ns: u64) -> u64 {
    let mut steps = (3..15).flat_map(|power| [1, 2, 5].map(|step| step * 10u64.pow(power)));
    steps.find(|&step| step >= ns).unwrap_or(ns)
}

pub struct Timeline {
    window: Viewport,
    lanes: Vec<Lane>,
    is_summary: bool,
}

impl Timeline {
    pub fn new(snapshot: &Snapshot, process: &Process, window: Viewport, is_summary: bool) -> Self {
        let lanes = lanes::of(snapshot, process, window);
        Self {
            window,
            lanes,
            is_summary,
        }
    }

    pub fn title(&self, snapshot: &Snapshot) -> String {
        let edge = tables::instant(snapshot, self.window.edge_ns);
        format!(
            "Timeline: {} up to {edge}",
            text::duration(self.window.span_ns)
        )
    }

    /// The lanes, the axis and, on its own screen, the legend.
    pub fn height(&self) -> usize {
        self.lanes.len() + 1 + usize::from(!self.is_summary)
    }
}

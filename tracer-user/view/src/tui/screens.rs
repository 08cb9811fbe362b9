//! Which panes each screen has.

use super::app::App;
use super::flame::FlameGraph;
use super::hosts::{HOSTS, HostsView};
use super::layout::is_roomy;
use super::pane::{Band, Content, Graph, Pane, numbered};
use super::timeline::Timeline;
use super::tree;
use crate::table::{ProcessKey, Table};
use crate::tables::{calls, collectives, counters, findings, gpus, identity, kernels};
use crate::tables::{memory, origins, processes, queues, ratio, time, work};
use hsatop_event::text;
use hsatop_model::snapshot::{FindingKind, GpuHistoryPoint, HistoryPoint, Process};

/// Panes that keys treat specially.
pub const PROCESSES: &str = "processes";
pub const FINDINGS: &str = "findings";
pub const LINES: &str = "lines";
pub const DISPATCHES: &str = "dispatches";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Screen {
    Hosts,
    Top,
    Queues,
    Kernels,
    Timeline,
    Memory,
    Calls,
    Work,
    Counters,
    Info,
    Gpus,
    Findings,
    Flame,
    Inside,
}

impl Screen {
    /// Those of one host, each with its key and its name.
    pub const ALL: [(Self, char, &str); 13] = [
        (Self::Top, '1', "Top"),
        (Self::Queues, '2', "Queues"),
        (Self::Kernels, '3', "Kernels"),
        (Self::Timeline, '4', "Timeline"),
        (Self::Memory, '5', "Memory"),
        (Self::Calls, '6', "Calls"),
        (Self::Work, '7', "Work"),
        (Self::Counters, '8', "Counters"),
        (Self::Info, '9', "Info"),
        (Self::Gpus, '0', "GPUs"),
        (Self::Findings, 'f', "Findings"),
        (Self::Flame, 'F', "Flame"),
        (Self::Inside, 'I', "Inside"),
    ];

    /// Where the evidence for a finding is.
    pub fn explaining(kind: FindingKind) -> Self {
        use FindingKind::*;
        match kind {
            CollectiveMismatch | Straggler | Stalled | Spinning => Self::Queues,
            LateRank | CommunicationBound | CopyBound | HostBound | LaunchBound | TakingTurns
            | GpuBound | Queued | Evicted => Self::Kernels,
            Leak | Growing | OutOfMemory | UnownedMemory => Self::Memory,
            FailingCalls | SyncBound => Self::Calls,
            TwoRuntimes => Self::Info,
            Reset | SharedGpu | Oversubscribed | Throttled | PowerLimited | BusyElsewhere => {
                Self::Gpus
            }
            Fault => Self::Findings,
        }
    }

    /// The pane that has the focus until the user moves it.
    pub fn main_pane(self) -> &'static str {
        match self {
            Self::Top | Self::Queues | Self::Memory => PROCESSES,
            Self::Timeline | Self::Work => DISPATCHES,
            Self::Hosts => HOSTS,
            Self::Kernels | Self::Inside => "kernels",
            Self::Calls => "calls",
            Self::Counters => numbered(0),
            Self::Info => "identity",
            Self::Gpus => "gpus",
            Self::Findings => FINDINGS,
            Self::Flame => LINES,
        }
    }
}

pub fn bands(app: &App) -> Vec<Band> {
    let mut bands = match (app.screen, app.process()) {
        (Screen::Hosts, _) => app.hosts().map(HostsView::bands).unwrap_or_default(),
        (Screen::Gpus, _) => machine(app),
        (Screen::Findings, _) => conclusions(app),
        (Screen::Top, process) | (_, process @ None) => top(app, process),
        (Screen::Queues, Some(process)) => hang(app, process),
        (Screen::Kernels, Some(process)) => gpu_work(app, process),
        (Screen::Timeline, Some(process)) => timeline(app, process),
        (Screen::Memory, Some(process)) => allocations(app, process),
        (Screen::Calls, Some(process)) => host_calls(app, process),
        (Screen::Work, Some(process)) => single_events(app, process),
        (Screen::Counters, Some(process)) => hardware_counters(app, process),
        (Screen::Flame, Some(process)) => flame(app, process),
        (Screen::Inside, Some(process)) => super::inside::bands(app, process),
        (Screen::Info, Some(process)) => info(app, process),
    };
    bands.retain(|band| !band.panes.is_empty());
    bands
}

pub fn table(rank: u8, least: u16, name: &'static str, table: Table) -> Band {
    Band::new(rank, least, [Pane::table(name, table)])
}

/// A pane that is left out rather than shown empty.
pub fn if_any(name: &'static str, table: Table) -> Option<Pane> {
    (!table.rows.is_empty()).then(|| Pane::table(name, table))
}

/// The findings whose evidence is on this screen: of one process, or of all.
fn relevant_findings(app: &App, process: Option<&Process>) -> Band {
    let key = process.map(ProcessKey::from);
    let table = findings::findings(&app.snapshot, |owner, finding| {
        let is_ours = key.is_none() || owner.map(ProcessKey::from) == key;
        is_ours && Screen::explaining(finding.kind) == app.screen
    });
    Band::new(1, 5, if_any(FINDINGS, table).map(Pane::obvious))
}

pub fn graph(
    title: &str,
    least_top: f64,
    show: fn(f64) -> String,
    values: impl Iterator<Item = Option<f64>>,
) -> Pane {
    let values = values.collect();
    Pane::new(
        "graph",
        title.to_owned(),
        Content::Graph(Graph {
            values,
            least_top,
            show,
        }),
    )
}

fn show_bytes(bytes: f64) -> String {
    text::bytes(bytes as u64)
}

fn activity_graphs(process: &Process) -> [Pane; 3] {
    let of = |pick: fn(&HistoryPoint) -> Option<f64>| process.history.iter().map(pick);
    let busy = if process.rates.busy_is_upper_bound {
        "~Work queued"
    } else if process.rates.busy_estimated {
        "~GPU busy"
    } else {
        "GPU busy"
    };
    [
        graph(busy, 1.0, text::percent, of(|moment| moment.rates.busy)),
        graph(
            "Packets/s",
            1.0,
            text::count,
            of(|moment| moment.rates.packets_per_second),
        ),
        graph(
            "Evicted",
            1.0,
            text::percent,
            of(|moment| moment.rates.evicted),
        ),
    ]
}

fn top(app: &App, process: Option<&Process>) -> Vec<Band> {
    let snapshot = &*app.snapshot;
    let listed = app.listed();
    let mut all = processes::processes(&listed, app.whole_commands);
    if snapshot.time_ns == 0 {
        all.when_empty = "Looking for processes.".to_owned();
    }
    if app.tree {
        tree::arrange(&mut all, &listed);
    }
    // Eight GPUs take four lines of a small screen.
    let count = snapshot.gpus.len();
    let each = if count > 4 && !is_roomy(app.body) {
        count.div_ceil(2)
    } else {
        count
    };
    let halves = snapshot.gpus.chunks(each.max(1)).enumerate();
    let halves = halves
        .map(|(half, some)| Pane::table(numbered(half), gpus::gpus(snapshot, some)).obvious());

    let (mut found, mut notices) = (
        findings::findings(snapshot, |_, _| true),
        findings::notices(snapshot),
    );
    // On a small screen, the start of each is worth more than the whole of the first.
    if !is_roomy(app.body) && found.rows.len() + notices.rows.len() > 2 {
        found.cut_at_end();
        notices.cut_at_end();
    }
    let mut bands = vec![
        Band::new(2, 9, halves),
        Band::new(1, 4, if_any(FINDINGS, found)),
        Band::new(3, 1, if_any("notices", notices).map(Pane::obvious)),
        Band::new(0, 5, [Pane::table(PROCESSES, all).obvious()]),
    ];
    if let Some(process) = process {
        // After a detach the measured figures stand still, and the estimates go on.
        let is_watched =
            !process.attached && process.ended_ns.is_none() && !process.sampled_kernels.is_empty();
        let running = if is_watched {
            kernels::sampled(process)
        } else {
            kernels::kernels(process)
        };
        let beside = [
            Pane::table("calls", calls::nearest_the_program(process)),
            Pane::table("kernels", running),
        ];
        bands.push(Band::new(4, 3, beside.map(Pane::obvious)).filling());
        let graphs = is_roomy(app.body).then(|| activity_graphs(process));
        bands.push(Band::new(6, 3, graphs.into_iter().flatten()).filling());
        bands.push(Band::new(5, 3, [timeline_pane(app, process).obvious()]));
    }
    bands
}

fn hang(app: &App, process: &Process) -> Vec<Band> {
    let snapshot = &*app.snapshot;
    vec![
        relevant_findings(app, None),
        Band::new(
            0,
            9,
            [Pane::table(PROCESSES, queues::by_process(snapshot, &app.listed())).obvious()],
        ),
        table(2, 2, "queues", queues::queues(snapshot, process)),
        Band::new(
            2,
            2,
            if_any("communicators", collectives::communicators(process)),
        ),
        table(3, 2, "threads", queues::threads(snapshot, process)).filling(),
        Band::new(4, 3, if_any("pending", queues::pending(process))),
        Band::new(
            2,
            2,
            if_any("copies", work::unfinished_copies(snapshot, process)),
        ),
    ]
}

fn histogram(of: &'static str) -> Pane {
    Pane::new(
        "histogram",
        "Times of the selected row".to_owned(),
        Content::Histogram(of),
    )
}

fn gpu_work(app: &App, process: &Process) -> Vec<Band> {
    let times = (!process.kernels.is_empty()).then(|| histogram("kernels"));
    let name_width = usize::from(app.body.width.saturating_sub(46) / 2);
    vec![
        relevant_findings(app, Some(process)),
        table(2, 8, "time", kernels::gpu_time(&app.snapshot, process)),
        Band::new(5, 2, activity_graphs(process)),
        Band::new(4, 3, if_any("each gpu", time::per_gpu(process))),
        table(0, 4, "kernels", kernels::kernels(process)).filling(),
        Band::new(2, 3, if_any("collectives", collectives::totals(process))),
        Band::new(3, 3, if_any("gaps", time::gaps(process, name_width))),
        Band::new(6, 3, times),
        Band::new(
            5,
            3,
            [
                if_any("ranges", origins::ranges(process)),
                if_any("streams", origins::streams(process)),
            ]
            .into_iter()
            .flatten(),
        ),
    ]
}

fn timeline_pane(app: &App, process: &Process) -> Pane {
    let timeline = Timeline::new(
        &app.snapshot,
        process,
        app.window(process),
        app.screen == Screen::Top,
    );
    Pane::new(
        "timeline",
        timeline.title(&app.snapshot),
        Content::Timeline(timeline),
    )
}

fn timeline(app: &App, process: &Process) -> Vec<Band> {
    let window = app.window(process);
    let mut within = work::dispatches(&app.snapshot, process, |dispatch| {
        let (start_ns, end_ns) = dispatch
            .span()
            .unwrap_or((dispatch.submit_ns, dispatch.submit_ns));
        window.overlaps(start_ns, end_ns)
    });
    within.title = "Dispatches in view".to_owned();
    vec![
        Band::new(0, 14, [timeline_pane(app, process)]),
        Band::new(2, 3, if_any("phases", time::phases(&app.snapshot, process))),
        table(1, 4, DISPATCHES, within).filling(),
    ]
}

fn flame(app: &App, process: &Process) -> Vec<Band> {
    let graph = FlameGraph::of(process);
    let title = match app.chosen_row(LINES) {
        None => "GPU time by stack; ↓ zooms in on a line",
        Some(_) => "GPU time of the stacks through the chosen line; Home shows all",
    };
    let pane =
        (graph.height() > 0).then(|| Pane::new("flame", title.to_owned(), Content::Flame(graph)));
    vec![
        Band::new(1, 10, pane),
        table(0, 4, LINES, origins::lines(process)).filling(),
    ]
}

fn allocations(app: &App, process: &Process) -> Vec<Band> {
    let snapshot = &*app.snapshot;
    let of = |pick: fn(&HistoryPoint) -> Option<u64>| {
        process.history.iter().map(move |m| Some(pick(m)? as f64))
    };
    let graphs = [
        graph(
            "By the driver",
            1.0,
            show_bytes,
            of(|moment| moment.driver_bytes),
        ),
        graph("Traced", 1.0, show_bytes, of(|moment| moment.live_bytes)),
    ];
    vec![
        relevant_findings(app, None),
        Band::new(
            3,
            3,
            if_any("gpus", gpus::memory(snapshot)).map(Pane::obvious),
        ),
        Band::new(
            0,
            4,
            [Pane::table(PROCESSES, memory::by_process(&app.listed())).obvious()],
        ),
        table(2, 3, "allocations", memory::allocations(snapshot, process)).filling(),
        table(4, 3, "totals", memory::totals(process)),
        Band::new(5, 2, graphs),
    ]
}

fn host_calls(app: &App, process: &Process) -> Vec<Band> {
    let has_hip = !process.hip_calls.is_empty();
    vec![
        relevant_findings(app, Some(process)),
        table(0, 4, "calls", calls::nearest_the_program(process)),
        Band::new(
            3,
            3,
            (has_hip || !process.calls.is_empty()).then(|| histogram("calls")),
        ),
        Band::new(
            1,
            3,
            if_any("hsa calls", calls::calls(process)).filter(|_| has_hip),
        ),
        Band::new(1, 3, if_any("rccl calls", calls::rccl_calls(process))),
        table(2, 4, "log", calls::log(&app.snapshot, process)).filling(),
    ]
}

fn single_events(app: &App, process: &Process) -> Vec<Band> {
    let snapshot = &*app.snapshot;
    let mut bands = vec![
        table(
            0,
            3,
            DISPATCHES,
            work::dispatches(snapshot, process, |_| true),
        )
        .filling(),
    ];
    if process.attached || process.gpu_time.is_some() {
        bands.extend([
            Band::new(
                1,
                3,
                if_any("collectives", collectives::log(snapshot, process)),
            ),
            table(1, 3, "submits", work::submits(snapshot, process)),
            table(2, 3, "barriers", work::barriers(snapshot, process)),
            table(3, 3, "copy totals", work::copy_totals(process)),
            Band::new(5, 3, if_any("copies", work::copies(snapshot, process))),
            table(4, 2, "scratch", work::scratch(snapshot, process)),
        ]);
    }
    bands
}

fn hardware_counters(app: &App, process: &Process) -> Vec<Band> {
    let tables = counters::of_process(process)
        .into_iter()
        .chain(counters::of_gpus(&app.snapshot));
    let band = |(index, one)| {
        table(
            u8::try_from(index).unwrap_or(u8::MAX),
            4,
            numbered(index),
            one,
        )
    };
    tables.enumerate().map(band).collect()
}

fn info(app: &App, process: &Process) -> Vec<Band> {
    vec![
        table(0, 8, "identity", identity::identity(&app.snapshot, process)),
        table(1, 2, "driver", gpus::uses(process)),
        table(2, 3, "agents", identity::agents(process)),
        table(3, 3, "code", identity::code_objects(process)).filling(),
    ]
}

fn machine(app: &App) -> Vec<Band> {
    let snapshot = &*app.snapshot;
    let chosen = app.chosen_row("gpus").unwrap_or(0) as usize;
    let graphs = snapshot.gpus.get(chosen).into_iter().flat_map(|gpu| {
        let of = |pick: fn(&GpuHistoryPoint) -> Option<f64>| gpu.history.iter().map(pick);
        let vram = gpu
            .history
            .iter()
            .map(|m| ratio(m.vram_used_bytes, gpu.sample.vram_total_bytes));
        let title = |what| format!("GPU {} {what}", gpu.info.index);
        let cap = gpu.sample.power_cap_watts.unwrap_or(1.0);
        [
            graph(
                &title("busy"),
                1.0,
                text::percent,
                of(|moment| gpus::busy(moment.busy_percent)),
            ),
            graph(&title("VRAM"), 1.0, text::percent, vram),
            graph(
                &title("power"),
                cap,
                |watts| format!("{watts:.0}W"),
                of(|moment| moment.power_watts),
            ),
        ]
    });
    vec![
        relevant_findings(app, None),
        table(0, 9, "gpus", gpus::gpus(snapshot, &snapshot.gpus)),
        Band::new(2, 3, graphs).filling(),
        table(3, 3, "events", gpus::events(snapshot)),
        Band::new(4, 3, if_any("memory", gpus::memory(snapshot))),
    ]
}

fn conclusions(app: &App) -> Vec<Band> {
    let snapshot = &*app.snapshot;
    vec![
        table(0, 4, FINDINGS, findings::findings(snapshot, |_, _| true)).filling(),
        Band::new(1, 3, if_any("faults", findings::faults(snapshot))),
        table(2, 3, "notices", findings::notices(snapshot)),
        table(3, 3, "losses", findings::losses(snapshot)),
        table(4, 3, "cost", findings::cost(snapshot)),
    ]
}

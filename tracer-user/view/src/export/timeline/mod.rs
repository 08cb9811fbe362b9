//! Lays events out on tracks, once, for both trace viewers' formats.

mod chrome;
mod perfetto;
mod tracks;

use std::io;

use anyhow::Result;
use rustc_hash::FxHashSet;
use serde::Serialize;

use self::tracks::{Owner, Place, Track, Tracks};
pub use self::{chrome::Chrome, perfetto::Perfetto};
use super::{Exporter, Scene};
use crate::table::Cell;
use crate::tables::calls;
use hsatop_event::{Call, CounterReading, Dispatch, Event, Kind, MemoryCopy, Pid, Submit};

#[derive(Clone, Copy, Serialize)]
#[serde(untagged)]
pub enum Argument<'a> {
    Number(u64),
    Text(&'a str),
}

use Argument::{Number, Text};

/// One end of the arrow with this id.
#[derive(Clone, Copy)]
pub enum Arrow {
    From(u64),
    To(u64),
}

/// A slice or, without an end, an instant.
#[derive(Clone, Copy, Default)]
pub struct Mark<'a> {
    category: &'static str,
    name: &'a str,
    start_ns: u64,
    end_ns: Option<u64>,
    arguments: &'a [(&'static str, Argument<'a>)],
    arrow: Option<Arrow>,
}

pub trait Canvas {
    /// Called before anything is drawn on the track.
    fn declare(&mut self, track: &Track) -> io::Result<()>;
    fn mark(&mut self, track: &Track, mark: Mark) -> io::Result<()>;
    fn value(&mut self, track: &Track, time_ns: u64, value: f64) -> io::Result<()>;
    fn finish(self) -> io::Result<()>;
}

pub struct Timeline<C> {
    tracks: Tracks<C>,
    arrows: u64,
    /// Processes of which only whole batches are timed.
    submits_only: FxHashSet<Pid>,
}

impl<C: Canvas> Timeline<C> {
    pub fn new(canvas: C) -> Self {
        Self {
            tracks: Tracks::new(canvas),
            arrows: 0,
            submits_only: FxHashSet::default(),
        }
    }

    /// Marks where a thread submitted something. If its call was recorded, the mark lies within it.
    fn launch(
        &mut self,
        owner: Owner,
        tid: Pid,
        submit_ns: u64,
        scene: &Scene,
    ) -> io::Result<Option<Arrow>> {
        self.arrows += 1;
        let mark = Mark {
            category: "launch",
            name: "launch",
            start_ns: submit_ns,
            arrow: Some(Arrow::From(self.arrows)),
            ..Mark::default()
        };
        self.tracks.mark(owner, Place::Thread(tid), mark, scene)?;
        Ok(Some(Arrow::To(self.arrows)))
    }

    fn dispatch(&mut self, owner: Owner, it: &Dispatch, scene: &Scene) -> io::Result<()> {
        let shape = it.shape;
        let [grid, workgroup] =
            [shape.grid, shape.workgroup.map(u32::from)].map(|[x, y, z]| format!("{x}x{y}x{z}"));
        let arguments = [
            ("index", Number(it.index)),
            ("grid", Text(&grid)),
            ("workgroup", Text(&workgroup)),
            ("lds_bytes", Number(shape.lds_bytes.into())),
            ("scratch_bytes", Number(shape.scratch_bytes.into())),
        ];
        let mark = Mark {
            category: if it.span().is_some() {
                "kernel"
            } else {
                "untimed_kernel"
            },
            name: &it.kernel.name,
            start_ns: it.start_ns.unwrap_or(it.submit_ns),
            end_ns: it.start_ns.and(it.end_ns),
            arguments: &arguments,
            arrow: self.launch(owner, it.tid, it.submit_ns, scene)?,
        };
        self.tracks
            .mark(owner, Place::Queue(it.gpu, it.queue), mark, scene)
    }

    fn submit(&mut self, owner: Owner, it: &Submit, scene: &Scene) -> io::Result<()> {
        let mark = Mark {
            category: "submit",
            name: "submit",
            start_ns: it.start_ns.unwrap_or(it.submit_ns),
            end_ns: it.start_ns.and(it.end_ns),
            arguments: &[
                ("packets", Number(it.packets.into())),
                ("first_index", Number(it.first_index)),
            ],
            arrow: None,
        };
        self.tracks
            .mark(owner, Place::Submits(it.gpu, it.queue), mark, scene)
    }

    fn copy(&mut self, owner: Owner, it: &MemoryCopy, scene: &Scene) -> io::Result<()> {
        let mark = Mark {
            category: "copy",
            name: &format!("copy {}", Cell::variant(it.direction)),
            start_ns: it.start_ns.unwrap_or(it.submit_ns),
            end_ns: it.start_ns.and(it.end_ns),
            arguments: &[("bytes", Number(it.bytes))],
            arrow: self.launch(owner, it.tid, it.submit_ns, scene)?,
        };
        self.tracks.mark(
            owner,
            Place::Copies(it.destination_gpu.or(it.source_gpu)),
            mark,
            scene,
        )
    }

    fn call(&mut self, owner: Owner, it: &Call, scene: &Scene) -> io::Result<()> {
        let (invocation, outcome) = (calls::invocation(it), calls::outcome(it).to_string());
        let mark = Mark {
            category: "hsa",
            name: &it.function,
            start_ns: it.start_ns,
            end_ns: it.end_ns,
            arguments: &[("call", Text(&invocation)), ("result", Text(&outcome))],
            arrow: None,
        };
        self.tracks.mark(owner, Place::Thread(it.tid), mark, scene)
    }

    /// An instant with all the event's fields.
    fn incident(
        &mut self,
        owner: Owner,
        event: &Event,
        name: &str,
        scene: &Scene,
    ) -> io::Result<()> {
        let details = serde_json::to_string(&event.kind)?;
        let mark = Mark {
            category: "event",
            name,
            start_ns: event.time_ns,
            arguments: &[("details", Text(&details))],
            ..Mark::default()
        };
        self.tracks.mark(owner, Place::Events, mark, scene)
    }

    fn values(
        &mut self,
        owner: Owner,
        time_ns: u64,
        values: Vec<(String, Option<f64>)>,
        scene: &Scene,
    ) -> io::Result<()> {
        let mut known = values
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)));
        // State from before the window still holds at its start.
        known.try_for_each(|(name, value)| {
            self.tracks
                .value(owner, name, time_ns.max(scene.start_ns), value, scene)
        })
    }
}

impl<C: Canvas> Exporter for Timeline<C> {
    fn event(&mut self, event: &Event, scene: &Scene) -> Result<()> {
        let owner = event.pid.map_or(Owner::Machine, Owner::Process);
        match (&event.kind, event.pid) {
            (Kind::Dispatch(it), _) => self.dispatch(owner, it, scene)?,
            // A submit of one dispatch would only repeat it.
            (Kind::Submit(it), Some(pid)) if it.packets > 1 || self.submits_only.contains(&pid) => {
                self.submit(owner, it, scene)?;
            }
            (Kind::Copy(it), _) => self.copy(owner, it, scene)?,
            (Kind::Call(it), _) => self.call(owner, it, scene)?,
            (Kind::Attach(it), Some(pid)) if it.submits_only => drop(self.submits_only.insert(pid)),
            (Kind::Scratch(it), _) => {
                let name = &format!("scratch {}", it.operation);
                let mark = Mark {
                    category: "scratch",
                    name,
                    start_ns: it.start_ns,
                    end_ns: Some(it.end_ns),
                    ..Mark::default()
                };
                self.tracks.mark(owner, Place::Events, mark, scene)?;
            }
            (Kind::Fault(_), _) => self.incident(owner, event, "fault", scene)?,
            (Kind::Loss(_), _) => self.incident(owner, event, "loss", scene)?,
            (Kind::ProcessExit(_), _) => self.incident(owner, event, "exit", scene)?,
            (Kind::Driver(it), _) => {
                self.incident(owner, event, &Cell::variant(it.event).to_string(), scene)?
            }
            // A viewer holds a value until the next, so it is put where its interval begins.
            (Kind::DeviceCounters(it), _) => {
                let values = readings(&format!("GPU {}", it.gpu), &it.reading);
                self.values(
                    Owner::Machine,
                    event.time_ns.saturating_sub(it.duration_ns),
                    values,
                    scene,
                )?;
            }
            (kind, _) => self.values(owner, event.time_ns, gauges(kind), scene)?,
        }
        Ok(())
    }

    fn finish(self: Box<Self>, _: &Scene) -> Result<Vec<String>> {
        self.tracks.finish()?;
        Ok(Vec::new())
    }
}

fn readings(prefix: &str, reading: &CounterReading) -> Vec<(String, Option<f64>)> {
    reading
        .counters
        .iter()
        .map(|(name, &value)| (format!("{prefix} {name}"), Some(value)))
        .collect()
}

/// The figures in an event that are worth a counter track.
fn gauges(kind: &Kind) -> Vec<(String, Option<f64>)> {
    let real = |bytes: Option<u64>| bytes.map(|bytes| bytes as f64);
    match kind {
        Kind::KernelCounters(it) => readings(&format!("queue {}", it.queue), &it.reading),
        Kind::GpuSample(it) => [
            ("busy (%)", it.busy_percent.map(f64::from)),
            ("VRAM (bytes)", real(it.vram_used_bytes)),
            ("clock (MHz)", it.shader_clock_mhz.map(f64::from)),
            ("power (W)", it.power_watts),
            ("temperature (°C)", it.temperature_celsius),
        ]
        .map(|(name, value)| (format!("GPU {} {name}", it.gpu), value))
        .into(),
        Kind::GpuUse(it) => (it.uses.iter())
            .flat_map(|it| {
                [("VRAM", it.vram_bytes), ("GTT", it.gtt_bytes)]
                    .map(|(name, bytes)| (format!("GPU {} {name} (bytes)", it.gpu), real(bytes)))
            })
            .collect(),
        Kind::Queues(it) => (it.queues.iter())
            .map(|it| {
                (
                    format!("queue {} depth", it.id),
                    Some(it.write_index.saturating_sub(it.read_index) as f64),
                )
            })
            .collect(),
        Kind::Threads(it) => vec![
            ("CPU (cores)".to_owned(), it.cpu),
            ("RSS (bytes)".to_owned(), real(it.rss_bytes)),
        ],
        _ => Vec::new(),
    }
}

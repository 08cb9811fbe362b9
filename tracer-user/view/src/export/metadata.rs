//! The names that events refer to by number.

use std::collections::BTreeMap;

use hsatop_event::text::printable;
use hsatop_event::{
    Attach, ClockOffset, Event, GpuIndex, GpuInfo, Host, Identity, Kind, Loss, Notice, Payload,
    Pid, ProcessStart, WallClock,
};
use hsatop_store::{Recording, Window};

pub struct Metadata {
    pub host: Host,
    pub clock: WallClock,
    pub clock_offset: Option<ClockOffset>,
    /// Where several recordings are joined: what to add to its times for the clock that they share.
    pub shift_ns: Option<u64>,
    /// The part of the recording that is exported.
    pub start_ns: u64,
    pub end_ns: u64,
    pub gpus: BTreeMap<GpuIndex, GpuInfo>,
    pub processes: BTreeMap<Pid, Identity>,
    lives: BTreeMap<Pid, Life>,
    losses: BTreeMap<String, u64>,
    is_sampled: bool,
}

/// When a process was seen, and how much of its work.
#[derive(Default)]
struct Life {
    first_seen_ns: Option<u64>,
    ended_ns: Option<u64>,
    has_launched: bool,
    was_attached: bool,
    has_uncaptured_work: bool,
}

impl Life {
    fn observe(&mut self, event: &Event) {
        match &event.kind {
            Kind::ProcessStart(_) => {
                self.first_seen_ns.get_or_insert(event.time_ns);
                self.ended_ns.take_if(|ended_ns| *ended_ns < event.time_ns);
            }
            Kind::ProcessExit(_) => self.ended_ns = Some(event.time_ns),
            Kind::Queues(it) => {
                self.has_launched |= it
                    .queues
                    .iter()
                    .any(|it| !it.internal && it.new_packets > 0);
            }
            Kind::Attach(it) if it.attached => {
                self.was_attached = true;
                self.has_uncaptured_work |= it.paused || it.submits_only || it.filtered;
            }
            Kind::Notice(it) if !it.text.is_empty() => {
                self.has_uncaptured_work |= Notice::OF_UNSEEN_WORK.contains(&&*it.topic);
            }
            _ => {}
        }
    }
}

impl Metadata {
    /// The shared clock is that of the host which started first, so that no time is negative.
    pub fn of_each(recordings: &[Recording], windows: &[Window]) -> Vec<Self> {
        let each = recordings.iter().zip(windows);
        let mut all: Vec<_> = each
            .map(|(recording, &window)| Self::new(recording, window))
            .collect();
        let earliest_ns = all.iter().filter_map(|it| it.clock.0).min().unwrap_or(0);
        for metadata in all.iter_mut().filter(|_| recordings.len() > 1) {
            metadata.shift_ns = Some(metadata.clock.0.map_or(0, |ns| ns.abs_diff(earliest_ns)));
        }
        all
    }

    fn new(recording: &Recording, window: Window) -> Self {
        let (start_ns, end_ns) = recording.span();
        Self {
            host: Host::default(),
            clock: recording.wall_clock(),
            clock_offset: recording.latest(),
            shift_ns: None,
            start_ns: start_ns.max(window.from_ns),
            end_ns: end_ns.min(window.to_ns),
            gpus: BTreeMap::new(),
            processes: BTreeMap::new(),
            lives: BTreeMap::new(),
            losses: BTreeMap::new(),
            is_sampled: false,
        }
    }

    pub fn observe(&mut self, event: &Event) {
        let identity = event.pid.map(|pid| self.processes.entry(pid).or_default());
        let kind = &event.kind;
        if matches!(kind, Kind::Dispatch(_) | Kind::Submit(_)) {
            return;
        }
        if let Some(pid) = event.pid {
            self.lives.entry(pid).or_default().observe(event);
        }
        if let Some(host) = Host::of(kind) {
            self.host.clone_from(host);
        } else if let Some(gpu) = GpuInfo::of(kind) {
            self.gpus.insert(gpu.index, gpu.clone());
        } else if let Some((start, identity)) = ProcessStart::of(kind).zip(identity) {
            identity.clone_from(&start.identity);
        } else if let Some(attach) = Attach::of(kind) {
            self.is_sampled |= attach.sampled;
        } else if let Some(loss) = Loss::of(kind) {
            let count = self.losses.entry(loss.what.clone()).or_default();
            *count = count.saturating_add(loss.count);
        }
    }

    pub fn identity(&self, pid: Option<Pid>) -> Option<&Identity> {
        self.processes.get(&pid?)
    }

    /// The part of the export in which a process was seen to live.
    pub fn span_of(&self, pid: Pid) -> [u64; 2] {
        let life = self.lives.get(&pid);
        let start_ns = life
            .and_then(|it| it.first_seen_ns)
            .unwrap_or(0)
            .max(self.start_ns);
        let end_ns = life.and_then(|it| it.ended_ns).unwrap_or(self.end_ns);
        [start_ns, end_ns.min(self.end_ns).max(start_ns)]
    }

    /// A sentence on each way in which kernels were not captured.
    pub fn about_uncaptured_work(&self) -> impl Iterator<Item = String> {
        let of = |is_it: fn(&Life) -> bool| {
            let mut pids = self.lives.iter().filter(|it| is_it(it.1)).map(|it| it.0);
            let first = pids.next()?;
            Some(match pids.count() {
                0 => format!("process {first}"),
                more => format!("process {first} and {more} more"),
            })
        };
        let watched = of(|it| it.has_launched && !it.was_attached).map(|who| {
            format!("the export has no kernels of {who}, as those are recorded only with --attach")
        });
        let partial = of(|it| it.has_uncaptured_work).map(|who| {
            format!(
                "the export lacks kernels of {who} that were left out or missed while recording"
            )
        });
        watched.into_iter().chain(partial)
    }

    pub fn about_sampling(&self) -> Option<String> {
        let text = "timing was sampled, so only some dispatches are here. One that has a `weight` \
                    stands for so many; rocprofv3's formats have no place for that, and their sums \
                    are too low";
        self.is_sampled.then(|| text.to_owned())
    }

    /// A sentence on each thing that was lost while recording.
    pub fn losses(&self) -> impl Iterator<Item = String> {
        let losses = self.losses.iter().filter(|(_, count)| **count > 0);
        losses.map(|(what, count)| {
            format!(
                "the recording, and so the export, lacks {count} {}",
                printable(&what.replace('_', " "))
            )
        })
    }
}

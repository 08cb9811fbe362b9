//! The names that events refer to by number.

use std::collections::BTreeMap;

use hsatop_event::text::printable;
use hsatop_event::{
    Attach, ClockOffset, Event, GpuIndex, GpuInfo, Host, Identity, Loss, Payload, Pid,
    ProcessStart, WallClock,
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
    losses: BTreeMap<String, u64>,
    is_sampled: bool,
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
            losses: BTreeMap::new(),
            is_sampled: false,
        }
    }

    pub fn observe(&mut self, event: &Event) {
        let identity = event.pid.map(|pid| self.processes.entry(pid).or_default());
        let kind = &event.kind;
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

//! The names that events refer to by number.

use std::collections::BTreeMap;

use hsatop_event::text::printable;
use hsatop_event::{
    Event, GpuIndex, GpuInfo, Host, Identity, Loss, Payload, Pid, ProcessStart, WallClock,
};
use hsatop_store::{Recording, Window};

pub struct Metadata {
    pub host: Host,
    pub clock: WallClock,
    /// The part of the recording that is exported.
    pub start_ns: u64,
    pub end_ns: u64,
    pub gpus: BTreeMap<GpuIndex, GpuInfo>,
    pub processes: BTreeMap<Pid, Identity>,
    losses: BTreeMap<String, u64>,
}

impl Metadata {
    pub fn new(recording: &Recording, window: Window) -> Self {
        let (start_ns, end_ns) = recording.span();
        Self {
            host: Host::default(),
            clock: recording.wall_clock(),
            start_ns: start_ns.max(window.from_ns),
            end_ns: end_ns.min(window.to_ns),
            gpus: BTreeMap::new(),
            processes: BTreeMap::new(),
            losses: BTreeMap::new(),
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
        } else if let Some(loss) = Loss::of(kind) {
            let count = self.losses.entry(loss.what.clone()).or_default();
            *count = count.saturating_add(loss.count);
        }
    }

    pub fn identity(&self, pid: Option<Pid>) -> Option<&Identity> {
        self.processes.get(&pid?)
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

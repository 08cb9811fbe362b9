//! The maps and the ring, with their types.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{Array, HashMap, Map, MapData, MapError, RingBuf};
use bytemuck::{Pod, cast};
use tracer_common::probe::{
    CallFrame, CallRecord, ExitRecord, FailureKey, FaultRecord, FrameChain, FrameKey, Layout,
    ProcessControl, RecordHeader, StackRecord, Stats, StatsKey, Usage,
};

use super::mappings::Mapped;
use hsatop_event::Pid;

/// A structure as its bytes, which is a form that aya takes for a key or a value.
macro_rules! bytes_of {
    ($structure:ty) => {
        [u8; size_of::<$structure>()]
    };
}
pub(super) use bytes_of;

pub(crate) enum Record {
    /// A record that is only a header.
    Brief(RecordHeader),
    Exit(ExitRecord),
    Mapped(Mapped),
    Call(CallRecord),
    CallWithStack(Box<StackRecord>),
    Fault(Box<FaultRecord>),
}

impl Record {
    /// Its time, if it is about a process as a whole, and so must be put in order with mappings.
    pub(super) fn process_time_ns(&self) -> Option<u64> {
        match self {
            Self::Brief(header) | Self::Exit(ExitRecord { header, .. }) => Some(header.time_ns),
            _ => None,
        }
    }
}

/// An update fails only if a map is full, which the programs report; a removal, if the entry is
/// already gone.
pub(crate) struct Maps {
    controls: HashMap<MapData, Pid, bytes_of!(ProcessControl)>,
    usages: HashMap<MapData, Pid, bytes_of!(Usage)>,
    stats: HashMap<MapData, bytes_of!(StatsKey), bytes_of!(Stats)>,
    failures: HashMap<MapData, bytes_of!(FailureKey), u64>,
    frames: HashMap<MapData, bytes_of!(FrameKey), bytes_of!(CallFrame)>,
    frame_chains: HashMap<MapData, Pid, bytes_of!(FrameChain)>,

    layout: Array<MapData, bytes_of!(Layout)>,
    lost_process_records: Array<MapData, u64>,
    records: RingBuf<MapData>,
}

impl Maps {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        fn take<M: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<M> {
            Ok(ebpf
                .take_map(name)
                .with_context(|| format!("no map {name}"))?
                .try_into()?)
        }
        Ok(Self {
            controls: take(ebpf, "CONTROLS")?,
            usages: take(ebpf, "USAGES")?,
            stats: take(ebpf, "STATS")?,
            failures: take(ebpf, "FAILURES")?,
            frames: take(ebpf, "FRAMES")?,
            frame_chains: take(ebpf, "FRAME_CHAINS")?,

            layout: take(ebpf, "LAYOUT")?,
            lost_process_records: take(ebpf, "LOST_PROCESS_RECORDS")?,
            records: take(ebpf, "RECORDS")?,
        })
    }

    pub(super) fn ring(&self) -> BorrowedFd<'_> {
        self.records.as_fd()
    }

    pub(super) fn next_record(&mut self) -> Option<Record> {
        let bytes = self.records.next()?;
        let header: RecordHeader = read(&bytes)?;
        Some(match header.kind {
            RecordHeader::EXIT => Record::Exit(read(&bytes)?),
            RecordHeader::FAULT => Record::Fault(Box::new(read(&bytes)?)),
            RecordHeader::CALL if bytes.len() < size_of::<StackRecord>() => {
                Record::Call(read(&bytes)?)
            }
            RecordHeader::CALL => Record::CallWithStack(Box::new(read(&bytes)?)),
            _ => Record::Brief(header),
        })
    }

    pub(super) fn lost_process_records(&self) -> u64 {
        self.lost_process_records.get(&0, 0).unwrap_or(0)
    }

    pub(super) fn set_layout(&mut self, layout: Layout) {
        let _ = self.layout.set(0, cast::<_, bytes_of!(Layout)>(layout), 0);
    }

    pub(super) fn amend_layout(&mut self, change: impl FnOnce(&mut Layout)) {
        if let Ok(mut layout) = self.layout.get(&0, 0).map(cast) {
            change(&mut layout);
            self.set_layout(layout);
        }
    }

    pub(crate) fn set_control(&mut self, pid: Pid, control: ProcessControl) {
        let _ = self
            .controls
            .insert(pid, cast::<_, bytes_of!(ProcessControl)>(control), 0);
    }

    pub(crate) fn set_frame_chain(&mut self, tid: Pid, chain: FrameChain) {
        let _ = (self.frame_chains).insert(tid, cast::<_, bytes_of!(FrameChain)>(chain), 0);
    }

    pub(crate) fn usage(&self, pid: Pid) -> Option<Usage> {
        self.usages.get(&pid, 0).ok().map(cast)
    }

    pub(crate) fn stats(&self, pid: Pid, function: u16) -> Option<Stats> {
        self.stats.get(&stats_key(pid, function), 0).ok().map(cast)
    }

    pub(crate) fn failures(&self, pid: Pid) -> Vec<(FailureKey, u64)> {
        let keys = self
            .failures
            .keys()
            .map_while(Result::ok)
            .map(cast::<_, FailureKey>)
            .filter(|key| key.pid == pid);
        keys.filter_map(|key| Some((key, self.failures.get(&cast(key), 0).ok()?)))
            .collect()
    }

    /// A frame that comes or goes meanwhile may be missed or listed twice.
    pub(crate) fn frames(&self) -> Vec<(FrameKey, CallFrame)> {
        // The walk starts over whenever its last key has been removed.
        const MAX_STEPS: usize = 1 << 15;
        let frames = self.frames.iter().take(MAX_STEPS).map_while(Result::ok);
        frames
            .map(|(key, frame)| (cast(key), cast(frame)))
            .collect()
    }

    pub(crate) fn frame(&self, key: FrameKey) -> Option<CallFrame> {
        self.frames.get(&cast(key), 0).ok().map(cast)
    }

    pub(crate) fn remove_frame(&mut self, key: FrameKey) {
        let _ = self.frames.remove(&cast(key));
    }

    pub(crate) fn forget(&mut self, pid: Pid) {
        let _ = self.controls.remove(&pid);
        let Some(usage) = self.usage(pid) else {
            return;
        };
        for function in called(&usage) {
            let _ = self.stats.remove(&stats_key(pid, function));
        }
        for (key, _) in self.failures(pid) {
            let _ = self.failures.remove(&cast(key));
        }
        let _ = self.usages.remove(&pid);
    }
}

/// The functions that have statistics.
pub(crate) fn called(usage: &Usage) -> impl Iterator<Item = u16> {
    (0..)
        .zip(usage.called)
        .filter_map(|(function, called)| (called != 0).then_some(function))
}

fn stats_key(pid: Pid, function: u16) -> bytes_of!(StatsKey) {
    let function = function.into();
    cast(StatsKey { pid, function })
}

/// The structure at the start of `bytes`, if they are enough.
fn read<T: Pod>(bytes: &[u8]) -> Option<T> {
    bytes
        .get(..size_of::<T>())
        .map(bytemuck::pod_read_unaligned)
}

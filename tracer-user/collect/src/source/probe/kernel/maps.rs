//! The maps and the ring, with their types.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{Array, HashMap, Map, MapData, MapError, RingBuf};
use tracer_common::probe::{
    CallRecord, Control, ExitRecord, FailureKey, FaultRecord, Frame, FrameKey, Header, Layout,
    StackRecord, Stats, StatsKey, Usage,
};

use super::mappings::Mapped;
use super::plain::{self, Plain};
use hsatop_event::Pid;

pub(crate) enum Record {
    /// One of those that are only a header.
    News(Header),
    Exit(ExitRecord),
    Mapped(Mapped),
    Call(CallRecord),
    CallWithStack(Box<StackRecord>),
    Fault(Box<FaultRecord>),
}

impl Record {
    /// Its time, if it says something about a process that a mapping before it would change.
    pub(super) fn news_ns(&self) -> Option<u64> {
        match self {
            Self::News(header) | Self::Exit(ExitRecord { header, .. }) => Some(header.time_ns),
            _ => None,
        }
    }
}

/// An update fails only if a map is full, which the programs report; a removal, if the entry is
/// already gone.
pub(crate) struct Maps {
    controls: HashMap<MapData, Pid, Plain<Control>>,
    usages: HashMap<MapData, Pid, Plain<Usage>>,
    stats: HashMap<MapData, Plain<StatsKey>, Plain<Stats>>,
    failures: HashMap<MapData, Plain<FailureKey>, u64>,
    frames: HashMap<MapData, Plain<FrameKey>, Plain<Frame>>,

    layout: Array<MapData, Plain<Layout>>,
    lost_news: Array<MapData, u64>,
    unseen_cost_ns: Array<MapData, u64>,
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

            layout: take(ebpf, "LAYOUT")?,
            lost_news: take(ebpf, "LOST_NEWS")?,
            unseen_cost_ns: take(ebpf, "UNSEEN_COST_NS")?,
            records: take(ebpf, "RECORDS")?,
        })
    }

    pub(super) fn ring(&self) -> BorrowedFd<'_> {
        self.records.as_fd()
    }

    pub(super) fn next_record(&mut self) -> Option<Record> {
        let bytes = self.records.next()?;
        let header: Header = plain::read(&bytes)?;
        Some(match header.kind {
            Header::EXIT => Record::Exit(plain::read(&bytes)?),
            Header::FAULT => Record::Fault(Box::new(plain::read(&bytes)?)),
            Header::CALL if bytes.len() < size_of::<StackRecord>() => {
                Record::Call(plain::read(&bytes)?)
            }
            Header::CALL => Record::CallWithStack(Box::new(plain::read(&bytes)?)),
            _ => Record::News(header),
        })
    }

    pub(super) fn lost_news(&self) -> u64 {
        self.lost_news.get(&0, 0).unwrap_or(0)
    }

    pub(crate) fn unseen_cost_ns(&self) -> u64 {
        self.unseen_cost_ns.get(&0, 0).unwrap_or(0)
    }

    pub(super) fn set_layout(&mut self, layout: Layout) {
        let _ = self.layout.set(0, Plain(layout), 0);
    }

    pub(super) fn amend_layout(&mut self, change: impl FnOnce(&mut Layout)) {
        if let Ok(Plain(mut layout)) = self.layout.get(&0, 0) {
            change(&mut layout);
            self.set_layout(layout);
        }
    }

    pub(crate) fn set_control(&mut self, pid: Pid, control: Control) {
        let _ = self.controls.insert(pid, Plain(control), 0);
    }

    pub(crate) fn usage(&self, pid: Pid) -> Option<Usage> {
        self.usages.get(&pid, 0).ok().map(|usage| usage.0)
    }

    pub(crate) fn stats(&self, pid: Pid, function: u16) -> Option<Stats> {
        self.stats
            .get(&stats_key(pid, function), 0)
            .ok()
            .map(|stats| stats.0)
    }

    pub(crate) fn failures(&self, pid: Pid) -> Vec<(FailureKey, u64)> {
        let keys = self
            .failures
            .keys()
            .map_while(Result::ok)
            .filter(|key| key.0.pid == pid);
        keys.filter_map(|key| Some((key.0, self.failures.get(&key, 0).ok()?)))
            .collect()
    }

    /// A frame that comes or goes meanwhile may be missed or listed twice.
    pub(crate) fn frames(&self) -> Vec<(FrameKey, Frame)> {
        // The walk starts over whenever its last key has been removed.
        const MOST_STEPS: usize = 1 << 15;
        let frames = self.frames.iter().take(MOST_STEPS).map_while(Result::ok);
        frames.map(|(key, frame)| (key.0, frame.0)).collect()
    }

    pub(crate) fn frame(&self, key: FrameKey) -> Option<Frame> {
        self.frames.get(&Plain(key), 0).ok().map(|frame| frame.0)
    }

    pub(crate) fn remove_frame(&mut self, key: FrameKey) {
        let _ = self.frames.remove(&Plain(key));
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
            let _ = self.failures.remove(&Plain(key));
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

fn stats_key(pid: Pid, function: u16) -> Plain<StatsKey> {
    let function = function.into();
    Plain(StatsKey { pid, function })
}

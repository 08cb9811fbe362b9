//! Calls that have begun and not been seen to end: the waits in progress, and the calls that were
//! left by an exception, a `longjmp` or the end of their thread.

use std::collections::BTreeMap;

use tracer_common::catalogue::{Class, ValueKind};
use tracer_common::probe::{CallFrame, CallRecord, Cookie, FrameKey, RecordHeader};

use super::Watcher;
use crate::source::probe::probes::Probes;
use crate::source::probe::{functions, records};
use hsatop_event::{Event, Kind, Loss, Pid, SECOND_NS, Wait};
use hsatop_system::clock::now_ns;

/// A wait that is shorter says nothing about a hang.
const SHORTEST_WAIT_NS: u64 = SECOND_NS / 1000;
/// A younger call is most likely under way, and is not worth a look at its thread.
const SHORTEST_CHECKED_NS: u64 = SECOND_NS / 20;
/// A frame that no exit will remove is kept this long, while another link may see the same call.
const STALE_FRAME_NS: u64 = SECOND_NS;

type Frames = Vec<(FrameKey, CallFrame)>;

impl Watcher {
    /// Gives the waits in progress, and removes the frames that no exit will.
    pub(super) fn sweep_frames(&mut self) -> BTreeMap<Pid, Vec<Wait>> {
        let mut waits = BTreeMap::<Pid, Vec<Wait>>::new();
        let Some(probes) = &mut self.probes else {
            return waits;
        };
        let now_ns = now_ns();
        let mut checked = BTreeMap::<Pid, Frames>::new();
        let mut open = Frames::new();
        for (key, frame) in probes.bpf.maps.frames() {
            let age_ns = now_ns.saturating_sub(frame.start_ns);
            let probed = probes.processes.get(&frame.pid);
            if frame.flags & Cookie::RETURNS == 0
                || !probed.is_some_and(|it| it.follows(key.function as u16, frame.start_ns))
            {
                if age_ns > STALE_FRAME_NS {
                    probes.bpf.maps.remove_frame(key);
                }
            } else if age_ns >= SHORTEST_CHECKED_NS {
                checked.entry(frame.pid).or_default().push((key, frame));
            } else if age_ns >= SHORTEST_WAIT_NS {
                open.push((key, frame));
            }
        }
        for (pid, frames) in checked {
            for (has_left, (key, frame)) in have_left(probes, pid, &frames).into_iter().zip(frames)
            {
                let maps = &mut probes.bpf.maps;
                if !has_left {
                    open.push((key, frame));
                } else if maps.frame(key).map(|it| it.start_ns) == Some(frame.start_ns) {
                    // Had it returned meanwhile, its exit would have removed the frame.
                    maps.remove_frame(key);
                    let kinds = abandoned(probes, key, frame);
                    self.events
                        .extend(kinds.map(|kind| Event::of_process(now_ns, pid, kind)));
                }
            }
        }
        for (key, frame) in open {
            if let Some(wait) = wait(key, &frame) {
                waits.entry(frame.pid).or_default().push(wait);
            }
        }
        for waits in waits.values_mut() {
            waits.sort_by_key(|wait| wait.tid);
            waits.dedup();
        }
        waits
    }
}

/// For each frame, whether its thread has ended, is above it, or has written over it.
fn have_left(probes: &mut Probes, pid: Pid, frames: &Frames) -> Vec<bool> {
    let slots = frames.iter().map(|(_, frame)| frame.stack_pointer);
    let mut probed = probes.processes.get_mut(&pid);
    let words = probed.as_mut().and_then(|it| it.words(slots.collect()));
    let threads = probed.and_then(|it| it.target.as_ref()?.threads().ok());
    let has_left = |(index, (_, frame)): (usize, &(FrameKey, CallFrame))| {
        threads.as_ref().is_some_and(|it| !it.contains(&frame.tid))
            || words
                .as_ref()
                .is_some_and(|it| it[index] != frame.return_address)
            || probes.bpf.is_above(frame)
    };
    frames.iter().enumerate().map(has_left).collect()
}

/// The call, with no end. If it concerned memory, what it did is not known.
fn abandoned(probes: &Probes, key: FrameKey, frame: CallFrame) -> impl Iterator<Item = Kind> {
    let record = CallRecord {
        header: RecordHeader {
            time_ns: frame.start_ns,
            kind: RecordHeader::CALL,
            pid: frame.pid,
            tid: frame.tid,
            detail: key.function,
        },
        frame: CallFrame { flags: 0, ..frame },
        result: 0,
        output: 0,
    };
    let call = (frame.flags & Cookie::REPORT != 0)
        .then(|| Kind::Call(records::call(&record, &probes.placement.parsed.functions).into()));
    let loss = (frame.flags & Cookie::MEMORY != 0).then(|| Loss::new("memory_records", 1));
    call.into_iter().chain(loss.map(Kind::Loss))
}

fn wait(key: FrameKey, frame: &CallFrame) -> Option<Wait> {
    let function = functions::describe(key.function as u16);
    let function = function.filter(|it| it.class == Class::Wait || it.blocks())?;
    let first = function.arguments.first().map(|it| it.kind);
    Some(Wait {
        from: Default::default(),
        tid: frame.tid,
        function: function.name.into(),
        since_ns: frame.start_ns,
        signal: (first == Some(ValueKind::Signal)).then_some(frame.arguments[0]),
    })
}

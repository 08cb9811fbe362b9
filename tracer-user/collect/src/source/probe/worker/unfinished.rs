//! Calls that have begun and not been seen to end: the waits in progress, and the calls that were
//! left by an exception, a `longjmp` or the end of their thread.

use std::collections::BTreeMap;

use tracer_common::catalogue::{Class, Kind as Type};
use tracer_common::probe::{CallRecord, Cookie, Frame, FrameKey, Header};

use super::Worker;
use crate::source::probe::probes::Probes;
use crate::source::probe::{functions, records};
use hsatop_event::SECOND_NS;
use hsatop_event::{Event, Kind, Loss, Pid, Wait};
use hsatop_system::clock::now_ns;

/// A wait that is shorter says nothing about a hang.
const SHORTEST_WAIT_NS: u64 = SECOND_NS / 1000;
/// A younger call is most likely under way, and is not worth a look at its thread.
const SHORTEST_CHECKED_NS: u64 = SECOND_NS / 20;
/// By then no other link can see the call.
const STALE_FRAME_NS: u64 = SECOND_NS;

type Frames = Vec<(FrameKey, Frame)>;

impl Worker {
    /// Gives the waits in progress, and removes the frames that no exit will.
    pub(super) fn sweep_frames(&mut self) -> BTreeMap<Pid, Vec<Wait>> {
        let mut waits = BTreeMap::<Pid, Vec<Wait>>::new();
        let Some(probes) = &mut self.probes else {
            return waits;
        };
        let now_ns = now_ns();
        let mut checked = BTreeMap::<Pid, Frames>::new();
        let mut open = Frames::new();
        for (key, frame) in probes.kernel.maps.frames() {
            let age_ns = now_ns.saturating_sub(frame.start_ns);
            let subject = probes.subjects.get(&frame.pid);
            if frame.flags & Cookie::RETURNS == 0
                || !subject.is_some_and(|it| it.follows(key.function as u16, frame.start_ns))
            {
                if age_ns > STALE_FRAME_NS {
                    probes.kernel.maps.remove_frame(key);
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
                let maps = &mut probes.kernel.maps;
                if !has_left {
                    open.push((key, frame));
                } else if maps.frame(key).map(|it| it.start_ns) == Some(frame.start_ns) {
                    // Had it returned meanwhile, its exit would have removed the frame.
                    maps.remove_frame(key);
                    let news = abandoned(probes, key, frame);
                    self.events
                        .extend(news.map(|kind| Event::of_process(now_ns, pid, kind)));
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
    let mut subject = probes.subjects.get_mut(&pid);
    let words = subject.as_mut().and_then(|it| it.words(slots.collect()));
    let threads = subject.and_then(|it| it.process.as_ref()?.threads().ok());
    let has_left = |(index, (_, frame)): (usize, &(FrameKey, Frame))| {
        threads.as_ref().is_some_and(|it| !it.contains(&frame.tid))
            || words
                .as_ref()
                .is_some_and(|it| it[index] != frame.return_address)
            || probes.kernel.is_above(frame)
    };
    frames.iter().enumerate().map(has_left).collect()
}

/// The call, with no end. If it concerned memory, what it did is not known.
fn abandoned(probes: &Probes, key: FrameKey, frame: Frame) -> impl Iterator<Item = Kind> {
    let record = CallRecord {
        header: Header {
            time_ns: frame.start_ns,
            kind: Header::CALL,
            pid: frame.pid,
            tid: frame.tid,
            detail: key.function,
        },
        frame: Frame { flags: 0, ..frame },
        result: 0,
        output: 0,
    };
    let call = (frame.flags & Cookie::REPORT != 0)
        .then(|| Kind::Call(records::call(&record, &probes.placement.functions).into()));
    let loss = (frame.flags & Cookie::MEMORY != 0).then(|| Loss::new("memory_records", 1));
    call.into_iter().chain(loss.map(Kind::Loss))
}

fn wait(key: FrameKey, frame: &Frame) -> Option<Wait> {
    let function = functions::describe(key.function as u16).filter(|it| it.class == Class::Wait)?;
    Some(Wait {
        tid: frame.tid,
        function: function.name.into(),
        since_ns: frame.start_ns,
        signal: (function.arguments[0].kind == Type::Signal).then_some(frame.arguments[0]),
    })
}

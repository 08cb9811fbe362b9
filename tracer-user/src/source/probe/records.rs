//! Events from the records of single calls, and from the calls in progress.

use std::collections::BTreeMap;
use std::ffi::CStr;

use tracer_common::catalogue::{Class, Kind as Type};
use tracer_common::probe::{CallRecord, Cookie};

use super::functions::{self, Functions};
use super::probes::Probes;
use crate::event::{Call, Pid, Wait};

/// A wait that is shorter says nothing about a hang.
const SHORTEST_WAIT_NS: u64 = 1_000_000;
/// By then no other link can see the call.
const STALE_FRAME_NS: u64 = 1_000_000_000;

pub(super) fn call(record: &CallRecord, functions: &Functions) -> Call {
    let id = record.header.detail as u16;
    let function = functions::describe(id);
    let returned = record.frame.flags & Cookie::RETURNS != 0;
    let returns = function
        .filter(|_| returned)
        .map_or(Type::Void, |function| function.returns);
    let arguments = function.map_or(&[][..], |function| function.arguments);
    Call {
        tid: record.header.tid,
        function: functions.name(id),
        start_ns: record.frame.start_ns,
        end_ns: returned.then_some(record.header.time_ns),
        status: (returns == Type::Status).then_some(record.result as u32),
        result: (!matches!(returns, Type::Status | Type::Void))
            .then(|| returns.value(record.result)),
        arguments: arguments
            .iter()
            .zip(record.frame.arguments)
            .map(|(argument, raw)| argument.kind.value(raw))
            .collect(),
        correlation: None,
    }
}

pub(super) fn text(bytes: &[u8]) -> String {
    let text = CStr::from_bytes_until_nul(bytes).map_or(bytes, CStr::to_bytes);
    String::from_utf8_lossy(text).into_owned()
}

/// The waits in progress, by process. Frames that no return will remove are removed here.
pub(super) fn waits(probes: &mut Probes, now_ns: u64) -> BTreeMap<Pid, Vec<Wait>> {
    let mut waits = BTreeMap::<Pid, Vec<Wait>>::new();
    for (key, frame) in probes.kernel.maps.frames() {
        let (id, flags) = (key.function as u16, frame.flags);
        let age_ns = now_ns.saturating_sub(frame.start_ns);
        let subject = probes.subjects.get(&frame.pid);
        if flags & Cookie::RETURNS == 0
            || !subject.is_some_and(|subject| subject.follows(id, frame.start_ns))
        {
            if age_ns > STALE_FRAME_NS {
                probes.kernel.maps.remove_frame(key);
            }
        } else if functions::class(id) == Class::Wait && age_ns >= SHORTEST_WAIT_NS {
            let takes_signal =
                functions::describe(id).is_some_and(|wait| wait.arguments[0].kind == Type::Signal);
            waits.entry(frame.pid).or_default().push(Wait {
                tid: frame.tid,
                function: probes.placement.functions.name(id),
                since_ns: frame.start_ns,
                signal: takes_signal.then_some(frame.arguments[0]),
            });
        }
    }
    for waits in waits.values_mut() {
        waits.sort_by_key(|wait| wait.tid);
        waits.dedup();
    }
    waits
}

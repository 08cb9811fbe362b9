//! Events from the records of single calls.

use std::ffi::CStr;

use tracer_common::catalogue::ValueKind;
use tracer_common::probe::{CallRecord, Cookie};

use super::functions::{self, Functions};
use hsatop_event::Call;

pub(super) fn call(record: &CallRecord, functions: &Functions) -> Call {
    let id = record.header.detail as u16;
    let function = functions::describe(id);
    let returned = record.frame.flags & Cookie::RETURNS != 0;
    let returns = function
        .filter(|_| returned)
        .map_or(ValueKind::Void, |function| function.returns);
    let arguments = function.map_or(&[][..], |function| function.arguments);
    Call {
        tid: record.header.tid,
        function: functions.name(id),
        start_ns: record.frame.start_ns,
        end_ns: returned.then_some(record.header.time_ns),
        status: (returns == ValueKind::Status).then_some(record.result as u32),
        result: (!matches!(returns, ValueKind::Status | ValueKind::Void))
            .then(|| returns.value(record.result)),
        arguments: arguments
            .iter()
            .zip(record.frame.arguments)
            .map(|(argument, raw)| argument.kind.value(raw))
            .collect(),
        correlation: None,
        origin: Default::default(),
    }
}

pub(super) fn text(bytes: &[u8]) -> String {
    let text = CStr::from_bytes_until_nul(bytes).map_or(bytes, CStr::to_bytes);
    String::from_utf8_lossy(text).into_owned()
}

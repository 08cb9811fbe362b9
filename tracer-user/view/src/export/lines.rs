//! One event a line, for people: seconds since the start, the pid, and what happened.

use std::io::{self, Write};

use serde_json::Value;

use crate::table::Cell;
use crate::tables::calls;
use hsatop_event::counter_text;
use hsatop_event::text;
use hsatop_event::{Event, Kind};

pub fn write(out: &mut impl Write, event: &Event, start_ns: u64) -> io::Result<()> {
    let seconds = event.time_ns.wrapping_sub(start_ns) as i64 as f64 / 1e9;
    let pid = Cell::id(event.pid).to_string();
    writeln!(
        out,
        "{seconds:14.6} {pid:>7} {}",
        text::printable(&describe(&event.kind))
    )
}

fn describe(kind: &Kind) -> String {
    let between = |from_ns: Option<u64>, to_ns: Option<u64>| {
        Cell::duration(
            from_ns
                .zip(to_ns)
                .map(|(from_ns, to_ns)| to_ns.saturating_sub(from_ns)),
        )
    };
    match kind {
        Kind::Call(call) => {
            let outcome = calls::outcome(call);
            let outcome = if outcome.is_blank() {
                String::new()
            } else {
                format!(" = {outcome}")
            };
            let took = between(Some(call.start_ns), call.end_ns);
            format!(
                "call tid={} {}{} <{took}>",
                call.tid,
                calls::invocation(call),
                outcome
            )
        }
        Kind::Dispatch(it) => format!(
            "dispatch gpu={} queue={} index={} grid={:?} workgroup={:?} waited={} ran={} ({}) {}",
            Cell::id(it.gpu),
            it.queue,
            it.index,
            it.shape.grid,
            it.shape.workgroup,
            between(Some(it.submit_ns), it.start_ns),
            between(it.start_ns, it.end_ns),
            it.untimed_reason
                .map_or(Cell::variant(it.timing), |reason| {
                    Cell::text(format!("untimed: {}", Cell::variant(reason)))
                }),
            it.kernel.name,
        ),
        Kind::KernelCounters(it) => {
            let kernel = it.kernel.as_ref().map_or("", |kernel| &kernel.name);
            let values = counter_text::line(&it.reading);
            let overlap = if it.overlapped { " (overlapped)" } else { "" };
            format!(
                "kernel_counters queue={} index={} dispatches={} {values}{overlap} {kernel}",
                it.queue, it.index, it.dispatches
            )
        }
        Kind::DeviceCounters(it) => format!(
            "device_counters gpu={} {}",
            it.gpu,
            counter_text::line(&it.reading)
        ),
        _ => fields(kind),
    }
}

/// The type, then each field that has a value.
fn fields(kind: &Kind) -> String {
    let Ok(Value::Object(mut fields)) = serde_json::to_value(kind) else {
        return String::new();
    };
    let kind = fields.remove("type").unwrap_or_default();
    let mut line = kind.as_str().unwrap_or_default().to_owned();
    for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
        line += &match (name.as_str(), value.as_u64()) {
            ("address" | "signal" | "handle" | "load_base", Some(address)) => {
                format!(" {name}={address:#x}")
            }
            _ => format!(" {name}={value}"),
        };
    }
    line
}

//! One event a line, for people: seconds since the start, the pid, and what happened.

use std::io::{self, Write};

use serde_json::Value;

use crate::table::Cell;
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
    let name = kind.id().name();
    match kind.line() {
        Some(line) => format!("{name} {line}"),
        None => format!("{name}{}", fields(kind)),
    }
}

/// Each field that has a value, after a space.
fn fields(kind: &Kind) -> String {
    let Ok(Value::Object(mut fields)) = serde_json::to_value(kind) else {
        return String::new();
    };
    fields.remove("type");
    let mut line = String::new();
    for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
        line += &match (name.as_str(), value.as_u64()) {
            ("address" | "pc" | "exec_mask" | "signal" | "handle" | "load_base", Some(address)) => {
                format!(" {name}={address:#x}")
            }
            _ => format!(" {name}={value}"),
        };
    }
    line
}

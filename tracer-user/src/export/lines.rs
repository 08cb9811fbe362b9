//! One event a line, for people: seconds since the start, the pid, and what happened.

use std::io::{self, Write};

use serde_json::Value;

use crate::event::{Event, Kind};
use crate::text;

pub fn write(out: &mut impl Write, event: &Event, start_ns: u64) -> io::Result<()> {
    let seconds = event.time_ns.wrapping_sub(start_ns) as i64 as f64 / 1e9;
    let pid = event.pid.map_or("-".to_owned(), |pid| pid.to_string());
    writeln!(
        out,
        "{seconds:14.6} {pid:>7} {}",
        text::printable(&fields(&event.kind))
    )
}

/// The type, then each field that has a value.
fn fields(kind: &Kind) -> String {
    let Ok(Value::Object(mut fields)) = serde_json::to_value(kind) else {
        return String::new();
    };
    let kind = fields.remove("type").unwrap_or_default();
    let mut line = kind.as_str().unwrap_or_default().to_owned();
    for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
        line += &format!(" {name}={value}");
    }
    line
}

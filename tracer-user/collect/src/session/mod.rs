//! Runs the sources together.

mod attach_state;
mod attachments;
mod collector;
mod config;
mod intervals;
mod latecomers;
mod roster;

pub use self::collector::{BatchKind, Collector, Consumer, Launched, StartUp};
pub use self::config::{Scope, SourceConfig};
use hsatop_event::text::printable;
use hsatop_event::{Event, Kind};

/// Says on stderr what a screen would have shown as notices.
pub fn echo_notices(events: &[Event]) {
    for event in events {
        if let Kind::Notice(notice) = &event.kind
            && !notice.text.is_empty()
        {
            let of = event.pid.map(|pid| format!("process {pid}: "));
            hsatop_system::warn!("{}{}", of.unwrap_or_default(), printable(&notice.text));
        }
    }
}

//! Runs the sources together.

mod attachments;
mod collector;
mod config;
mod driver_only;
mod latecomers;
mod observer;

pub use self::collector::{Collector, Launched};
pub use self::config::{Scope, SourceConfig};
use hsatop_event::text::printable;
use hsatop_event::{Event, Kind, Pid};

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

/// Whether `pid` is `root` or one of its descendants.
fn is_in_tree(pid: Pid, root: Pid) -> bool {
    let parent = |&pid: &Pid| {
        let stat = procfs::process::Process::new(pid as i32)
            .ok()?
            .stat()
            .ok()?;
        (stat.ppid > 0).then_some(stat.ppid as Pid)
    };
    std::iter::successors(Some(pid), parent).any(|ancestor| ancestor == root)
}

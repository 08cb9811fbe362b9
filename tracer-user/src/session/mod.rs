//! Runs the sources together, and feeds what they yield to a recording or to the model.

mod args;
mod attachments;
mod collector;
mod driver_only;
mod interrupt;
mod latecomers;
mod live;
mod observer;

pub use self::args::{ScopeArgs, SourceArgs, parse_seconds};
pub use self::collector::{Collector, Launched};
pub use self::interrupt::Interrupt;
pub use self::live::{Link, Live};
use crate::event::{Event, Kind, Pid};
use crate::text::printable;

/// Says on stderr what a screen would have shown as notices.
pub fn echo_notices(events: &[Event]) {
    for event in events {
        if let Kind::Notice(notice) = &event.kind
            && !notice.text.is_empty()
        {
            let of = event.pid.map(|pid| format!("process {pid}: "));
            crate::warn!("{}{}", of.unwrap_or_default(), printable(&notice.text));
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

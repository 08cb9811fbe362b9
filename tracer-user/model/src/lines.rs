//! From what a process does to the user's own line.

use crate::findings::words;
use crate::snapshot::{Process, SiteStats};
use hsatop_event::{FromSite, SiteBasis, StackFrame, ThreadState, user_frame};

pub use hsatop_event::user_line;

/// Where the process stands, for one whose threads have stacks: the line of a thread that is in
/// the runtime, or else of its main thread.
pub fn standing_line(process: &Process) -> Option<String> {
    let is_waiting = |thread: &ThreadState| {
        thread.in_runtime == Some(true) || process.waits.iter().any(|wait| wait.tid == thread.tid)
    };
    // The runtime's own threads are always inside it.
    let has_line = |it: &&ThreadState| user_frame(&it.frames).is_some();
    let threads = process.threads.iter().filter(has_line);
    let telling = threads.filter(|it| is_waiting(it) || it.tid == process.pid);
    let has_python = |thread: &ThreadState| thread.frames.iter().any(|it| it.is_python());
    let best = telling.max_by_key(|it| (has_python(it), is_waiting(it), it.tid == process.pid));
    user_line(&best?.frames)
}

/// The same as a sentence to follow another, or empty.
pub(crate) fn where_it_stands(process: &Process) -> String {
    let is = if process.ended_ns.is_none() {
        "is"
    } else {
        "was"
    };
    standing_line(process).map_or_else(String::new, |line| {
        format!(" The process {is} at {}.", words::name(&line))
    })
}

/// A stack that was cut before the user's own code has a library's line, which is said.
fn worded_line(site: &SiteStats) -> Option<String> {
    let line = words::name(site.text.as_deref()?);
    Some(
        match site.truncated && !site.frames.iter().any(StackFrame::is_the_users) {
            true => format!("{line} (its outer frames are missing)"),
            false => line.into_owned(),
        },
    )
}

/// `launched at train.py:88 in step`, which says so if that is not certain.
pub fn launched_at(process: &Process, from: FromSite) -> Option<String> {
    let line = worded_line(process.site(from.site)?)?;
    Some(match from.site_basis {
        Some(SiteBasis::Inferred) => format!("probably launched at {line}"),
        Some(SiteBasis::OtherThread) => format!("launched on behalf of {line}"),
        Some(SiteBasis::Walked) | None => format!("launched at {line}"),
    })
}

/// The user's line, and the one that called it: the first is often a helper that all callers share.
pub fn line_and_caller(process: &Process, from: FromSite) -> Option<String> {
    let site = process.site(from.site)?;
    let line = worded_line(site)?;
    Some(match hsatop_event::users_caller(&site.frames) {
        Some(caller) => format!("{line} (called from {})", words::name(&caller.to_string())),
        None => line,
    })
}

/// The frames as text, without those within the user's line.
pub fn from_the_users_line(frames: &[StackFrame]) -> Vec<String> {
    let first = user_frame(frames).or(frames.first());
    let frames = frames.iter().skip_while(|&frame| Some(frame) != first);
    frames.map(ToString::to_string).collect()
}

/// The user's line of a site.
pub fn line_of(process: &Process, from: FromSite) -> Option<String> {
    Some(process.site(from.site)?.text.as_deref()?.to_owned())
}

#[cfg(test)]
mod tests {
    use hsatop_event::{Event, Kind, Language, Site, SiteId};

    use super::*;

    #[test]
    fn a_librarys_line_says_so_where_the_users_was_cut_off() {
        let line = |file: &str| {
            let frame = StackFrame {
                language: Language::Python,
                function: "forward".into(),
                file: Some(file.into()),
                line: Some(9),
                ..StackFrame::default()
            };
            let (mut model, site) = (
                crate::Model::default(),
                Site::new(SiteId::MIN, vec![frame], true),
            );
            model.fold(Event::of_process(0, 7, Kind::Site(site.into())));
            let from = FromSite {
                site: Some(SiteId::MIN),
                site_basis: None,
            };
            line_and_caller(&model.snapshot().processes[0], from).unwrap()
        };
        let cut = "linear.py:9 in forward (its outer frames are missing)";
        assert_eq!(
            line("/opt/lib/python3.12/site-packages/torch/linear.py"),
            cut
        );
        assert_eq!(line("/home/job/train.py"), "train.py:9 in forward");
    }
}

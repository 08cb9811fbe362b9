//! Phrases that findings share.

use std::borrow::Cow;

use crate::snapshot::Process;
use hsatop_event::{GpuIndex, text};

const LONGEST_NAME_CHARS: usize = 160;
const SHORT_NAME_CHARS: usize = 48;
const MAX_LISTED: usize = 8;

/// Cut in the middle, as templates often differ only at the end.
pub(crate) fn name(whole: &str) -> Cow<'_, str> {
    let surplus = whole.chars().count().saturating_sub(LONGEST_NAME_CHARS);
    if surplus == 0 {
        return whole.into();
    }
    let head = whole.chars().take(LONGEST_NAME_CHARS / 2);
    let tail = whole.chars().skip(LONGEST_NAME_CHARS / 2 + surplus);
    head.chain(['…']).chain(tail).collect::<String>().into()
}

/// For a sentence in which a kernel is not the culprit.
pub fn short_name(whole: &str) -> String {
    name(&text::short_name(whole, |it| {
        it.chars().count() <= SHORT_NAME_CHARS
    }))
    .into_owned()
}

/// `a`, `a and b`, `a, b and c`; a long list ends in `and 3 more`.
pub(crate) fn list(items: impl IntoIterator<Item = String>) -> String {
    let mut items: Vec<_> = items.into_iter().collect();
    if items.len() > MAX_LISTED + 1 {
        let rest = items.drain(MAX_LISTED..).count();
        items.push(format!("{rest} more"));
    }
    match items.split_last() {
        Some((last, [])) => last.clone(),
        Some((last, others)) => format!("{} and {last}", others.join(", ")),
        None => String::new(),
    }
}

/// With a leading space, or empty.
pub(super) fn on_gpu(gpu: Option<GpuIndex>) -> String {
    gpu.map_or_else(String::new, |gpu| format!(" on GPU {gpu}"))
}

/// The word for the tense in which to speak of a process.
pub(super) fn tense<'a>(process: &Process, present: &'a str, past: &'a str) -> &'a str {
    if process.ended_ns.is_none() {
        present
    } else {
        past
    }
}

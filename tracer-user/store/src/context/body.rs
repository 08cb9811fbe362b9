//! The lines of a context chunk.
//!
//! A job's stacks have most of their frames in common, and its ranks have the same stacks. So each
//! distinct frame and stack is written once, and is then referred to by its number.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::ContextEntry;
use hsatop_event::{Event, Kind, Site, StackFrame};

/// A few numbers can stand for any amount of text. These bound it in one stack, and in all sites.
const MAX_STACK_BYTES: usize = 1 << 20;
const MAX_SITE_BYTES: usize = 1 << 30;

/// Any line that is neither a plain entry nor the last.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    Frame(StackFrame),
    Stack(Vec<usize>),
    /// The number of its stack, and its entry without frames.
    Site(usize, ContextEntry),
    SitesLeftOut(u64),
}

/// What there was no room for.
#[derive(Clone, Copy, Default)]
pub struct LeftOut {
    /// With listings of code.
    pub sites: u64,
    pub anything_else: bool,
}

#[derive(Default)]
pub struct BodyWriter<'a> {
    body: Vec<u8>,
    frames: FxHashMap<&'a StackFrame, usize>,
    stacks: FxHashMap<Vec<usize>, usize>,
}

impl<'a> BodyWriter<'a> {
    /// False, with nothing written, if the body would exceed `max_bytes`. No site may follow then.
    pub fn entry(&mut self, entry: &'a ContextEntry, max_bytes: usize) -> bool {
        let (length, (position, event)) = (self.body.len(), entry);
        if let Kind::Site(site) = &event.kind {
            let stack = self.stack(&site.frames);
            let kind = Kind::Site(with_frames(site, Arc::default()));
            self.line(&Line::Site(stack, (*position, Event { kind, ..*event })));
        } else {
            self.line(entry);
        }
        let fits = self.body.len() <= max_bytes;
        if !fits {
            self.body.truncate(length);
        }
        fits
    }

    pub fn finish(mut self, left_out: LeftOut) -> Vec<u8> {
        if left_out.sites > 0 {
            self.line(&Line::SitesLeftOut(left_out.sites));
        }
        self.line(&left_out.anything_else);
        self.body
    }

    fn stack(&mut self, frames: &'a [StackFrame]) -> usize {
        let numbers = Vec::from_iter(frames.iter().map(|frame| self.frame(frame)));
        self.stacks.get(&numbers).copied().unwrap_or_else(|| {
            self.line(&Line::Stack(numbers.clone()));
            self.stacks.insert(numbers, self.stacks.len());
            self.stacks.len() - 1
        })
    }

    fn frame(&mut self, frame: &'a StackFrame) -> usize {
        self.frames.get(frame).copied().unwrap_or_else(|| {
            self.line(&Line::Frame(frame.clone()));
            self.frames.insert(frame, self.frames.len());
            self.frames.len() - 1
        })
    }

    fn line(&mut self, line: &impl Serialize) {
        // No event has a map whose keys JSON cannot hold, and memory takes any bytes.
        let _ = serde_json::to_writer(&mut self.body, line);
        self.body.push(b'\n');
    }
}

/// Lines that make no sense are skipped, as a later hsatop may have added their kind.
pub fn read(body: &[u8]) -> (Vec<ContextEntry>, LeftOut) {
    let (mut entries, mut frames) = (Vec::new(), Vec::new());
    let (mut stacks, mut site_bytes) = (Vec::new(), 0);
    let mut left_out = LeftOut {
        sites: 0,
        anything_else: body.ends_with(b"true\n"),
    };
    let add = |total: &mut u64, more| *total = total.saturating_add(more);
    for line in body.split(|&byte| byte == b'\n') {
        match serde_json::from_slice(line) {
            Ok(Line::Frame(frame)) => frames.push(frame),
            Ok(Line::Stack(numbers)) => stacks.push(stack_of(&numbers, &frames)),
            Ok(Line::Site(stack, mut entry)) => match (&mut entry.1.kind, stacks.get(stack)) {
                (Kind::Site(site), Some(Some((stack, bytes)))) if site_bytes < MAX_SITE_BYTES => {
                    site_bytes += bytes;
                    *site = with_frames(site, Arc::clone(stack));
                    entries.push(entry);
                }
                _ => add(&mut left_out.sites, 1),
            },
            Ok(Line::SitesLeftOut(count)) => add(&mut left_out.sites, count),
            Err(_) => entries.extend(serde_json::from_slice::<ContextEntry>(line).ok()),
        }
    }
    (entries, left_out)
}

/// With the bytes that it takes when it is spelled out.
fn stack_of(numbers: &[usize], frames: &[StackFrame]) -> Option<(Arc<[StackFrame]>, usize)> {
    let mut bytes = 0;
    let take = |&number: &usize| {
        let frame = frames.get(number)?;
        let texts = [&frame.function]
            .into_iter()
            .chain(&frame.file)
            .chain(&frame.library);
        bytes += size_of::<StackFrame>() + texts.map(|it| it.len()).sum::<usize>();
        (bytes <= MAX_STACK_BYTES).then(|| frame.clone())
    };
    let stack = numbers.iter().map(take).collect::<Option<_>>()?;
    Some((stack, bytes))
}

fn with_frames(site: &Site, frames: Arc<[StackFrame]>) -> Arc<Site> {
    Arc::new(Site {
        frames,
        ..site.clone()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_that_would_spell_out_too_much_text_is_left_out() {
        let frame = StackFrame {
            function: "f".repeat(100_000).into(),
            ..StackFrame::default()
        };
        let entries = [10, 11].map(|depth| {
            let site = Site::new(hsatop_event::SiteId::MIN, vec![frame.clone(); depth], false);
            (0, Event::of_process(0, 7, Kind::Site(site.into())))
        });
        let mut body = BodyWriter::default();
        assert!(entries.iter().all(|it| body.entry(it, usize::MAX)));
        let (read, left_out) = read(&body.finish(LeftOut::default()));
        assert!(read == entries[..1] && left_out.sites == 1);
    }
}

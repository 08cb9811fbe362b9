//! Adds what the recording machine could not: instructions' text, their cycles, and source lines.

use std::collections::HashMap;
use std::sync::Arc;

use hsatop_code::trace::TraceTally;
use hsatop_code::{CodeFile, Lister};
use hsatop_event::description::BulkKind;
use hsatop_event::{
    CodeListing, CodeObjectBinary, Event, Kind, ListedInstruction, Notice, Payload, ThreadTrace,
    TraceProfile,
};
use hsatop_model::snapshot::Snapshot;
use hsatop_store::Recording;

pub struct Completion<'a> {
    recording: &'a Recording,
    lister: Lister,
    /// By hash.
    files: HashMap<Arc<str>, Option<CodeFile>>,
    /// The functions that have been listed afresh.
    listed: HashMap<(Arc<str>, u64), Vec<CodeListing>>,
    /// Those since the last profile.
    traces: Vec<ThreadTrace>,
    lacks_text: bool,
}

fn bytes_of(recording: &Recording, kind: BulkKind, wanted: &str) -> Option<Vec<u8>> {
    let mut found = None;
    let keep = |name: &str, bytes: &[u8]| {
        found = found
            .take()
            .or_else(|| (name == wanted).then(|| bytes.to_vec()));
        Ok(())
    };
    recording.bulk(kind, keep).ok().and(found)
}

/// The instructions of a fresh listing that lie in a recorded part, with that part's source text.
fn in_place_of(part: &CodeListing, fresh: &[CodeListing]) -> Option<Vec<CodeListing>> {
    let offsets = part.instructions.first()?.offset..=part.instructions.last()?.offset;
    let recorded = part
        .lines
        .iter()
        .map(|it| ((&it.file, it.line), &it.source));
    let sources: HashMap<_, _> = recorded.collect();
    let within = |listing: &CodeListing| {
        let is_in = |it: &ListedInstruction| offsets.contains(&it.offset);
        let mut listing = listing
            .instructions
            .iter()
            .any(is_in)
            .then(|| listing.clone())?;
        listing.instructions.retain(is_in);
        for line in &mut listing.lines {
            line.source = sources
                .get(&(&line.file, line.line))
                .and_then(|&it| it.clone());
        }
        Some(listing)
    };
    Some(fresh.iter().filter_map(within).collect())
}

impl<'a> Completion<'a> {
    pub fn new(recording: &'a Recording, lister: Lister) -> Self {
        Self {
            recording,
            lister,
            files: HashMap::new(),
            listed: HashMap::new(),
            traces: Vec::new(),
            lacks_text: false,
        }
    }

    /// Gives `take` the event, or what stands in its place.
    pub fn apply(&mut self, event: Event, mut take: impl FnMut(Event)) {
        self.traces.extend(ThreadTrace::of(&event.kind).cloned());
        if let Some(part) = CodeListing::of(&event.kind) {
            let parts = self.with_text(part).unwrap_or_else(|| vec![part.clone()]);
            for mut part in parts {
                self.lacks_text |= part.instructions.iter().any(|it| it.text.is_none());
                for line in &mut part.lines {
                    line.source = self
                        .lister
                        .sources
                        .line(&line.file, line.line)
                        .or(line.source.take());
                }
                take(Event {
                    kind: Kind::CodeListing(part.into()),
                    ..event
                });
            }
        } else if let Some(profile) = TraceProfile::of(&event.kind).and_then(|it| self.placed(it)) {
            take(Event {
                kind: Kind::TraceProfile(profile.into()),
                ..event
            });
        } else {
            take(event);
        }
    }

    fn open(&mut self, hash: &Arc<str>) {
        self.files.entry(Arc::clone(hash)).or_insert_with(|| {
            let bytes = bytes_of(self.recording, CodeObjectBinary::BULK, hash)?;
            Some(CodeFile::new(
                CodeObjectBinary {
                    hash: hash.to_string(),
                    bytes,
                }
                .into(),
            ))
        });
    }

    fn with_text(&mut self, part: &CodeListing) -> Option<Vec<CodeListing>> {
        let key = (part.of.code_object.clone(), part.of.address);
        if !self.listed.contains_key(&key) {
            let can_be_read = self.lister.disassembler.failure.is_none();
            (part.instructions.first()?.text.is_none() && can_be_read).then_some(())?;
            self.open(&key.0);
            let parts = self.lister.list(self.files[&key.0].as_ref()?, &part.of);
            parts.first()?.instructions.first()?.text.as_ref()?;
            self.listed.insert(key.clone(), parts);
        }
        in_place_of(part, &self.listed[&key])
    }

    fn placed(&mut self, profile: &TraceProfile) -> Option<TraceProfile> {
        let (traces, dispatch) = (std::mem::take(&mut self.traces), &profile.dispatch);
        let hash = profile
            .code_object
            .as_ref()
            .filter(|_| dispatch.decoder.is_none())?;
        self.open(hash);
        let file = self.files[hash].as_ref()?;
        let code = self.lister.traced_code(file, profile)?;
        let mut tally = TraceTally::new(profile.clone(), Some(&code));
        for trace in traces
            .iter()
            .filter(|it| (it.queue, it.index) == (dispatch.queue, dispatch.index))
        {
            tally.add(&bytes_of(self.recording, ThreadTrace::BULK, &trace.name)?);
        }
        // A recording that was trimmed may have lost some engines.
        Some(tally.finish()).filter(|it| it.dispatch.waves == dispatch.waves)
    }

    /// What the recording says of the disassembler is about its own machine.
    pub fn restate_notice(&self, snapshot: &mut Snapshot) {
        for notices in snapshot.processes.iter_mut().map(|it| &mut it.notices) {
            let recorded = notices
                .extract_if(.., |it| it.topic == Notice::DISASSEMBLER)
                .last();
            let own = self
                .lister
                .disassembler
                .failure
                .as_ref()
                .map(|why| Notice::new(Notice::DISASSEMBLER, why));
            notices.extend(
                recorded
                    .filter(|_| self.lacks_text)
                    .map(|recorded| own.unwrap_or(recorded)),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use hsatop_event::CodeLine;

    use super::*;

    /// Each instruction is on the line of its offset.
    fn listing(offsets: &[u32], has_source: bool) -> CodeListing {
        let instruction = |(line, &offset)| ListedInstruction {
            offset,
            line: Some(line),
            ..ListedInstruction::default()
        };
        let line = |&line: &u32| CodeLine {
            file: "a.hip".into(),
            line,
            source: has_source.then(|| format!("line {line}").into()),
        };
        CodeListing {
            instructions: (0..).zip(offsets).map(instruction).collect(),
            lines: offsets.iter().map(line).collect(),
            ..CodeListing::default()
        }
    }

    #[test]
    fn each_instruction_comes_once_with_the_source_of_its_own_recorded_part() {
        let fresh = [listing(&[0, 8, 12], false), listing(&[20], false)];
        let recorded = [[0, 4, 8], [12, 16, 20]].map(|it| listing(&it, true));
        let mut sources = Vec::new();
        for part in recorded
            .iter()
            .flat_map(|it| in_place_of(it, &fresh).unwrap())
        {
            let lines = part.instructions.iter().map(|it| it.line.unwrap() as usize);
            sources.extend(lines.map(|it| part.lines[it].source.as_deref().unwrap().to_owned()));
        }
        assert_eq!(sources, ["line 0", "line 8", "line 12", "line 20"]);
    }
}

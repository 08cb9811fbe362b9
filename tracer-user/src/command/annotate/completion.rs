//! Adds what the recording machine could not: instructions' text, their cycles, and source lines.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use hsatop_code::trace::TraceTally;
use hsatop_code::{CodeFile, Lister};
use hsatop_event::description::BulkKind;
use hsatop_event::{
    CodeListing, CodeObjectBinary, Event, Kind, Notice, Payload, ThreadTrace, TraceProfile,
};
use hsatop_model::snapshot::Snapshot;
use hsatop_store::Recording;

pub struct Completion<'a> {
    recording: &'a Recording,
    lister: Lister,
    /// By hash.
    files: HashMap<Arc<str>, Option<CodeFile>>,
    /// The functions that have been listed afresh.
    listed: HashSet<(Arc<str>, u64)>,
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

impl<'a> Completion<'a> {
    pub fn new(recording: &'a Recording, lister: Lister) -> Self {
        Self {
            recording,
            lister,
            files: HashMap::new(),
            listed: HashSet::new(),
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

    /// The whole function in place of its first part, and nothing in place of the others.
    fn with_text(&mut self, part: &CodeListing) -> Option<Vec<CodeListing>> {
        let key = (part.of.code_object.clone(), part.of.address);
        if self.listed.contains(&key) {
            return Some(Vec::new());
        }
        (part.instructions.first()?.text.is_none() && self.lister.disassembler.failure.is_none())
            .then_some(())?;
        self.open(&key.0);
        let mut parts = self.lister.list(self.files[&key.0].as_ref()?, &part.of);
        parts.first()?.instructions.first()?.text.as_ref()?;
        for line in parts.iter_mut().flat_map(|it| &mut it.lines) {
            let recorded = part
                .lines
                .iter()
                .find(|it| (&it.file, it.line) == (&line.file, line.line));
            line.source = recorded.and_then(|it| it.source.clone());
        }
        self.listed.insert(key);
        Some(parts)
    }

    fn placed(&mut self, profile: &TraceProfile) -> Option<TraceProfile> {
        let (traces, dispatch) = (std::mem::take(&mut self.traces), &profile.dispatch);
        let hash = profile
            .code_object
            .as_ref()
            .filter(|_| dispatch.decoder.is_none())?;
        self.open(hash);
        let file = self.files[hash].as_ref()?;
        let kernel = file.function_at(file.entry_of(&profile.kernel)?, &profile.gfx)?;
        let code = self.lister.code_of(file, &kernel)?;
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

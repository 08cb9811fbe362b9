//! Raw thread traces and their code objects, named as ROCprof Compute Viewer expects.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::{Exporter, Metadata};
use crate::tables::inside::trace_caption;
use hsatop_event::description::BulkKind;
use hsatop_event::{CodeObjectBinary, Event, Payload, ThreadTrace, TraceProfile};
use hsatop_store::Recording;
use hsatop_system::output::{create_directory, create_file};

pub struct TraceDirectory {
    recording: Recording,
    path: PathBuf,
    overwrite: bool,
    /// By file name, the name of its bytes in the recording.
    traces: BTreeMap<String, String>,
    binaries: BTreeMap<String, String>,
    /// The number of each dispatch, by its pid, queue and index.
    dispatches: BTreeMap<[u64; 3], usize>,
    remarks: Vec<String>,
}

impl TraceDirectory {
    pub fn new(recording: &Recording, path: &Path, overwrite: bool) -> Self {
        Self {
            recording: recording.clone(),
            path: path.to_owned(),
            overwrite,
            traces: BTreeMap::new(),
            binaries: BTreeMap::new(),
            dispatches: BTreeMap::new(),
            remarks: Vec::new(),
        }
    }

    /// Gives a remark on each file whose bytes the recording lacks.
    fn write(&self, kind: BulkKind, mut files: BTreeMap<String, String>) -> Result<Vec<String>> {
        self.recording.bulk(kind, |name, bytes| {
            let mut wanted = files.extract_if(.., |_, its| its == name);
            wanted.try_for_each(|(file, _)| {
                Ok(create_file(&self.path.join(file), self.overwrite)?.write_all(bytes)?)
            })
        })?;
        Ok(files
            .keys()
            .map(|file| format!("{file} is left out, as the recording lacks its bytes"))
            .collect())
    }
}

impl Exporter for TraceDirectory {
    fn event(&mut self, event: &Event, metadata: &Metadata) -> Result<()> {
        let pid = event.pid.unwrap_or(0);
        if let Some(trace) = ThreadTrace::of(&event.kind) {
            let next = self.dispatches.len() + 1;
            let number = self
                .dispatches
                .entry([pid.into(), trace.queue, trace.index])
                .or_insert(next);
            let agent = trace
                .gpu
                .and_then(|gpu| metadata.gpus.get(&gpu))
                .map_or(0, |it| it.gpu_id);
            let file = format!("{pid}_{agent}_shader_engine_{}_{number}.att", trace.engine);
            self.traces.insert(file, trace.name.clone());
        }
        let Some(profile) = TraceProfile::of(&event.kind) else {
            return Ok(());
        };
        if profile.dispatch.truncated || profile.dispatch.corrupt {
            self.remarks.push(trace_caption(&profile.dispatch));
        }
        let Some(hash) = profile.code_object.as_deref() else {
            self.remarks.push("a traced kernel's binary could not be read, so a viewer cannot place its instructions".to_owned());
            return Ok(());
        };
        // It becomes part of a file's name, and a recording may come from anywhere.
        let gfx = String::from_iter(profile.gfx.chars().filter(char::is_ascii_alphanumeric));
        let file = format!("{gfx}_code_object_id_{}.out", profile.code_object_id);
        ensure!(
            self.binaries.entry(file).or_insert(hash.to_owned()) == hash,
            "two processes give one id to different code objects: choose one with -p"
        );
        Ok(())
    }

    fn finish(self: Box<Self>, _: &Metadata) -> Result<Vec<String>> {
        ensure!(
            !self.traces.is_empty(),
            "the recording has no thread trace: record with --thread-trace"
        );
        create_directory(&self.path)?;
        let of_traces = self.write(ThreadTrace::BULK, self.traces.clone())?;
        let of_binaries = self.write(CodeObjectBinary::BULK, self.binaries.clone())?;
        Ok([self.remarks, of_traces, of_binaries].concat())
    }
}

//! The copies of the runtime and of HIP that have been parsed, and where in each a probe can go.
//!
//! Parsing takes longer than a short program's start, so a file is parsed ahead where it can be,
//! and is kept for a while after its last user.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::bpf::Probe;
use super::functions::Functions;
use super::sites::{self, Export};
use hsatop_event::SECOND_NS;
use hsatop_system::clock::now_ns;
use hsatop_target::FileId;
use hsatop_target::discovery::RuntimeFile;

/// Holding a file keeps its mount busy, but the next job is likely to use the same one.
const KEEP_UNUSED_NS: u64 = 60 * SECOND_NS;

pub(super) struct ParsedFile {
    pub(super) runtime: Arc<RuntimeFile>,
    pub(super) exports: Vec<Export>,
    pub(super) faults: Vec<Probe>,
    /// The probes that `--calls` asks for, once they have been worked out.
    pub(super) selected: Option<Vec<Probe>>,
    /// `None` for one that is kept for good.
    used_ns: Option<u64>,
}

#[derive(Default)]
pub(super) struct ParsedFiles {
    pub(super) functions: Functions,
    pub(super) files: Vec<ParsedFile>,
}

impl ParsedFile {
    /// Only its probes are kept, and not its code.
    pub(super) fn of_hip(mut library: RuntimeFile) -> Self {
        let exports = sites::hip_exports(&library);
        (library.contents, library.relocations) = Default::default();
        Self {
            runtime: Arc::new(library),
            exports,
            faults: Vec::new(),
            selected: None,
            used_ns: Some(now_ns()),
        }
    }
}

impl ParsedFiles {
    pub(super) fn get(&self, id: FileId) -> Option<&ParsedFile> {
        self.files.iter().find(|file| file.runtime.id == id)
    }

    pub(super) fn add(&mut self, runtime: &Arc<RuntimeFile>, for_good: bool) {
        if self.get(runtime.id).is_none() && runtime.is_unchanged() {
            self.files.push(ParsedFile {
                exports: sites::exports(runtime, &mut self.functions),
                faults: sites::fault_probes(runtime),
                runtime: runtime.clone(),
                selected: None,
                used_ns: (!for_good).then(now_ns),
            });
        }
    }

    /// Lets go of the files that have long been unused.
    pub(super) fn expire(&mut self, in_use: &FxHashSet<FileId>, now_ns: u64) {
        self.files.retain_mut(|file| {
            if in_use.contains(&file.runtime.id) {
                file.used_ns = file.used_ns.map(|_| now_ns);
            }
            (file.used_ns).is_none_or(|used_ns| now_ns < used_ns + KEEP_UNUSED_NS)
        });
    }

    /// Lets go of the files that have been written to, where no offset holds any more.
    pub(super) fn drop_rewritten(&mut self) -> Vec<FileId> {
        let rewritten = (self.files).extract_if(.., |file| !file.runtime.is_unchanged());
        rewritten.map(|file| file.runtime.id).collect()
    }
}

//! Telling a copy of the runtime from other files: by what it exports, whatever its name.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::is_runtime_name;
use crate::event::Runtime;
use crate::target::{Elf, FileId, Mapping, Target as Process, with_deadline};

/// The size of ROCr's code lies well within this, so no other mapping is looked at.
pub(crate) const RUNTIME_CODE_BYTES: Range<u64> = 256 << 10..64 << 20;
/// Sanitizers and tracers define some HSA functions, but not all of these.
const TELLTALE_EXPORTS: [&str; 3] = ["hsa_init", "hsa_isa_from_name", "hsa_signal_group_create"];
const LONGEST_READ: Duration = Duration::from_secs(2);
const MOST_REMEMBERED_FILES: usize = 1 << 14;

/// A copy of the runtime, held open so that it can be probed even once it is deleted.
#[derive(Debug)]
pub(crate) struct RuntimeFile {
    /// As `stat` gives it.
    pub(crate) id: FileId,
    pub(crate) file: File,
    pub(crate) elf: Elf,
}

/// A runtime in one process.
#[derive(Clone, Debug)]
pub(crate) struct MappedRuntime {
    pub(crate) file: Arc<RuntimeFile>,
    pub(crate) code: Mapping,
}

impl MappedRuntime {
    pub(super) fn describe(&self) -> Runtime {
        let path = self.code.path.to_string_lossy();
        let surviving = path.strip_suffix(" (deleted)");
        Runtime {
            path: surviving.unwrap_or(&path).to_owned(),
            device: self.code.file.device,
            inode: self.code.file.inode,
            deleted: surviving.is_some(),
        }
    }
}

/// Remembers what each file is, so that it is read once.
#[derive(Default)]
pub(crate) struct Recogniser {
    runtimes: FxHashMap<FileId, Weak<RuntimeFile>>,
    /// With the name, because the inode of a file that we do not hold open can be used again.
    others: FxHashSet<(FileId, PathBuf)>,
}

impl Recogniser {
    pub(crate) fn among(&mut self, process: &Process, mappings: &[Mapping]) -> Vec<MappedRuntime> {
        let mut found: Vec<MappedRuntime> = Vec::new();
        for mapping in mappings.iter().filter(|mapping| could_be_runtime(mapping)) {
            if found.iter().all(|known| known.code.file != mapping.file)
                && let Some(file) = self.mapped(process, mapping)
            {
                let code = mapping.clone();
                found.push(MappedRuntime { file, code });
            }
        }
        found
    }

    pub(crate) fn is_other(&self, mapping: &Mapping) -> bool {
        self.others.contains(&(mapping.file, mapping.path.clone()))
    }

    pub(crate) fn note_other(&mut self, mapping: &Mapping) {
        if self.others.len() == MOST_REMEMBERED_FILES {
            self.others.clear();
        }
        self.others.insert((mapping.file, mapping.path.clone()));
    }

    fn mapped(&mut self, process: &Process, mapping: &Mapping) -> Option<Arc<RuntimeFile>> {
        if self.is_other(mapping) {
            return None;
        }
        if let Some(known) = self.known(mapping.file) {
            return Some(known);
        }
        let (process, code) = (process.clone(), mapping.clone());
        let read = move || process.open_mapped(&code).map(read_runtime);
        match with_deadline(LONGEST_READ, read) {
            Some(Ok(Some(runtime))) => {
                let runtime = self.share(runtime);
                self.runtimes.insert(mapping.file, Arc::downgrade(&runtime));
                Some(runtime)
            }
            // The process may have gone, which says nothing about the file.
            Some(Err(_)) => None,
            // Nor does a slow file system.
            None if is_runtime_name(&mapping.path) => None,
            Some(Ok(None)) | None => {
                self.note_other(mapping);
                None
            }
        }
    }

    pub(crate) fn opened(&mut self, file: File) -> Option<Arc<RuntimeFile>> {
        Some(self.share(read_runtime(file)?))
    }

    pub(crate) fn known(&self, id: FileId) -> Option<Arc<RuntimeFile>> {
        self.runtimes.get(&id)?.upgrade()
    }

    fn share(&mut self, runtime: RuntimeFile) -> Arc<RuntimeFile> {
        self.runtimes.retain(|_, file| file.strong_count() > 0);
        self.known(runtime.id).unwrap_or_else(|| {
            let runtime = Arc::new(runtime);
            self.runtimes.insert(runtime.id, Arc::downgrade(&runtime));
            runtime
        })
    }
}

pub(crate) fn could_be_runtime(mapping: &Mapping) -> bool {
    mapping.executable
        && mapping.file.inode != 0
        && RUNTIME_CODE_BYTES.contains(&(mapping.end - mapping.start))
}

fn read_runtime(file: File) -> Option<RuntimeFile> {
    let (elf, metadata) = (Elf::read(&file).ok()?, file.metadata().ok()?);
    let id = FileId {
        device: metadata.dev(),
        inode: metadata.ino(),
    };
    let is_runtime = TELLTALE_EXPORTS
        .iter()
        .all(|name| elf.symbol(name).is_some());
    is_runtime.then_some(RuntimeFile { id, file, elf })
}

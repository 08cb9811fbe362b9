//! Telling a copy of the runtime from other files: by what it exports, whatever its name.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use object::elf::{PF_W, PT_GNU_RELRO};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::fs::{AtFlags, StatxFlags, statx};

use crate::{
    DynamicSection, Elf, ElfReader, ElfSource, FileId, Mapping, Segment, Target, Task,
    with_deadline,
};
use hsatop_event::{Pid, Runtime};

/// The size of ROCr's code lies well within this, so no other mapping is looked at.
const RUNTIME_CODE_BYTES: Range<u64> = 256 << 10..64 << 20;
/// Sanitizers and tracers define some HSA functions, but not all of these.
const TELLTALE_EXPORTS: [&str; 3] = ["hsa_init", "hsa_isa_from_name", "hsa_signal_group_create"];
const LONGEST_READ: Duration = Duration::from_secs(2);
const MAX_REMEMBERED_FILES: usize = 1 << 14;

/// A copy of the runtime, held open so that it can be probed even once it is deleted.
#[derive(Debug)]
pub struct RuntimeFile {
    /// As `stat` gives it.
    pub id: FileId,
    pub file: File,
    pub elf: Elf,
    /// Its code and constants. They are read with the rest, as any read of the file can stall.
    pub contents: Vec<(Segment, Vec<u8>)>,
    /// The pointer that the loader writes at each address, less the load bias.
    pub relocations: FxHashMap<u64, u64>,
    /// From before the contents were read.
    version: Option<Version>,
}

/// A file's size, and when it was last written.
type Version = (u64, i64, u32);

impl RuntimeFile {
    /// False once it has been written over in place, as by `cp`.
    pub fn is_unchanged(&self) -> bool {
        version(&self.file) == self.version
    }
}

/// From this machine's cache, because asking a file server can stall.
fn version(file: &File) -> Option<Version> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    let it = statx(file, "", flags, StatxFlags::SIZE | StatxFlags::MTIME).ok()?;
    Some((it.stx_size, it.stx_mtime.tv_sec, it.stx_mtime.tv_nsec))
}

/// A runtime in one process.
#[derive(Clone, Debug)]
pub struct MappedRuntime {
    pub file: Arc<RuntimeFile>,
    pub code: Mapping,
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

/// A read of a mapped file that is taking too long. No other is begun on its file system.
struct StalledRead {
    read: Task<io::Result<Option<RuntimeFile>>>,
    mapping: Mapping,
    /// The processes that map a file of that file system which has not been read.
    pids: BTreeSet<Pid>,
}

/// Remembers what each file is, so that it is read once.
#[derive(Default)]
pub struct Recogniser {
    runtimes: FxHashMap<FileId, Weak<RuntimeFile>>,
    /// With the name, because the inode of a file that we do not hold open can be used again.
    others: FxHashSet<(FileId, PathBuf)>,
    /// By device.
    stalls: FxHashMap<u64, StalledRead>,
    /// Keeps alive the files whose slow reads have ended, until their processes have been looked at.
    late: Vec<Arc<RuntimeFile>>,
}

impl Recogniser {
    pub fn among(&mut self, process: &Target, mappings: &[Mapping]) -> Vec<MappedRuntime> {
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

    pub fn is_other(&self, mapping: &Mapping) -> bool {
        self.others.contains(&(mapping.file, mapping.path.clone()))
    }

    pub fn note_other(&mut self, mapping: &Mapping) {
        if self.others.len() == MAX_REMEMBERED_FILES {
            self.others.clear();
        }
        self.others.insert((mapping.file, mapping.path.clone()));
    }

    fn mapped(&mut self, process: &Target, mapping: &Mapping) -> Option<Arc<RuntimeFile>> {
        if self.is_other(mapping) {
            return None;
        }
        if let Some(known) = self.known(mapping.file) {
            return Some(known);
        }
        if let Some(stall) = self.stalls.get_mut(&mapping.file.device) {
            stall.pids.insert(process.pid());
            return None;
        }
        let (pid, process, code) = (process.pid(), process.clone(), mapping.clone());
        let mut read = Task::spawn(move || process.open_mapped(&code).map(read_runtime));
        let outcome = read.answer_within(LONGEST_READ);
        if read.pending() > 0 {
            let (mapping, pids) = (mapping.clone(), [pid].into());
            let device = mapping.file.device;
            let stall = StalledRead {
                read,
                mapping,
                pids,
            };
            self.stalls.insert(device, stall);
        }
        // An error may mean that the process has gone, which says nothing about the file.
        self.learn(mapping, outcome?.ok()?)
    }

    fn learn(
        &mut self,
        mapping: &Mapping,
        runtime: Option<RuntimeFile>,
    ) -> Option<Arc<RuntimeFile>> {
        let Some(runtime) = runtime else {
            self.note_other(mapping);
            return None;
        };
        let runtime = self.share(runtime);
        self.runtimes.insert(mapping.file, Arc::downgrade(&runtime));
        Some(runtime)
    }

    /// A file whose read has overrun, and has not ended.
    pub fn stalled_file(&self) -> Option<&Path> {
        Some(&self.stalls.values().next()?.mapping.path)
    }

    /// The processes to look at again, now that such a read has ended.
    pub fn catch_up(&mut self) -> BTreeSet<Pid> {
        let mut pids = BTreeSet::new();
        self.late.clear();
        for (device, mut stall) in std::mem::take(&mut self.stalls) {
            if let Some(Ok(runtime)) = stall.read.try_answer() {
                let runtime = self.learn(&stall.mapping, runtime);
                self.late.extend(runtime);
            }
            match stall.read.pending() {
                0 => pids.extend(stall.pids),
                _ => drop(self.stalls.insert(device, stall)),
            }
        }
        pids
    }

    /// The runtimes among the files that `open` gives, if that is quick.
    pub fn opened(
        &mut self,
        open: impl FnOnce() -> Vec<File> + Send + 'static,
    ) -> Vec<Arc<RuntimeFile>> {
        let files = with_deadline(LONGEST_READ, open).unwrap_or_default();
        let read = |file| with_deadline(LONGEST_READ, || read_runtime(file))?;
        let runtimes = files.into_iter().filter_map(read);
        runtimes.map(|runtime| self.share(runtime)).collect()
    }

    pub fn known(&self, id: FileId) -> Option<Arc<RuntimeFile>> {
        let runtime = self.runtimes.get(&id)?.upgrade();
        runtime.filter(|runtime| runtime.is_unchanged())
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

pub fn could_be_runtime(mapping: &Mapping) -> bool {
    mapping.executable
        && mapping.file.inode != 0
        && RUNTIME_CODE_BYTES.contains(&(mapping.end - mapping.start))
}

/// By its name. Wheels add a hash to it.
pub fn could_be_hip(mapping: &Mapping) -> bool {
    let name = mapping.path.file_name().unwrap_or_default();
    could_be_runtime(mapping) && name.to_string_lossy().starts_with("libamdhip64")
}

/// Reads a copy of HIP as one of the runtime is read, which can stall.
pub fn read_hip(file: File) -> Option<RuntimeFile> {
    read_exporting(file, &["hipMalloc", "hipStreamSynchronize"])
}

fn read_runtime(file: File) -> Option<RuntimeFile> {
    read_exporting(file, &TELLTALE_EXPORTS)
}

fn read_exporting(file: File, telltales: &[&str]) -> Option<RuntimeFile> {
    let (metadata, version) = (file.metadata().ok()?, version(&file));
    let reader = ElfReader::new(&file).ok()?;
    let elf = Elf::exports_of(&reader, &file).ok()?;
    let id = FileId {
        device: metadata.dev(),
        inode: metadata.ino(),
    };
    let is_runtime = telltales.iter().all(|name| elf.symbol(name).is_some());
    is_runtime.then_some(())?;
    let relocations = DynamicSection::of(&reader).and_then(|it| it.relative_relocations());
    Some(RuntimeFile {
        id,
        relocations: relocations.into_iter().flatten().collect(),
        contents: read_only_segments(&file, &elf),
        file,
        elf,
        version,
    })
}

fn read_only_segments(file: &File, elf: &Elf) -> Vec<(Segment, Vec<u8>)> {
    let mut room = RUNTIME_CODE_BYTES.end;
    let segments = elf.loads().filter(|segment| segment.flags & PF_W == 0);
    let relocated = elf.segments.iter().find(|it| it.kind == PT_GNU_RELRO);
    let contents = segments.chain(relocated).map_while(|segment| {
        room = room.checked_sub(segment.file_bytes)?;
        let bytes = file.read_range(segment.offset, segment.file_bytes);
        Some((*segment, bytes.ok()?))
    });
    contents.collect()
}

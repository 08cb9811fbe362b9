//! Unwinds and symbolises a copy of a thread's stack. ROCm's libraries keep no frame pointers, so
//! this goes by their `.eh_frame`.

mod binary;
mod tables;

use std::fs::File;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use self::binary::Binary;
pub use self::tables::{FrameRegisters, Step, UnwindIndex, UnwindTables};
use crate::{FileId, Mapping, Target};
use hsatop_event::Pid;

const MAX_FRAMES: usize = 32;
const MAX_LIBRARIES: usize = 2048;
const MAX_STACKS: usize = 4096;
/// For the tables of all processes' libraries. A stack ends at one that finds no room.
const MAX_TABLE_BYTES: u64 = 512 << 20;
/// A library with more code than this is a large file.
const LARGE_CODE_BYTES: u64 = 32 << 20;
/// How often a process's mappings are read again at once for addresses that lie in no library.
const MAX_FRUITLESS_REFRESHES: u32 = 16;
/// After this long, another library may have taken the place of one that was unloaded.
const MAPPINGS_TRUSTED: Duration = Duration::from_secs(1);

/// Opened while its process lives, and read when a stack first passes through it.
struct Library {
    file: File,
    binary: OnceLock<Option<Binary>>,
}

struct Code {
    mapping: Mapping,
    library: Arc<Library>,
}

#[derive(Default)]
struct AddressSpace {
    /// In address order.
    code: Vec<Code>,
    stacks: FxHashMap<Vec<u64>, Arc<[String]>>,
    fruitless_refreshes: u32,
    refreshed: Option<Instant>,
}

#[derive(Default)]
pub struct Unwinder {
    libraries: FxHashMap<FileId, Weak<Library>>,
    spaces: FxHashMap<Pid, AddressSpace>,
    skips_large_files: bool,
}

impl Unwinder {
    /// Notes the process's libraries, so that its stacks can be read even after it has gone.
    pub fn note_libraries(&mut self, process: &Target) {
        self.refresh(process, true);
    }

    fn refresh(&mut self, process: &Target, is_routine: bool) {
        let mappings = process.mappings().unwrap_or_default();
        let code = mappings
            .into_iter()
            .filter(|m| m.executable && m.file.inode != 0);
        let code: Vec<Code> = code
            .take(MAX_LIBRARIES)
            .filter_map(|m| self.open(process, m))
            .collect();
        let space = self.spaces.entry(process.pid()).or_default();
        let is_same = code
            .iter()
            .map(|new| &new.mapping)
            .eq(space.code.iter().map(|old| &old.mapping));
        if code.is_empty() || is_same {
            space.fruitless_refreshes += u32::from(!is_routine);
        } else {
            *space = AddressSpace {
                code,
                ..AddressSpace::default()
            };
        }
        space.refreshed = Some(Instant::now());
    }

    pub fn forget(&mut self, pid: Pid) {
        self.spaces.remove(&pid);
        self.libraries
            .retain(|_, library| library.strong_count() > 0);
    }

    /// Whether to end a stack at a large file that has not been read yet, to save time and memory.
    pub fn skip_large_files(&mut self, skips_large_files: bool) {
        self.skips_large_files = skips_large_files;
    }

    /// An address within each frame's call, innermost first. `stack` is the memory from
    /// `registers.sp` on.
    pub fn unwind(
        &mut self,
        process: &Target,
        registers: FrameRegisters,
        stack: &[u8],
    ) -> Vec<u64> {
        let addresses = self.walk(process.pid(), registers, stack);
        let space = self.spaces.entry(process.pid()).or_default();
        let is_lost = addresses
            .last()
            .is_some_and(|&last| space.find(last).is_none());
        let is_fresh = (space.refreshed).is_some_and(|at| at.elapsed() < MAPPINGS_TRUSTED);
        if is_fresh && (!is_lost || space.fruitless_refreshes >= MAX_FRUITLESS_REFRESHES) {
            return addresses;
        }
        self.refresh(process, !is_lost);
        self.walk(process.pid(), registers, stack)
    }

    /// Names what [`Self::unwind`] gave.
    pub fn describe(&mut self, process: &Target, addresses: &[u64]) -> Arc<[String]> {
        self.spaces
            .entry(process.pid())
            .or_default()
            .name(addresses)
    }

    fn open(&mut self, process: &Target, mapping: Mapping) -> Option<Code> {
        let library = match self.libraries.get(&mapping.file).and_then(Weak::upgrade) {
            Some(library) => library,
            None => Arc::new(Library {
                file: process.open_mapped(&mapping).ok()?,
                binary: OnceLock::new(),
            }),
        };
        self.libraries
            .insert(mapping.file, Arc::downgrade(&library));
        Some(Code { mapping, library })
    }

    fn walk(&self, pid: Pid, mut registers: FrameRegisters, stack: &[u8]) -> Vec<u64> {
        let stack_start = registers.sp;
        let read = |address: u64| {
            let rest = stack.get(address.wrapping_sub(stack_start) as usize..)?;
            Some(u64::from_le_bytes(*rest.first_chunk()?))
        };
        let room = || {
            let libraries = self.libraries.values().filter_map(Weak::upgrade);
            let used = libraries.filter_map(|library| Some(library.binary.get()?.as_ref()?.bytes));
            MAX_TABLE_BYTES.saturating_sub(used.sum())
        };
        let step = |address, registers| {
            let space = self.spaces.get(&pid)?;
            let Code { mapping, library } = &space.code[space.find(address)?];
            if self.skips_large_files && mapping.end - mapping.start > LARGE_CODE_BYTES {
                library.binary.get()?;
            }
            let load = || Binary::read(&library.file, room());
            let binary = library.binary.get_or_init(load).as_ref()?;
            let within = address.wrapping_sub(binary.bias(mapping)?);
            Some(binary.unwind.step(within, registers, &read))
        };
        let mut addresses = Vec::new();
        // The first is where a call or a system call returns to, like the rest.
        while let Some(address) = registers.ip.checked_sub(1)
            && addresses.len() < MAX_FRAMES
        {
            addresses.push(address);
            let Some(Step::Caller(caller)) = step(address, registers) else {
                break;
            };
            registers = caller;
        }
        addresses
    }
}

impl AddressSpace {
    fn find(&self, address: u64) -> Option<usize> {
        let index = self
            .code
            .partition_point(|code| code.mapping.end <= address);
        self.code
            .get(index)?
            .mapping
            .contains(address)
            .then_some(index)
    }

    fn name(&mut self, addresses: &[u64]) -> Arc<[String]> {
        if let Some(known) = self.stacks.get(addresses) {
            return known.clone();
        }
        let frames: Vec<(String, Option<usize>)> = addresses
            .iter()
            .map(|&address| self.frame(address))
            .collect();
        // HIP is stripped, and a dozen of its frames would push the application's out of sight.
        let runs = frames.chunk_by(|(_, inner), (_, outer)| inner.is_some() && inner == outer);
        let ends = runs.flat_map(|run| run.iter().step_by((run.len() - 1).max(1)));
        let frames: Arc<[String]> = ends.map(|(frame, _)| frame.clone()).collect();
        if self.stacks.len() == MAX_STACKS {
            self.stacks.clear();
        }
        self.stacks.insert(addresses.to_vec(), frames.clone());
        frames
    }

    /// `function (library)`, or `library+0x...` where there is no symbol; then also which library.
    fn frame(&self, address: u64) -> (String, Option<usize>) {
        let Some(Code { mapping, library }) = self.find(address).map(|index| &self.code[index])
        else {
            return (format!("{address:#x}"), None);
        };
        let file_name = mapping.path.file_name().unwrap_or_default().display();
        let binary = library.binary.get().and_then(Option::as_ref);
        let bias = binary.and_then(|binary| binary.bias(mapping));
        let within =
            address.wrapping_sub(bias.unwrap_or(mapping.start.wrapping_sub(mapping.offset)));
        let binary = bias.and(binary);
        match binary.and_then(|binary| binary.function_at(&library.file, within)) {
            Some(function) => (format!("{function} ({file_name})"), None),
            None => (format!("{file_name}+{within:#x}"), self.find(address)),
        }
    }
}

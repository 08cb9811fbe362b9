//! Unwinds and symbolises a copy of a thread's stack. ROCm's libraries keep no frame pointers, so
//! this goes by their `.eh_frame`.

mod binary;
mod source_lines;
mod tables;

use std::cmp::Reverse;
use std::fs::File;
use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use self::binary::Binary;
use self::source_lines::SourcePlace;
pub use self::source_lines::{FileLine, SourceLines};
pub use self::tables::{FrameRegisters, Step, UnwindIndex, UnwindTables};
use crate::{FileId, Mapping, Target};
use hsatop_event::{Pid, StackFrame, is_plumbing};
use hsatop_system::limits::{self, Resource};

const VDSO: &str = "[vdso]";
const MAX_FRAMES: usize = 128;
/// Of a stack that is [described](Unwinder::describe) as text.
const MAX_DESCRIBED: usize = 32;
const MAX_ADDRESSES: usize = 1 << 16;
const MAX_LIBRARIES: usize = 2048;
const MAX_STACKS: usize = 4096;
/// For the tables of all processes' libraries. A stack ends at one that finds no room.
const MAX_TABLE_BYTES: u64 = 512 << 20;
/// For the debug information of all of them. A library that finds no room has no lines.
const MAX_LINES_BYTES: u64 = 512 << 20;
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
    lines: OnceLock<Option<SourceLines>>,
}

/// Those that any unwinder has open. Ranks share their libraries, which are so read once.
static LIBRARIES: LazyLock<Mutex<FxHashMap<FileId, Weak<Library>>>> = LazyLock::new(Mutex::default);

fn libraries() -> MutexGuard<'static, FxHashMap<FileId, Weak<Library>>> {
    LIBRARIES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What is left of `most` bytes.
fn room(most: u64, used: impl Fn(&Library) -> Option<u64>) -> u64 {
    // The last holder of a library closes its file, which may block, so not under the lock.
    let open: Vec<_> = libraries().values().filter_map(Weak::upgrade).collect();
    most.saturating_sub(open.iter().filter_map(|it| used(it)).sum())
}

impl Library {
    fn of(process: &Target, mapping: &Mapping) -> Option<Arc<Self>> {
        let known = libraries().get(&mapping.file).and_then(Weak::upgrade);
        known.or_else(|| {
            let library = Arc::new(Self {
                file: process.open_mapped(mapping).ok()?,
                binary: OnceLock::new(),
                lines: OnceLock::new(),
            });
            libraries().insert(mapping.file, Arc::downgrade(&library));
            Some(library)
        })
    }

    fn binary(&self) -> Option<&Binary> {
        let room = || room(MAX_TABLE_BYTES, |it| Some(it.binary.get()?.as_ref()?.bytes));
        let read = || Binary::read(&self.file, room());
        self.binary.get_or_init(read).as_ref()
    }

    fn lines(&self) -> Option<&SourceLines> {
        let room = || room(MAX_LINES_BYTES, |it| Some(it.lines.get()?.as_ref()?.bytes));
        let read = || SourceLines::read(&self.file, room());
        self.lines.get_or_init(read).as_ref()
    }
}

/// What unwinding a stack has found.
#[derive(Clone, Debug, Default)]
pub struct NativeWalk {
    /// An address within each frame's call, innermost first.
    pub addresses: Vec<u64>,
    /// It ends with the thread's first frame.
    pub is_whole: bool,
}

struct Code {
    mapping: Mapping,
    library: Arc<Library>,
}

#[derive(Default)]
struct AddressSpace {
    /// In address order.
    code: Vec<Code>,
    /// Where Linux's own code lies, in which a thread that spins on the clock is often found.
    vdso: Range<u64>,
    stacks: FxHashMap<Vec<u64>, Arc<[String]>>,
    /// The frames at an address, of which all but the last were inlined, and whether it has a name.
    frames: FxHashMap<u64, (Vec<StackFrame>, bool)>,
    fruitless_refreshes: u32,
    refreshed: Option<Instant>,
}

#[derive(Default)]
pub struct Unwinder {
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
        let vdso = mappings.iter().find(|it| it.path.as_os_str() == VDSO);
        let vdso = vdso.map_or(0..0, |it| it.start..it.end);
        let mut code = mappings;
        code.retain(|it| it.executable && it.file.inode != 0);
        if code.len() > MAX_LIBRARIES {
            // A job that compiles kernels gathers thousands of small ones, which few stacks pass.
            code.sort_by_key(|it| Reverse(it.end - it.start));
            code.truncate(MAX_LIBRARIES);
            code.sort_by_key(|it| it.start);
        }
        // Each stays open.
        limits::raise(Resource::Nofile);
        let code: Vec<Code> = (code.into_iter())
            .filter_map(|mapping| {
                let library = Library::of(process, &mapping)?;
                Some(Code { mapping, library })
            })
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
                vdso,
                ..AddressSpace::default()
            };
        }
        space.refreshed = Some(Instant::now());
    }

    pub fn forget(&mut self, pid: Pid) {
        self.spaces.remove(&pid);
        libraries().retain(|_, library| library.strong_count() > 0);
    }

    /// Whether to end a stack at a large file that has not been read yet, to save time and memory.
    pub fn skip_large_files(&mut self, skips_large_files: bool) {
        self.skips_large_files = skips_large_files;
    }

    /// `stack` is the memory from `registers.sp` on.
    pub fn unwind(
        &mut self,
        process: &Target,
        registers: FrameRegisters,
        stack: &[u8],
    ) -> NativeWalk {
        let walk = self.walk(process.pid(), registers, stack);
        let space = self.spaces.entry(process.pid()).or_default();
        let is_lost = (walk.addresses)
            .last()
            .is_some_and(|&last| space.find(last).is_none());
        if !space.needs_refresh(is_lost) {
            return walk;
        }
        self.refresh(process, !is_lost);
        self.walk(process.pid(), registers, stack)
    }

    /// Names what [`Self::unwind`] gave.
    pub fn describe(&mut self, process: &Target, addresses: &[u64]) -> Arc<[String]> {
        self.spaces
            .entry(process.pid())
            .or_default()
            .name(&addresses[..addresses.len().min(MAX_DESCRIBED)])
    }

    /// The same in full, with the files and lines of all but ROCm's and the system's libraries.
    pub fn frames(&mut self, process: &Target, addresses: &[u64]) -> Vec<StackFrame> {
        let space = self.spaces.entry(process.pid()).or_default();
        if space.frames.len() >= MAX_ADDRESSES {
            space.frames.clear();
        }
        for &address in addresses {
            if !space.frames.contains_key(&address) {
                let frames = space.frames_at(address);
                space.frames.insert(address, frames);
            }
        }
        let found: Vec<_> = addresses.iter().map(|it| &space.frames[it]).collect();
        let runs = found.chunk_by(|(inner, is_named), (outer, is_outer_named)| {
            !is_named && !is_outer_named && inner[0].library == outer[0].library
        });
        let ends = runs.flat_map(|run| run.iter().step_by((run.len() - 1).max(1)));
        ends.flat_map(|(frames, _)| frames).cloned().collect()
    }

    /// Whether this is in one of the libraries that were last noted.
    pub fn is_code(&self, process: &Target, address: u64) -> bool {
        let space = self.spaces.get(&process.pid());
        space.is_some_and(|space| space.find(address).is_some())
    }

    /// For addresses that were not unwound here: notes the libraries again, if that may help.
    pub fn note_libraries_of(&mut self, process: &Target, addresses: &[u64]) {
        let space = self.spaces.entry(process.pid()).or_default();
        let is_lost = addresses.iter().any(|&it| space.find(it).is_none());
        if space.needs_refresh(is_lost) {
            self.refresh(process, !is_lost);
        }
    }

    fn walk(&self, pid: Pid, mut registers: FrameRegisters, stack: &[u8]) -> NativeWalk {
        let stack_start = registers.sp;
        let read = |address: u64| {
            let rest = stack.get(address.wrapping_sub(stack_start) as usize..)?;
            Some(u64::from_le_bytes(*rest.first_chunk()?))
        };
        let step = |address, registers: FrameRegisters| {
            let space = self.spaces.get(&pid)?;
            // It is in no file, and keeps frame pointers.
            if space.vdso.contains(&address) && registers.bp != 0 {
                return Some(UnwindTables::default().step(address, registers, &read));
            }
            let Code { mapping, library } = &space.code[space.find(address)?];
            if self.skips_large_files && mapping.end - mapping.start > LARGE_CODE_BYTES {
                library.binary.get()?;
            }
            let binary = library.binary()?;
            let within = address.wrapping_sub(binary.bias(mapping)?);
            Some(binary.unwind.step(within, registers, &read))
        };
        let mut walk = NativeWalk::default();
        // The first is where a call or a system call returns to, like the rest.
        while let Some(address) = registers.ip.checked_sub(1)
            && walk.addresses.len() < MAX_FRAMES
        {
            walk.addresses.push(address);
            match step(address, registers) {
                Some(Step::Caller(caller)) => registers = caller,
                last => {
                    walk.is_whole = last == Some(Step::Outermost);
                    break;
                }
            }
        }
        walk
    }
}

impl AddressSpace {
    fn needs_refresh(&self, is_lost: bool) -> bool {
        let is_fresh = (self.refreshed).is_some_and(|at| at.elapsed() < MAPPINGS_TRUSTED);
        !is_fresh || is_lost && self.fruitless_refreshes < MAX_FRUITLESS_REFRESHES
    }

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
        let Some(code) = self.find(address).map(|index| &self.code[index]) else {
            return (format!("{address:#x}"), None);
        };
        let file_name = code.mapping.path.file_name().unwrap_or_default().display();
        match code.function_at(address) {
            (_, Some(function)) => (format!("{function} ({file_name})"), None),
            (within, None) => (format!("{file_name}+{within:#x}"), self.find(address)),
        }
    }

    fn frames_at(&self, address: u64) -> (Vec<StackFrame>, bool) {
        let Some(code) = self.find(address).map(|index| &self.code[index]) else {
            let vdso = self.vdso.contains(&address).then_some(VDSO);
            let frame = StackFrame {
                function: match vdso {
                    Some(name) => format!("{name}+{:#x}", address - self.vdso.start).into(),
                    None => format!("{address:#x}").into(),
                },
                library: vdso.map(Arc::from),
                ..StackFrame::default()
            };
            return (vec![frame], false);
        };
        let Code { mapping, library } = code;
        let path: Arc<str> = mapping.path.to_string_lossy().into();
        let is_readable = library.binary().is_some();
        let (within, function) = code.function_at(address);
        let lines = (is_readable && !is_plumbing(&path)).then(|| library.lines());
        let places = lines.flatten().map(|lines| lines.at(within));
        let places = places.filter(|places| !places.is_empty());
        let is_named = function.is_some() || places.is_some();
        let file_name = mapping.path.file_name().unwrap_or_default().display();
        let function: Arc<str> = (function.unwrap_or(format!("{file_name}+{within:#x}"))).into();
        let frame = |place: SourcePlace| StackFrame {
            function: place.inlined.unwrap_or_else(|| function.clone()),
            file: place.file,
            line: place.line,
            library: Some(path.clone()),
            ..StackFrame::default()
        };
        let places = places.unwrap_or_else(|| vec![SourcePlace::default()]);
        (places.into_iter().map(frame).collect(), is_named)
    }
}

impl Code {
    /// The link-time address, and the function that has it.
    fn function_at(&self, address: u64) -> (u64, Option<String>) {
        let Self { mapping, library } = self;
        let binary = library.binary.get().and_then(Option::as_ref);
        let bias = binary.and_then(|binary| binary.bias(mapping));
        let within =
            address.wrapping_sub(bias.unwrap_or(mapping.start.wrapping_sub(mapping.offset)));
        let binary = bias.and(binary);
        let function = binary.and_then(|binary| binary.function_at(&library.file, within));
        (within, function)
    }
}

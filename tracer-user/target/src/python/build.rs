//! Finds a process's CPython, and tells which layout it has.

use tracer_common::python::{PythonLayout, PythonWalker};

use super::Interpreter;
use crate::{Elf, Mapping, ProcessMemory, Target};

const MAX_FILES: usize = 4;
const THIS_STATE: &str = "PyGILState_GetThisThreadState";
const UNKNOWN_RELEASE: &str = "is not among 3.9 to 3.14, the releases that this hsatop can read";
const WITHOUT_GIL: &str = "is built without the GIL, which hsatop cannot read";
pub(super) const UNKNOWN_LAYOUT: &str = "is not laid out as that release usually is";

pub(super) struct Build {
    pub(super) walker: PythonWalker,
    /// The address of the pointer to the newest interpreter.
    pub(super) interpreters: u64,
    /// Offsets in an interpreter's state.
    pub(super) interpreter_next: u64,
    pub(super) interpreter_threads: u64,
    /// The addresses of `PyGILState_GetThisThreadState` and `Py_IsFinalizing`.
    pub(super) functions: [u64; 2],
}

/// It is in the program itself, or in a library that has its usual name.
pub(super) fn find(target: &Target, mappings: &[Mapping]) -> Option<Interpreter> {
    let begins = |mapping: &Mapping, start| {
        let name = mapping.path.file_name().unwrap_or_default();
        name.to_string_lossy().starts_with(start)
    };
    let is_program = |mapping: &Mapping| begins(mapping, "python");
    let is_named = |mapping: &Mapping| begins(mapping, "libpython") || is_program(mapping);
    let code = (mappings.iter()).filter(|it| it.executable && it.file.inode != 0);
    let candidates = code.enumerate().filter(|&(at, it)| at == 0 || is_named(it));
    let read = |(_, mapping)| {
        let elf = Elf::read(&target.open_mapped(mapping).ok()?).ok()?;
        Some((elf.bias(mapping)?, elf, mapping))
    };
    let files: Vec<_> = candidates.take(MAX_FILES).filter_map(read).collect();
    // The program comes first, as it has its own copy of any variable that it uses.
    let symbol = |name: &str| {
        let address = |(bias, elf, _): &(u64, Elf, _)| Some(bias.wrapping_add(elf.symbol(name)?));
        files.iter().find_map(address)
    };
    let mut homes = files.iter();
    let (bias, elf, home) = homes.find(|it| it.1.symbol(THIS_STATE).is_some())?;
    let function = |name| {
        let address = bias.wrapping_add(elf.symbol(name)?);
        home.contains(address).then_some(address)
    };
    let memory = target.memory().ok()?;

    let stated = symbol("Py_Version").and_then(|address| memory.u64(address).ok());
    let (minor, version) = match stated.map(u64::to_le_bytes) {
        Some([_, micro, minor, 3, ..]) => (minor, format!("3.{minor}.{micro}")),
        Some([_, micro, minor, major, ..]) => (0, format!("{major}.{minor}.{micro}")),
        // Earlier releases are told by a function that each was the first to have.
        None if symbol("PyIter_Send").is_some() => (10, "3.10".to_owned()),
        None if symbol("PyCMethod_New").is_some() => (9, "3.9".to_owned()),
        None => (0, "before 3.9".to_owned()),
    };
    let build = PythonLayout::of(minor.into()).ok_or(UNKNOWN_RELEASE);
    let build = build.and_then(|layout| {
        let addresses = symbol("_PyRuntime").zip(symbol("PyCode_Type"));
        let (runtime, code_type) = addresses.ok_or(UNKNOWN_LAYOUT)?;
        let [interpreters, interpreter_next, interpreter_threads] = match minor {
            9 | 10 => [32, 0, 8],
            11 => [40, 0, 16],
            12 => [40, 0, 72],
            _ => stated_offsets(&memory, runtime, layout)?,
        };
        let is_finalizing = function("Py_IsFinalizing").or_else(|| function("_Py_IsFinalizing"));
        let functions = function(THIS_STATE).zip(is_finalizing);
        Ok(Build {
            functions: functions.ok_or(UNKNOWN_LAYOUT)?.into(),
            walker: PythonWalker { layout, code_type },
            interpreters: runtime.wrapping_add(interpreters),
            interpreter_next,
            interpreter_threads,
        })
    });
    Some(Interpreter {
        version: version.into(),
        path: home.path.to_string_lossy().into(),
        code: home.start..home.end,
        is_program: files.first().is_some_and(|it| is_program(it.2)),
        build,
        codes: Default::default(),
        states: Default::default(),
    })
}

/// From 3.13 the runtime begins with `_Py_DebugOffsets`, in which the build states its layout. That
/// has to agree with ours. Gives the offsets that may change within a release.
fn stated_offsets(
    memory: &ProcessMemory,
    runtime: u64,
    layout: &PythonLayout,
) -> Result<[u64; 3], &'static str> {
    let block: [u64; 81] = memory.words(runtime).map_err(|_| UNKNOWN_LAYOUT)?;
    let [cookie, _, is_free_threaded, ..] = block;
    if cookie == u64::from_le_bytes(*b"xdebugpy") && is_free_threaded != 0 {
        return Err(WITHOUT_GIL);
    }
    // Where the block says it in 3.13 and in 3.14, and what it has to say.
    let expected = [
        ([0, 0], u64::from_le_bytes(*b"xdebugpy")),
        ([168, 192], super::STATE_NEXT),
        ([176, 200], super::STATE_INTERPRETER),
        ([184, 208], layout.state_frame),
        ([192, 216], layout.state_thread),
        ([232, 256], layout.frame_previous),
        ([240, 264], layout.frame_code),
        ([248, 272], layout.frame_position),
        ([264, 288], layout.frame_owner),
        ([280, 320], layout.code_file),
        ([288, 328], layout.code_name),
        ([304, 344], layout.code_lines),
        ([312, 352], layout.code_first_line),
        ([344, 384], layout.code_bytecode),
        ([360, 408], PythonLayout::OBJECT_TYPE),
        ([528, 608], PythonLayout::BYTES_CONTENT),
        ([544, 624], PythonLayout::STRING_STATE),
        ([560, 640], layout.ascii_characters),
    ];
    let agrees = |(places, value): &([usize; 2], u64)| {
        let place = places.get(usize::from(layout.minor) - 13);
        place.is_some_and(|place| block[place / 8] == *value)
    };
    match expected.iter().all(agrees) {
        true => Ok([40, 64, 72].map(|place| block[place / 8])),
        false => Err(UNKNOWN_LAYOUT),
    }
}

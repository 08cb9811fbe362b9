//! Tells hsatop which code objects are loaded and unloaded.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tracer_common::code::{Load, MAX_SENT_BYTES};
use tracer_common::record::RecordKind;

use crate::ffi::aqlprofile::MarkedObject;
use crate::ffi::rocr::{Executable, LoadedCode, Rocr};
use crate::output::Output;

const PART_BYTES: usize = 1 << 17;

/// What is loaded now, by address, each with its executable.
static LOADED: Mutex<BTreeMap<u64, (MarkedObject, u64)>> = Mutex::new(BTreeMap::new());

fn loaded_objects() -> MutexGuard<'static, BTreeMap<u64, (MarkedObject, u64)>> {
    LOADED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The code object that holds an address, with an id that no other has had in this process.
pub fn at(address: u64) -> Option<MarkedObject> {
    let (_, &(object, _)) = loaded_objects().range(..=address).next_back()?;
    (address - object.base < object.bytes).then_some(object)
}

/// Reports what was loaded before the attach. hsatop reads those binaries by itself.
pub fn list(output: &Output, rocr: &Rocr) {
    loaded_objects().clear();
    for executable in rocr.loader.executables() {
        for object in rocr.loader.code_objects(executable) {
            report(output, executable, &object);
        }
    }
}

pub fn loaded(output: &Output, rocr: &Rocr, executable: Executable) {
    for object in rocr.loader.code_objects(executable) {
        let (address, size) = object.storage;
        if size <= MAX_SENT_BYTES {
            send_binary(output, address, size as usize);
        }
        report(output, executable, &object);
    }
}

pub fn unloading(output: &Output, executable: u64) {
    loaded_objects().retain(|_, &mut (_, owner)| owner != executable);
    count_unless(
        output,
        output.send(RecordKind::CodeUnload, &[output.now(), executable]),
    );
}

fn report(output: &Output, executable: Executable, object: &LoadedCode) {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    let marked = MarkedObject {
        id: NEXT_ID.fetch_add(1, Relaxed),
        base: object.base,
        bytes: object.bytes,
    };
    loaded_objects().insert(object.base, (marked, executable.handle()));
    let load = Load {
        executable: executable.handle(),
        agent: object.agent,
        base: object.base,
        bytes: object.bytes,
        head: object.head,
    };
    let fields: Vec<u64> = [output.now()].into_iter().chain(load.words()).collect();
    count_unless(
        output,
        output.send_with_text(RecordKind::CodeLoad, &fields, &object.uri),
    );
}

fn count_unless(output: &Output, is_sent: bool) {
    let lost = &output.header.totals.lost_code_objects;
    lost.fetch_add((!is_sent).into(), Relaxed);
}

/// The application may have freed the binary already, so Linux does the reading.
fn send_binary(output: &Output, address: u64, size: usize) -> Option<()> {
    let mut binary = vec![0; size];
    let memory = File::open("/proc/thread-self/mem").ok()?;
    memory.read_exact_at(&mut binary, address).ok()?;
    for (part, offset) in binary.chunks(PART_BYTES).zip((0..).step_by(PART_BYTES)) {
        (output.send_with_text(RecordKind::CodePart, &[offset], part)).then_some(())?;
    }
    Some(())
}

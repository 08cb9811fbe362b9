//! Tells hsatop which code objects are loaded and unloaded.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use tracer_common::code::{Load, MAX_SENT_BYTES};
use tracer_common::record::RecordKind;

use crate::ffi::rocr::{Executable, LoadedCode, Rocr};
use crate::output::Output;

const PART_BYTES: usize = 1 << 17;

/// Reports what was loaded before the attach. hsatop reads those binaries by itself.
pub fn list(output: &Output, rocr: &Rocr) {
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
    count_unless(
        output,
        output.send(RecordKind::CodeUnload, &[output.now(), executable]),
    );
}

fn report(output: &Output, executable: Executable, object: &LoadedCode) {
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

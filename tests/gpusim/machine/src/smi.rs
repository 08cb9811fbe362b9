//! The machine's SMI events: a file for each GPU, to which anyone may append.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

pub fn path(machine: &Path, gpu_id: u32) -> PathBuf {
    machine.join(format!("smi/{gpu_id}"))
}

/// `line` is as the kernel prints it, starting with the event's number in hex.
pub fn emit(machine: &Path, gpu_id: u32, line: &str) -> io::Result<()> {
    let mut file = OpenOptions::new()
        .append(true)
        .open(path(machine, gpu_id))?;
    file.write_all(format!("{line}\n").as_bytes())
}

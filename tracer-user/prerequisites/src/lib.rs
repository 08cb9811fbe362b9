//! The tools that xtask has put in `.cache`, or in the directory that `HSATOP_TOOLS` names.
//!
//! They are used where they exist; otherwise the machine has to have its own.

use std::env;
use std::path::{Path, PathBuf};

pub const BPF_TARGET: &str = "bpfel-unknown-none";

pub fn bpf_linker() -> Option<PathBuf> {
    cached("bpf-linker/bin/bpf-linker")
}

pub fn rust_source() -> Option<PathBuf> {
    cached("rust-src/lib/rustlib/src/rust/library")
}

pub fn old_glibc() -> Option<PathBuf> {
    cached("sysroot-2.28/x86_64-conda-linux-gnu/sysroot")
}

fn cached(path: &str) -> Option<PathBuf> {
    let in_checkout = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.cache");
    let tools = env::var_os("HSATOP_TOOLS").map_or_else(in_checkout, PathBuf::from);
    tools.join(path).canonicalize().ok()
}

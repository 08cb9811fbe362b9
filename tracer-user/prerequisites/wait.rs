//! The build script of each crate that has no other. It only waits for `hsatop-prerequisites`.
//!
//! Cargo starts first what the most steps wait for. These scripts triple that number for the check,
//! and so put it ahead of every crate that is slow to compile.

fn main() {
    println!("cargo::rerun-if-changed=Cargo.toml");
}

//! A first build, as `cargo install` makes it, on a machine that has only Rust and a C compiler.
#![cfg(test)]

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use e2e::repository;
use tempfile::TempDir;

/// Takes Rust's sysroot. Empty files and directories stand in for what is not installed.
const HIDE: &str = r#"
    for header in libelf.h zlib.h; do mount --bind /dev/null /usr/include/$header; done
    test ! -e "$0/lib/rustlib/src" || mount -t tmpfs none "$0/lib/rustlib/src"
    exec "$@"
"#;

/// The errors, and how many crates were begun before them.
fn build(directory: &Path) -> (String, usize) {
    let toolchain = Path::new(env!("CARGO")).ancestors().nth(2).unwrap();
    // One job at a time, so that only cargo's order decides what comes first.
    let cargo = "cargo build --release --frozen --jobs=1 --color=never --package=hsatop";
    let output = Command::new("unshare")
        .args(["--mount", "sh", "-ec", HIDE])
        .arg(toolchain)
        .arg("env")
        .arg(format!(
            "PATH={}/bin:{}/bin",
            toolchain.display(),
            directory.display()
        ))
        .args(cargo.split(' '))
        .env("CARGO_TARGET_DIR", directory.join("target"))
        .env("HSATOP_TOOLS", directory.join("none"))
        .current_dir(repository())
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(!output.status.success(), "{said}");
    let crates = said.matches("Compiling").count();
    (said, crates)
}

#[test]
fn all_that_is_missing_is_named_with_its_cure_before_anything_long_is_compiled() {
    let directory = TempDir::new().unwrap();
    let bin = directory.path().join("bin");
    fs::create_dir(&bin).unwrap();
    for program in ["as", "cc", "ld"] {
        symlink(Path::new("/usr/bin").join(program), bin.join(program)).unwrap();
    }
    let (said, crates) = build(directory.path());
    for cure in [
        "sudo apt install make pkg-config libelf-dev zlib1g-dev",
        "rustup component add rust-src",
        "bpf-linker on PATH: install one for LLVM",
    ] {
        assert!(said.contains(cure), "{said}");
    }
    assert!(crates <= 10, "of some 200: {said}");

    // What has been installed since is no longer named, unless it does not work.
    symlink("/usr/bin/make", bin.join("make")).unwrap();
    let linker = bin.join("bpf-linker");
    fs::write(&linker, "#!/bin/sh\ntest \"$1\" = --version\n").unwrap();
    fs::set_permissions(linker, fs::Permissions::from_mode(0o755)).unwrap();
    let (said, _) = build(directory.path());
    assert!(said.contains("apt install pkg-config libelf"), "{said}");
    assert!(said.contains("a bpf-linker that can link"), "{said}");
}

//! Fails the build with one message that names all that it lacks, and the cure for each.
//!
//! This crate has no dependencies, so that cargo can start with it. See also `wait.rs`.

#[expect(dead_code, reason = "the old glibc is optional")]
#[path = "src/lib.rs"]
mod tools;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// As libbpf-sys compiles: `$1` is a library, `$2` its header and `$3` a constant in that.
const COMPILE: &str = r#"
    printf '#include <%s>\nint found = %s;\n' "$2" "$3" |
    ${CC:-cc} $CFLAGS $LIBBPF_SYS_EXTRA_CFLAGS $(${PKG_CONFIG:-pkg-config} --cflags "$1") \
        -fsyntax-only -x c -"#;

/// What is needed, the words of the script that finds it, and Debian's and Fedora's package.
#[rustfmt::skip]
const PACKAGED: [(&str, &[&str], &str, &str); 4] = [
    ("make", &["make --version"], "make", "make"),
    ("pkg-config", &["${PKG_CONFIG:-pkg-config} --version"], "pkg-config", "pkgconf-pkg-config"),
    ("libelf's headers", &[COMPILE, "sh", "libelf", "libelf.h", "ELF_K_NONE"], "libelf-dev", "elfutils-libelf-devel"),
    ("zlib's headers", &[COMPILE, "sh", "zlib", "zlib.h", "Z_OK"], "zlib1g-dev", "zlib-devel"),
];

fn main() {
    // Cargo runs a script that has failed again in any case.
    println!("cargo::rerun-if-changed=build.rs");
    let lacking = Vec::from_iter(
        [packages(), rust_source(), bpf_linker()]
            .into_iter()
            .flatten(),
    );
    if lacking.is_empty() {
        return;
    }
    println!("cargo::error=hsatop cannot be built until this machine has:");
    for line in lacking {
        println!("cargo::error=- {line}");
    }
    println!("cargo::error=In a clone, `cargo xtask build` installs these itself, and builds it.");
}

fn packages() -> Option<String> {
    let is_missing = |script: &[&str]| !succeeds(Command::new("/bin/sh").arg("-c").args(script));
    let missing = Vec::from_iter(PACKAGED.into_iter().filter(|it| is_missing(it.1)));
    let names = Vec::from_iter(missing.iter().map(|it| it.0)).join(", ");
    let debian = Vec::from_iter(missing.iter().map(|it| it.2)).join(" ");
    let fedora = Vec::from_iter(missing.iter().map(|it| it.3)).join(" ");
    (!missing.is_empty())
        .then(|| format!("{names}: `sudo apt install {debian}`, or `sudo dnf install {fedora}`"))
}

fn rust_source() -> Option<String> {
    let sysroot = rustc_says(&["--print", "sysroot"]);
    let component = Path::new(sysroot.trim()).join("lib/rustlib/src/rust/library");
    let is_found = tools::rust_source().is_some() || component.exists();
    (!is_found).then(|| "Rust's source: `rustup component add rust-src`".to_owned())
}

fn bpf_linker() -> Option<String> {
    let linker = tools::bpf_linker().unwrap_or("bpf-linker".into());
    let fault = match Command::new(&linker).arg("--version").output() {
        Ok(_) if links_for_bpf(&linker) => return None,
        Ok(_) => "a bpf-linker that can link what this rustc compiles",
        Err(_) => "bpf-linker on PATH",
    };
    let about = rustc_says(&["--version", "--verbose"]);
    let llvm = about.split_once("LLVM version: ").unwrap_or_default().1;
    Some(format!(
        "{fault}: install one for LLVM {} or later, as https://github.com/aya-rs/bpf-linker says",
        llvm.split('.').next().unwrap_or_default()
    ))
}

/// A linker with an older LLVM than rustc's cannot read its bitcode.
fn links_for_bpf(linker: &Path) -> bool {
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let source = out_dir.join("empty.rs");
    fs::write(&source, "#![feature(no_core)] #![no_core]").expect("OUT_DIR is writable");
    succeeds(
        rustc()
            .env("RUSTC_BOOTSTRAP", "1")
            .args(["--crate-type=cdylib", "--target", tools::BPF_TARGET])
            .arg(format!("-Clinker={}", linker.display()))
            .arg("--out-dir")
            .args([out_dir, source]),
    )
}

fn rustc() -> Command {
    Command::new(env::var_os("RUSTC").expect("cargo sets RUSTC"))
}

fn rustc_says(arguments: &[&str]) -> String {
    let output = rustc().args(arguments).output().expect("rustc runs");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn succeeds(command: &mut Command) -> bool {
    command.output().is_ok_and(|output| output.status.success())
}

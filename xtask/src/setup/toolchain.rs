//! What hsatop-collect's build script needs to build for BPF and for old glibc.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::{cached, conda_install};

const BPF_LINKER: &str = "bpf-linker@0.13.0";

pub fn install(sh: &Shell) -> Result<()> {
    let rustc = Rustc::query(sh)?;
    install_rust_source(sh, &rustc)?;
    install_bpf_linker(sh, &rustc)?;
    conda_install(sh, "sysroot-2.28", &["sysroot_linux-64=2.28"])?;
    Ok(())
}

struct Rustc {
    sysroot: PathBuf,
    release: String,
    llvm_major: String,
}

impl Rustc {
    fn query(sh: &Shell) -> Result<Self> {
        let about = cmd!(sh, "rustc --version --verbose").quiet().read()?;
        let field = |name: &str| {
            let value = about.lines().find_map(|line| line.strip_prefix(name));
            value.with_context(|| format!("`rustc -vV` has no {name}"))
        };
        Ok(Self {
            sysroot: cmd!(sh, "rustc --print sysroot").quiet().read()?.into(),
            release: field("release: ")?.to_owned(),
            llvm_major: field("LLVM version: ")?
                .chars()
                .take_while(char::is_ascii_digit)
                .collect(),
        })
    }
}

fn install_rust_source(sh: &Shell, rustc: &Rustc) -> Result<()> {
    if rustc.sysroot.join("lib/rustlib/src/rust/library").exists() {
        // A copy made for another toolchain would be preferred by the build script.
        return Ok(sh.remove_path(".cache/rust-src")?);
    }
    if !sh.path_exists(".cache/rust-src") {
        let add = cmd!(sh, "rustup component add rust-src");
        if add.ignore_stderr().run().is_ok() {
            return Ok(());
        }
    }
    conda_install(
        sh,
        "rust-src",
        &["--no-deps", &format!("rust-src={}", rustc.release)],
    )?;
    Ok(())
}

/// Linked against rustc's own LLVM, so that it reads rustc's bitcode.
fn install_bpf_linker(sh: &Shell, rustc: &Rustc) -> Result<()> {
    let version = format!("{BPF_LINKER} for Rust {}", rustc.release);
    cached(sh, "bpf-linker", &version, |prefix| {
        let llvm = rustc_llvm(sh, &rustc.sysroot)?;
        let lib = sh.create_dir(prefix.join("lib"))?;
        symlink(&llvm, lib.join("libLLVM.so"))?;
        symlink(&llvm, lib.join(llvm.file_name().unwrap_or_default()))?;
        let feature = format!("llvm-{}", rustc.llvm_major);
        cmd!(sh, "cargo install --quiet --locked {BPF_LINKER} --root {prefix} --no-default-features --features {feature}")
            .env("LLVM_PREFIX", prefix)
            .env("RUSTFLAGS", "-Clink-arg=-Wl,-rpath,$ORIGIN/../lib")
            .run()?;
        Ok(())
    })?;
    Ok(())
}

fn rustc_llvm(sh: &Shell, sysroot: &Path) -> Result<PathBuf> {
    let is_llvm = |path: &PathBuf| path.to_string_lossy().contains("/libLLVM.so");
    let library = sh.read_dir(sysroot.join("lib"))?.into_iter().find(is_llvm);
    library.context("this rustc has no libLLVM of its own: use a toolchain from rustup")
}

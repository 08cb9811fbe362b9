//! Other people's GPU programs, for `tests/e2e/tests/programs`.

use std::fs;
use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

use super::{apt_install, cached, root};

const PYTHON_PACKAGES: [&str; 3] = ["cupy-rocm-7-0==14.2.0", "numpy==2.5.5", "tinygrad==0.14.0"];

/// Debian's llama.cpp is built for sid's own ROCm. Of its LLVMs, 19 is the last that has the GPU's
/// side of the OpenMP runtime, and that cannot be installed together with its own libomp-dev.
const LARGE_PACKAGES: [&str; 9] = [
    "clang-19",
    "clang-tools-19",
    "libggml0-backend-hip",
    "liboffload-19-dev",
    "libomp-22-dev",
    "llama.cpp-tools",
    "lld-19",
    "llvm-19",
    "python3-gguf",
];

/// Those that run in the root of ROCm 7.2.4, which must be there already.
pub fn install(sh: &Shell) -> Result<()> {
    apt_install(sh, &["ocl-icd-opencl-dev", "python3-pip"])?;
    let python = Path::new(".cache/rocm-7.2.4/root/usr/bin/python3");
    let python = fs::read_link(sh.current_dir().join(python))?;
    let python = python.to_string_lossy().replace("python", "");
    let version = format!("{} for Python {python}", PYTHON_PACKAGES.join(" "));
    cached(sh, "python-programs", &version, |target| {
        let install = cmd!(sh, "python3 -m pip install --quiet --target {target}");
        // pip would hold their requirements against its own Python.
        let install = install.args(["--python-version", &python, "--ignore-requires-python"]);
        let install = install.args(["--only-binary=:all:", "--no-compile"]);
        // pip does not try older tags than the one that it is given.
        let platforms = ["manylinux2014_x86_64", "manylinux_2_28_x86_64"];
        let install = install.args(platforms.map(|it| format!("--platform={it}")));
        Ok(install.args(PYTHON_PACKAGES).run()?)
    })?;
    Ok(())
}

/// A root of their own, of about 7 GB.
pub fn install_large(sh: &Shell) -> Result<()> {
    let version = format!("Debian sid's {}", LARGE_PACKAGES.join(" "));
    cached(sh, "large-programs", &version, |directory| {
        root::create(sh, directory, root::SID, &LARGE_PACKAGES.map(str::to_owned))
    })?;
    Ok(())
}

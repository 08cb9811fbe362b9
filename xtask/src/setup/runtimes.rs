//! The real, unmodified ROCr and HIP. Each `.cache/rocm-VERSION` has a `lib`, and an `include`
//! that holds only `hsa`. The oldest also has `bin/rocminfo`, and the newest runs only in its
//! `root`.

use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::Result;
use xshell::Shell;

use super::bookworm::Bookworm;
use super::{apt_install, cached, conda_install, root};

pub fn install(sh: &Shell) -> Result<()> {
    install_debian(sh)?;
    install_conda(sh)?;
    install_root(sh)
}

/// ROCm 7.2.4, with what the real programs of the tests need of it.
const FROM_EXPERIMENTAL: [&str; 22] = [
    "hipcc",
    "libamd-comgr-dev",
    "libamd-comgr3",
    "libamdhip64-7",
    "libamdhip64-dev",
    "libhipcub-dev",
    "libhipfft0",
    "libhiprtc-builtins7",
    "libhiprtc7",
    "libhsa-amd-aqlprofile64-1",
    "libhsa-amd-aqlprofile64-1-dev",
    "libhsa-runtime-dev",
    "libhsa-runtime64-1",
    "librccl-dev",
    "librccl1",
    "librocfft0",
    "librocm-smi64-7",
    "librocprim-dev",
    "librocthrust-dev",
    "libroctx64-4",
    "rocm-device-libs-22",
    "rocm-opencl-icd",
];
const FROM_SID: [&str; 5] = [
    "libjemalloc2",
    "mount",
    "ocl-icd-libopencl1",
    "python3",
    "rocminfo",
];

fn install_root(sh: &Shell) -> Result<()> {
    let version = "Debian's ROCm 7.2.4, with RCCL";
    cached(sh, "rocm-7.2.4", version, |prefix| {
        let experimental = FROM_EXPERIMENTAL.map(|name| format!("{name}/experimental"));
        let packages = [&experimental[..], &FROM_SID.map(str::to_owned)].concat();
        sh.create_dir(prefix)?;
        root::create(sh, &prefix.join("root"), root::SID, &packages)?;
        symlink("root/usr/lib/x86_64-linux-gnu", prefix.join("lib"))?;
        link_headers(sh, prefix, "../root/usr/include/hsa")
    })?;
    Ok(())
}

/// With only `hsa` in it, `include` can come before the system's headers.
fn link_headers(sh: &Shell, prefix: &Path, headers: &str) -> Result<()> {
    let include = sh.create_dir(prefix.join("include"))?;
    Ok(symlink(headers, include.join("hsa"))?)
}

fn install_debian(sh: &Shell) -> Result<()> {
    // What the packages below depend on, beside what building and clang have brought.
    apt_install(sh, &["libdrm-amdgpu1", "libnuma1", "libz3-4"])?;
    cached(sh, "rocm-5.2.3", "Debian 12's ROCm 5.2.3", |prefix| {
        let packages = [
            "libamd-comgr2",
            "libamdhip64-5",
            "libhsa-runtime-dev",
            "libhsa-runtime64-1",
            "libhsakmt1",
            "libllvm15",
            "rocminfo",
        ];
        Bookworm::open(sh)?.extract(&packages, prefix)?;
        symlink("usr/lib/x86_64-linux-gnu", prefix.join("lib"))?;
        link_headers(sh, prefix, "../usr/include/hsa")?;
        Ok(symlink("usr/bin", prefix.join("bin"))?)
    })?;
    Ok(())
}

fn install_conda(sh: &Shell) -> Result<()> {
    let environment = conda_install(
        sh,
        "conda-rocm",
        &["rocr-runtime=6.3.3", "hip-runtime-amd=6.3.3"],
    )?;
    cached(sh, "rocm-6.3.3", "links to ROCm 6.3.3", |prefix| {
        // The environment's other libraries would displace the system's.
        let wanted = [
            "libhsa-runtime64.",
            "libamdhip64.",
            "libamd_comgr.",
            "libstdc++.",
            "libgcc_s.",
        ];
        let lib = sh.create_dir(prefix.join("lib"))?;
        for library in sh.read_dir(environment.join("lib"))? {
            let name = library.file_name().unwrap_or_default();
            if wanted
                .iter()
                .any(|stem| name.to_string_lossy().starts_with(stem))
            {
                symlink(Path::new("../../conda-rocm/lib").join(name), lib.join(name))?;
            }
        }
        link_headers(sh, prefix, "../../conda-rocm/include/hsa")
    })?;
    Ok(())
}

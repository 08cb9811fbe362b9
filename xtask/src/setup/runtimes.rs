//! The real, unmodified ROCr and HIP. Each `.cache/rocm-VERSION` has a `lib` that is fit for
//! LD_LIBRARY_PATH and an `include/hsa`; the older one also has `bin/rocminfo`.

use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::packages::apt_update;
use super::{apt_install, cached, conda_install};

pub fn install(sh: &Shell) -> Result<()> {
    install_debian(sh)?;
    install_conda(sh)
}

fn install_debian(sh: &Shell) -> Result<()> {
    // What the packages below depend on.
    apt_install(sh, &["libdrm-amdgpu1", "libelf1", "libllvm15", "libnuma1"])?;
    cached(
        sh,
        "rocm-5.2.3",
        "Debian 12's ROCr and HIP 5.2.3",
        |prefix| {
            let _inside = sh.push_dir(sh.create_dir(prefix.join("debs"))?);
            apt_update(sh)?;
            let packages = [
                "libhsa-runtime64-1",
                "libhsa-runtime-dev",
                "libhsakmt1",
                "libamdhip64-5",
                "libamd-comgr2",
                "rocminfo",
            ]
            .map(|name| format!("{name}/bookworm"));
            cmd!(sh, "apt-get download -qq {packages...}")
                .run()
                .context("ROCr 5.2.3 comes from Debian 12: add its archive to apt's sources")?;
            for deb in sh.read_dir(".")? {
                cmd!(sh, "dpkg-deb --extract {deb} {prefix}")
                    .quiet()
                    .run()?;
            }
            symlink("usr/lib/x86_64-linux-gnu", prefix.join("lib"))?;
            symlink("usr/include", prefix.join("include"))?;
            Ok(symlink("usr/bin", prefix.join("bin"))?)
        },
    )?;
    Ok(())
}

fn install_conda(sh: &Shell) -> Result<()> {
    let environment = conda_install(
        sh,
        "conda-rocm",
        &["rocr-runtime=6.3.3", "hip-runtime-amd=6.3.3"],
    )?;
    cached(sh, "rocm-6.3.3", "links to ROCr and HIP 6.3.3", |prefix| {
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
        Ok(symlink("../conda-rocm/include", prefix.join("include"))?)
    })?;
    Ok(())
}

//! What a virtual machine or an empty root needs to start: Debian 12's kernels, and busybox.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use super::bookworm::Bookworm;
use super::{apt_install, cached};

/// What it takes to mount the host's root. Linux may have some built in.
const MODULES: [&str; 11] = [
    "virtio",
    "virtio_ring",
    "virtio_pci_legacy_dev",
    "virtio_pci_modern_dev",
    "virtio_pci",
    "netfs",
    "fscache",
    "9pnet",
    "9pnet_virtio",
    "9p",
    "overlay",
];

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Linux {
    /// Has no multi-uprobe links
    #[value(name = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    V6_12,
}

/// A directory with `vmlinuz` and `modules`.
pub fn linux(sh: &Shell, linux: Linux) -> Result<PathBuf> {
    let (version, package) = match linux {
        Linux::V6_1 => ("6.1", "linux-image-amd64"),
        Linux::V6_12 => ("6.12", "linux-image-6.12-amd64"),
    };
    let description = format!("Debian 12's Linux {version}");
    cached(sh, &format!("linux-{version}"), &description, |prefix| {
        apt_install(sh, &["xz-utils"])?;
        let archive = Bookworm::open(sh)?;
        let depends = archive.apt("apt-cache").args(["depends", package]).read()?;
        let image = depends
            .split_whitespace()
            .find(|word| word.starts_with(&format!("linux-image-{version}.")))
            .with_context(|| format!("Debian 12's {package} names no kernel"))?;
        let unpacked = sh.create_temp_dir()?;
        archive.extract(&[image], unpacked.path())?;
        keep_kernel(sh, unpacked.path(), prefix)
    })
}

fn keep_kernel(sh: &Shell, unpacked: &Path, prefix: &Path) -> Result<()> {
    let find = |pattern: String| {
        let find = cmd!(sh, "find {unpacked} -type f -name {pattern} -print -quit");
        find.quiet().read()
    };
    let modules = sh.create_dir(prefix.join("modules"))?;
    let kernel = find("vmlinuz-*".to_owned())?;
    ensure!(!kernel.is_empty(), "the package has no kernel");
    sh.copy_file(kernel, prefix.join("vmlinuz"))?;
    for name in MODULES {
        let module = find(format!("{name}.ko*"))?;
        if !module.is_empty() {
            let plain = cmd!(sh, "xzcat --force {module}").quiet().output()?;
            sh.write_file(modules.join(format!("{name}.ko")), plain.stdout)?;
        }
    }
    Ok(())
}

/// Linked statically.
pub fn busybox(sh: &Shell) -> Result<PathBuf> {
    let prefix = cached(sh, "busybox", "Debian 12's busybox", |prefix| {
        Bookworm::open(sh)?.extract(&["busybox-static"], prefix)
    })?;
    Ok(prefix.join("bin/busybox"))
}

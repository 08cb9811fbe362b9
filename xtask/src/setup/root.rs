//! A Debian root, for programs that need a newer C library than the machine has.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::{apt_install, as_root};

const MIRROR: &str = "http://deb.debian.org/debian";

/// Makes `directory` a root of Debian sid. A package named `NAME/experimental` comes from there.
pub fn create(sh: &Shell, directory: &Path, packages: &[String]) -> Result<()> {
    apt_install(sh, &["debian-archive-keyring", "mmdebstrap"])?;
    // mmdebstrap runs apt without the machine's settings, among which may be a proxy.
    let format = "%f \"%v\";%n";
    let settings = cmd!(sh, "apt-config dump --no-empty --format {format} Acquire");
    let settings = settings.quiet().read()?;
    let settings = settings
        .lines()
        .filter(|line| !line.contains("::IndexTargets"));
    // It mounts /dev and more in the root. If it is killed, they must not be removed with that.
    as_root(sh, "unshare")?
        .args(["--mount", "mmdebstrap"])
        .args(["--quiet", "--variant=apt", "--dpkgopt=force-unsafe-io"])
        .args(settings.map(|setting| format!("--aptopt={setting}")))
        // The tests need its umount to enter a root.
        .arg("--include=mount")
        .arg(format!("--include={}", packages.join(",")))
        .arg("sid")
        .arg(directory)
        .args([MIRROR, &format!("deb {MIRROR} experimental main")])
        .quiet()
        .run()
        .context("mmdebstrap could not make a root of Debian sid")?;
    // So that the checkout's owner can remove it again.
    let chown = as_root(sh, "chown")?.args(["-hR", "--reference=.cache"]);
    Ok(chown.arg(directory).quiet().run()?)
}

//! A Debian root, for programs that the machine lacks, or that need a newer C library than it has.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::Shell;

use super::bookworm::{Bookworm, KEYRING, MIRROR, download_settings};
use super::{apt_install, as_root};

/// A package named `NAME/experimental` comes from there.
pub const SID: &[&str] = &["sid", "experimental"];
pub const TRIXIE: &[&str] = &["trixie"];

/// Makes `directory` a root of the first of the suites.
pub fn create(sh: &Shell, directory: &Path, suites: &[&str], packages: &[String]) -> Result<()> {
    apt_install(sh, &["mmdebstrap"])?;
    // Ubuntu's copy of Debian's keys ends with Debian 12's, whose archive has the later ones.
    let keys = sh.create_temp_dir()?;
    Bookworm::open(sh)?.extract(&["debian-archive-keyring"], keys.path())?;
    let keyring = keys.path().join(KEYRING);
    let source = |suite| {
        format!(
            "deb [signed-by={}] {MIRROR} {suite} main",
            keyring.display()
        )
    };
    // mmdebstrap runs apt without the machine's settings.
    let settings = download_settings(sh)?.into_iter();
    // It mounts /dev and more in the root. If it is killed, they must not be removed with that.
    as_root(sh, "unshare")?
        .args(["--mount", "mmdebstrap"])
        .args(["--quiet", "--variant=apt", "--dpkgopt=force-unsafe-io"])
        .args(settings.map(|setting| format!("--aptopt={setting}")))
        // The tests need its umount to enter a root.
        .arg("--include=mount")
        .arg(format!("--include={}", packages.join(",")))
        .arg(suites[0])
        .arg(directory)
        .args(suites.iter().map(source))
        .quiet()
        .run()
        .with_context(|| format!("mmdebstrap could not make a root of Debian {}", suites[0]))?;
    // So that the checkout's owner can remove it again.
    let chown = as_root(sh, "chown")?.args(["-hR", "--reference=.cache"]);
    Ok(chown.arg(directory).quiet().run()?)
}

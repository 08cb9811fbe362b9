//! Prometheus and promtool, for the tests of `hsatop serve`.

use anyhow::Result;
use xshell::{Shell, cmd};

use super::cached;
use super::packages::apt_update;

/// Unpacked, because installing the package would start a server.
pub fn install(sh: &Shell) -> Result<()> {
    cached(
        sh,
        "prometheus",
        "Debian's Prometheus and promtool",
        |prefix| {
            let _inside = sh.push_dir(sh.create_dir(prefix.join("debs"))?);
            apt_update(sh)?;
            cmd!(sh, "apt-get download -qq prometheus/bookworm").run()?;
            let deb = sh.read_dir(".")?;
            Ok(cmd!(sh, "dpkg-deb --extract {deb...} {prefix}")
                .quiet()
                .run()?)
        },
    )?;
    Ok(())
}

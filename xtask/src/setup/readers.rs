//! Other people's readers of the formats that `hsatop export` writes.

use anyhow::Result;
use xshell::{Shell, cmd};

use super::packages::apt_update;
use super::{apt_install, cached};

pub fn install(sh: &Shell) -> Result<()> {
    apt_install(sh, &["chromium", "python3-pip", "sqlite3", "zstd"])?;
    let version = "DuckDB 1.5.6 and Perfetto 0.59.1's schema";
    cached(sh, "readers", version, |target| {
        let packages = ["duckdb-cli==1.5.6", "perfetto==0.59.1", "protobuf>=6.31"];
        let install = cmd!(sh, "python3 -m pip install --quiet --target {target}");
        Ok(install.args(packages).run()?)
    })?;
    // Unpacked, as pprof is the only part of Go that is wanted.
    cached(sh, "pprof", "The pprof of Debian's Go", |prefix| {
        let _inside = sh.push_dir(sh.create_dir(prefix.join("debs"))?);
        apt_update(sh)?;
        cmd!(sh, "apt-get download -qq golang-1.19-go/bookworm").run()?;
        let deb = sh.read_dir(".")?;
        Ok(cmd!(sh, "dpkg-deb --extract {deb...} {prefix}")
            .quiet()
            .run()?)
    })?;
    Ok(())
}

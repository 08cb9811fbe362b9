//! Other people's readers of the formats that `hsatop export` writes, and of the manifests.

use anyhow::Result;
use xshell::{Shell, cmd};

use super::bookworm::unpack;
use super::{apt_install, cached, root};

pub fn install(sh: &Shell) -> Result<()> {
    apt_install(sh, &["python3-pip", "sqlite3", "zstd"])?;
    let version = "DuckDB 1.5.6 and Perfetto 0.59.1's schema";
    cached(sh, "readers", version, |target| {
        let packages = ["duckdb-cli==1.5.6", "perfetto==0.59.1", "protobuf>=6.31"];
        let install = cmd!(sh, "python3 -m pip install --quiet --target {target}");
        Ok(install.args(packages).run()?)
    })?;
    cached(sh, "kubernetes", "kubernetes-validate 1.37.0", |target| {
        let install = cmd!(sh, "python3 -m pip install --quiet --target {target}");
        Ok(install.arg("kubernetes-validate==1.37.0").run()?)
    })?;
    // Ubuntu's is a snap, which cannot read the tests' files.
    cached(sh, "chromium", "Debian 13's Chromium", |directory| {
        root::create(sh, directory, root::TRIXIE, &["chromium".to_owned()])
    })?;
    // pprof is the only part of Go that is wanted.
    unpack(sh, "pprof", &["golang-1.19-go"])
}

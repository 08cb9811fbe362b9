//! Other people's readers of the formats that `hsatop export` writes.

use anyhow::Result;
use xshell::{Shell, cmd};

use super::{apt_install, cached, conda_install};

pub fn install(sh: &Shell) -> Result<()> {
    apt_install(sh, &["python3-pip", "sqlite3", "zstd"])?;
    conda_install(sh, "duckdb", &["duckdb-cli=1.5.3"])?;
    cached(sh, "perfetto", "Perfetto 0.59.1's schema", |target| {
        let install = cmd!(sh, "python3 -m pip install --quiet --target {target}");
        Ok(install.args(["perfetto==0.59.1", "protobuf>=6.31"]).run()?)
    })?;
    Ok(())
}

//! The releases of CPython whose stacks the tests read, and py-spy, which reads them too.

use anyhow::Result;
use xshell::{Shell, cmd};

use super::{apt_install, cached, conda_install};

/// The first is one that hsatop does not know.
const RELEASES: [&str; 7] = ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14"];
const PY_SPY: &str = "py-spy==0.4.3";

pub fn install(sh: &Shell) -> Result<()> {
    for release in RELEASES {
        let package = format!("python={release}");
        conda_install(sh, &format!("python-{release}"), &[&package])?;
    }
    apt_install(sh, &["python3-pip"])?;
    cached(sh, "py-spy", PY_SPY, |target| {
        Ok(cmd!(
            sh,
            "python3 -m pip install --quiet --target {target} {PY_SPY}"
        )
        .run()?)
    })?;
    Ok(())
}

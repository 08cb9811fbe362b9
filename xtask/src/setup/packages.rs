//! The machine's own packages, and conda-forge's.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use super::{cached, is_on_path};

/// A command that runs `program` as root, through sudo if need be.
pub fn as_root<'a>(sh: &'a Shell, program: &str) -> Result<Cmd<'a>> {
    Ok(match is_root(sh)? {
        true => cmd!(sh, "{program}"),
        false => cmd!(sh, "sudo {program}"),
    })
}

fn is_root(sh: &Shell) -> Result<bool> {
    Ok(cmd!(sh, "id -u").quiet().read()? == "0")
}

/// Installs those of the packages that the system lacks. Each must have this name on Debian 12,
/// Debian 13 and Ubuntu 24.04.
pub fn apt_install(sh: &Shell, packages: &[&str]) -> Result<()> {
    if !is_on_path(sh, "apt-get") {
        eprintln!("no apt here: assuming that the equivalents of {packages:?} are installed");
        return Ok(());
    }
    let missing: Vec<&str> = packages
        .iter()
        .copied()
        .filter(|name| !is_installed(sh, name))
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("installing with apt: {}", missing.join(" "));
    as_root(sh, "apt-get")?.args(["update", "-qq"]).run()?;
    as_root(sh, "env")?
        .args([
            "DEBIAN_FRONTEND=noninteractive",
            "apt-get",
            "install",
            "-qq",
            "--no-install-recommends",
            // Unattended upgrades may hold it.
            "-oDPkg::Lock::Timeout=300",
        ])
        .args(missing)
        .run()
        .context(
            "apt could not install these: use Debian 12 or 13, or Ubuntu 24.04 with `universe`",
        )
}

fn is_installed(sh: &Shell, package: &str) -> bool {
    let format = "${db:Status-Status}";
    let query = cmd!(sh, "dpkg-query --show --showformat {format} {package}");
    query
        .quiet()
        .ignore_stderr()
        .read()
        .is_ok_and(|status| status.starts_with("installed"))
}

/// Makes `.cache/NAME` a conda environment; `arguments` are packages and options of `create`.
pub fn conda_install(sh: &Shell, name: &str, arguments: &[&str]) -> Result<PathBuf> {
    cached(
        sh,
        name,
        &format!("conda-forge's {}", arguments.join(" ")),
        |prefix| {
            let conda = ["micromamba", "mamba", "conda"]
                .into_iter()
                .find(|program| is_on_path(sh, program))
                .context("this comes from conda-forge: put micromamba, mamba or conda on PATH")?;
            let create = cmd!(sh, "{conda} create --yes --quiet --prefix {prefix}");
            Ok(create
                .args(["--override-channels", "-c", "conda-forge"])
                .args(arguments)
                .run()?)
        },
    )
}

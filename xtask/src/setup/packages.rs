//! Debian's packages and conda-forge's.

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

/// Installs those of the packages that the system lacks.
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
    apt_update(sh)?;
    as_root(sh, "env")?
        .args([
            "DEBIAN_FRONTEND=noninteractive",
            "apt-get",
            "install",
            "-qq",
            "--no-install-recommends",
        ])
        .args(missing)
        .run()
        .context("apt could not install these; the project is tested on Debian 12")
}

pub fn apt_update(sh: &Shell) -> Result<()> {
    Ok(as_root(sh, "apt-get")?.args(["update", "-qq"]).run()?)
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

/// Makes `.cache/NAME` of the files of Debian's packages.
pub fn unpack(sh: &Shell, name: &str, packages: &[&str]) -> Result<()> {
    let version = format!("Debian's {}", packages.join(" "));
    cached(sh, name, &version, |prefix| {
        let _inside = sh.push_dir(sh.create_dir(prefix.join("debs"))?);
        apt_update(sh)?;
        let packages = packages.iter().map(|name| format!("{name}/bookworm"));
        cmd!(sh, "apt-get download -qq {packages...}").run()?;
        for deb in sh.read_dir(".")? {
            cmd!(sh, "dpkg-deb --extract {deb} {prefix}")
                .quiet()
                .run()?;
        }
        Ok(())
    })?;
    Ok(())
}

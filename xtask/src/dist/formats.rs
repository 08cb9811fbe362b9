//! Each function packs a binary into the directory `dist`, and returns the package.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use super::debian;
use super::tree::{lay_out, set_modes};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn tarball(sh: &Shell, binary: &Path, dist: &Path) -> Result<PathBuf> {
    let directory = lay_out(sh, binary)?;
    let tree = directory.path();
    set_modes(sh, tree)?;
    let name = format!("hsatop-{VERSION}-x86_64");
    let package = dist.join(format!("{name}.tar.gz"));
    let rename = format!("s/^usr/{name}/");
    cmd!(
        sh,
        "tar -czf {package} --owner=0 --group=0 --transform {rename} -C {tree} usr"
    )
    .run()?;
    Ok(package)
}

pub fn rpm(sh: &Shell, binary: &Path, dist: &Path) -> Result<PathBuf> {
    let (tree, work) = (lay_out(sh, binary)?, sh.create_temp_dir()?);
    set_modes(sh, tree.path())?;
    let name = format!("hsatop-{VERSION}-1.x86_64.rpm");
    let definitions = [
        format!("hsatop_version {VERSION}"),
        format!("hsatop_tree {}", tree.path().display()),
        format!("_topdir {}", work.path().display()),
        format!("_dbpath {}/database", work.path().display()),
        format!("_rpmdir {}", dist.display()),
        format!("_rpmfilename {name}"),
    ];
    let definitions = definitions
        .iter()
        .flat_map(|definition| ["--define", definition]);
    cmd!(
        sh,
        "rpmbuild --quiet -bb {definitions...} packaging/hsatop.spec"
    )
    .run()?;
    Ok(dist.join(name))
}

pub fn deb(sh: &Shell, binary: &Path, dist: &Path) -> Result<PathBuf> {
    let directory = lay_out(sh, binary)?;
    let tree = directory.path();
    debian::follow_policy(sh, tree)?;
    set_modes(sh, tree)?;
    let package = dist.join(format!("hsatop_{VERSION}_amd64.deb"));
    cmd!(
        sh,
        "dpkg-deb --root-owner-group -Zgzip -z6 --build {tree} {package}"
    )
    .run()?;
    Ok(package)
}

//! Each function packs a binary into the directory `dist`, and returns the package.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use super::tree::{lay_out, set_modes};

const VERSION: &str = env!("CARGO_PKG_VERSION");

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
    follow_debian_layout(sh, &tree.join("usr/share"))?;
    write_control_files(sh, tree)?;
    set_modes(sh, tree)?;
    let package = dist.join(format!("hsatop_{VERSION}_amd64.deb"));
    cmd!(
        sh,
        "dpkg-deb --root-owner-group -Zgzip -z6 --build {tree} {package}"
    )
    .run()?;
    Ok(package)
}

fn follow_debian_layout(sh: &Shell, share: &Path) -> Result<()> {
    let zsh = share.join("zsh");
    std::fs::rename(zsh.join("site-functions"), zsh.join("vendor-completions"))?;
    // Images that leave out documentation keep this one file.
    let manual = share.join("doc/hsatop");
    let [own, others] =
        ["LICENSE", super::notices::FILE].map(|name| sh.read_file(manual.join(name)));
    Ok(sh.write_file(manual.join("copyright"), own? + "\n" + &others?)?)
}

fn write_control_files(sh: &Shell, tree: &Path) -> Result<()> {
    let control = tree.join("DEBIAN");
    cmd!(sh, "cp -r packaging/debian {control}").quiet().run()?;
    let _inside = sh.push_dir(tree);
    let sums = cmd!(sh, "find usr -type f -exec md5sum").args(["{}", "+"]);
    sh.write_file("DEBIAN/md5sums", sums.quiet().read()? + "\n")?;
    let usage = cmd!(sh, "du -sk --apparent-size usr").quiet().read()?;
    let fields = sh
        .read_file("DEBIAN/control")?
        .replace("@VERSION@", VERSION)
        .replace("@KIB@", usage.trim_end_matches("\tusr"));
    Ok(sh.write_file("DEBIAN/control", fields)?)
}

//! The tarball, the .deb and the .rpm.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::setup;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const OLDEST_GLIBC: (u32, u32) = (2, 28);

#[derive(clap::Args)]
pub struct Args {
    /// Then unpack each package outside the checkout, and watch, attach and record with it
    #[arg(long)]
    check: bool,
}

pub fn run(sh: &Shell, args: &Args) -> Result<()> {
    setup::for_build(sh)?;
    setup::apt_install(sh, &["binutils", "cpio", "rpm"])?;
    sh.remove_path("target/dist")?;
    let dist = sh.create_dir("target/dist")?;
    let work = sh.create_temp_dir()?;
    let binary = link_for_old_glibc(sh)?;
    let tree = sh.create_dir(work.path().join("tree"))?;
    lay_out(sh, &binary, &tree.join("usr"))?;
    let packages = [
        tarball(sh, &tree, &dist)?,
        rpm(sh, &tree, work.path(), &dist)?,
        deb(sh, &tree, &dist)?,
    ];
    for package in &packages {
        println!("{}", package.display());
    }
    if args.check {
        setup::for_tests(sh)?;
        packages.iter().try_for_each(|package| check(sh, package))?;
    }
    Ok(())
}

/// libelf and zlib are linked statically, so that only glibc and libgcc need be installed.
fn link_for_old_glibc(sh: &Shell) -> Result<PathBuf> {
    let sysroot = sh
        .current_dir()
        .join(".cache/sysroot-2.28/x86_64-conda-linux-gnu/sysroot");
    let archives = sh.create_dir("target/static-libraries")?;
    for name in ["libelf.a", "libz.a"] {
        sh.copy_file(
            cmd!(sh, "cc -print-file-name={name}").quiet().read()?,
            &archives,
        )?;
    }
    cmd!(
        sh,
        "cargo rustc --locked --release --package hsatop --bin hsatop --"
    )
    .arg(format!("-Clink-arg=--sysroot={}", sysroot.display()))
    // This machine's libgcc needs this machine's glibc; the one installed elsewhere will not.
    .arg("-Clink-arg=-Wl,--allow-shlib-undefined")
    .arg(format!("-L{}", archives.display()))
    .arg(format!("-L{}/usr/lib64", sysroot.display()))
    .run()?;
    let binary = sh.current_dir().join("target/release/hsatop");
    let needed = newest_glibc(
        &cmd!(sh, "objdump --private-headers {binary}")
            .quiet()
            .read()?,
    );
    ensure!(
        needed <= Some(OLDEST_GLIBC),
        "the binary needs glibc {needed:?}: build on Debian 12"
    );
    Ok(binary)
}

fn newest_glibc(headers: &str) -> Option<(u32, u32)> {
    let version = |word: &str| {
        let mut numbers = word.strip_prefix("GLIBC_")?.split('.').map(str::parse);
        numbers.next()?.ok().zip(numbers.next()?.ok())
    };
    headers.split_whitespace().filter_map(version).max()
}

fn lay_out(sh: &Shell, binary: &Path, prefix: &Path) -> Result<()> {
    let share = prefix.join("share");
    sh.copy_file(binary, sh.create_dir(prefix.join("bin"))?)?;
    sh.copy_file(
        "packaging/hsatop.service",
        sh.create_dir(prefix.join("lib/systemd/system"))?,
    )?;
    let (manual, data) = (
        sh.create_dir(share.join("doc/hsatop"))?,
        sh.create_dir(share.join("hsatop"))?,
    );
    cmd!(sh, "cp -r README.md LICENSE docs {manual}")
        .quiet()
        .run()?;
    cmd!(sh, "cp -r packaging/alerts packaging/grafana {data}")
        .quiet()
        .run()?;

    let pages = share.join("man/man1");
    cmd!(sh, "{binary} man-pages {pages}").quiet().run()?;
    cmd!(sh, "gzip --no-name --recursive {pages}")
        .quiet()
        .run()?;
    for (shell, file) in [
        ("bash", "bash-completion/completions/hsatop"),
        ("fish", "fish/vendor_completions.d/hsatop.fish"),
        ("zsh", "zsh/site-functions/_hsatop"),
    ] {
        let script = cmd!(sh, "{binary} completions {shell}").quiet().read()?;
        sh.write_file(share.join(file), script + "\n")?;
    }
    Ok(cmd!(sh, "chmod -R u=rwX,go=rX {prefix}/..").quiet().run()?)
}

fn tarball(sh: &Shell, tree: &Path, dist: &Path) -> Result<PathBuf> {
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

fn rpm(sh: &Shell, tree: &Path, work: &Path, dist: &Path) -> Result<PathBuf> {
    let name = format!("hsatop-{VERSION}-1.x86_64.rpm");
    let definitions = [
        format!("hsatop_version {VERSION}"),
        format!("hsatop_tree {}", tree.display()),
        format!("_topdir {}/rpm", work.display()),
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

/// Changes the tree, so it comes last.
fn deb(sh: &Shell, tree: &Path, dist: &Path) -> Result<PathBuf> {
    let control = sh
        .read_file("packaging/control")?
        .replace("@VERSION@", VERSION);
    sh.write_file(tree.join("DEBIAN/control"), control)?;
    let zsh = tree.join("usr/share/zsh");
    std::fs::rename(zsh.join("site-functions"), zsh.join("vendor-completions"))?;
    let package = dist.join(format!("hsatop_{VERSION}_amd64.deb"));
    cmd!(
        sh,
        "dpkg-deb --root-owner-group -Zgzip --build {tree} {package}"
    )
    .run()?;
    Ok(package)
}

fn check(sh: &Shell, package: &Path) -> Result<()> {
    let directory = sh.create_temp_dir()?;
    let root = directory.path();
    let prefix = sh.create_dir(root.join("usr"))?;
    match package.extension().and_then(|extension| extension.to_str()) {
        Some("deb") => cmd!(sh, "dpkg-deb --extract {package} {root}").run()?,
        Some("rpm") => {
            let archive = cmd!(sh, "rpm2cpio {package}").output()?.stdout;
            cmd!(sh, "cpio --quiet -id -D {root}")
                .stdin(archive)
                .run()?;
        }
        _ => cmd!(sh, "tar -xf {package} --strip-components=1 -C {prefix}").run()?,
    }
    let _binary = sh.push_env("HSATOP_BIN", prefix.join("bin/hsatop"));
    crate::test::end_to_end(sh, &["spine", "doctor"])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn glibc_versions_compare_as_numbers() {
        let headers = "0x1 GLIBC_2.9\n0x2 GLIBC_2.28\n0x3 GLIBC_2.3.4\n0x4 GCC_4.2.0";
        assert_eq!(newest_glibc(headers), Some((2, 28)));
    }
}

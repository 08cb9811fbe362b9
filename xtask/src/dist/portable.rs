//! A binary that runs on RHEL 8 and later.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

/// What the smallest RHEL 8 has: glibc and libgcc.
const LIBRARIES: [&str; 8] = [
    "ld-linux-x86-64.so.2",
    "libc.so.6",
    "libdl.so.2",
    "libgcc_s.so.1",
    "libm.so.6",
    "libpthread.so.0",
    "librt.so.1",
    "libutil.so.1",
];
/// The newest symbol versions in those.
const VERSIONS: [&str; 2] = ["GCC_7.0.0", "GLIBC_2.28"];

pub fn build(sh: &Shell) -> Result<PathBuf> {
    let sysroot = sh
        .current_dir()
        .join(".cache/sysroot-2.28/x86_64-conda-linux-gnu/sysroot");
    // libbpf asks for these two, and hsatop calls nothing that uses them. As shared libraries, a
    // use would show in the check, and not put libelf's LGPL code into the binary unnoticed.
    let libraries = sh.create_dir("target/shared-libraries")?;
    for name in ["libelf.so", "libz.so"] {
        let found = cmd!(sh, "cc -print-file-name={name}").quiet().read()?;
        sh.copy_file(found, libraries.join(name))?;
    }
    cmd!(
        sh,
        "cargo rustc --locked --release --package hsatop --bin hsatop --"
    )
    .arg(format!("-Clink-arg=--sysroot={}", sysroot.display()))
    // This machine's libraries need this machine's glibc; those installed elsewhere will not.
    .arg("-Clink-arg=-Wl,--allow-shlib-undefined")
    .arg(format!("-L{}", libraries.display()))
    .arg(format!("-L{}/usr/lib64", sysroot.display()))
    .run()?;
    Ok(sh.current_dir().join("target/release/hsatop"))
}

/// Refuses a binary that needs more than RHEL 8 has, or whose embedded library does.
pub fn check(sh: &Shell, binary: &Path) -> Result<()> {
    let work = sh.create_temp_dir()?;
    let library = work.path().join("libhsatop_inject.so");
    cmd!(sh, "{binary} library -o {library}").quiet().run()?;
    for (file, what) in [(binary, "the binary"), (&library, "its injected library")] {
        let headers = cmd!(sh, "objdump --private-headers {file}")
            .env("LC_ALL", "C")
            .quiet()
            .read()?;
        let lacking = lacking(&headers).join(", ");
        ensure!(
            lacking.is_empty(),
            "{what} needs {lacking}, but a package may need only RHEL 8's glibc and libgcc: let \
             `cargo xtask dist` build it, on Debian 12"
        );
    }
    Ok(())
}

fn lacking(headers: &str) -> Vec<&str> {
    let (dynamic, versions) = headers
        .split_once("Version References:")
        .unwrap_or((headers, ""));
    let libraries = dynamic
        .lines()
        .filter_map(|line| Some(line.trim().strip_prefix("NEEDED")?.trim()))
        .filter(|library| !LIBRARIES.contains(library));
    let versions = versions
        .lines()
        .filter_map(|line| line.trim().strip_prefix("0x")?.rsplit(' ').next())
        .filter(|version| !is_provided(version));
    Vec::from_iter(BTreeSet::from_iter(libraries.chain(versions)))
}

fn is_provided(version: &str) -> bool {
    parse(version).is_some_and(|(family, needed)| {
        let mut newest = VERSIONS.into_iter().filter_map(parse);
        newest.any(|newest| newest.0 == family && needed <= newest.1)
    })
}

fn parse(version: &str) -> Option<(&str, Vec<u32>)> {
    let (family, numbers) = version.split_once('_')?;
    let numbers = numbers.split('.').map(|number| number.parse().ok());
    Some((family, numbers.collect::<Option<_>>()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_libraries_and_newer_versions_are_named() {
        let headers = "Dynamic Section:
  NEEDED               libc.so.6
  NEEDED               libstdc++.so.6
Version References:
  required from libc.so.6:
    0x0d696919 0x00 02 GLIBC_2.9
    0x06969188 0x00 03 GLIBC_2.28
    0x069691b4 0x00 04 GLIBC_2.34
    0x00fd0e42 0x00 05 GLIBC_ABI_DT_RELR
    0x09276060 0x00 06 GCC_4.2.0";
        assert_eq!(
            lacking(headers),
            ["GLIBC_2.34", "GLIBC_ABI_DT_RELR", "libstdc++.so.6"]
        );
    }
}

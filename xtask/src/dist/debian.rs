//! What Debian's policy asks of the .deb, beyond the files that every package holds.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::formats::VERSION;
use super::notices;

const MAINTAINER: &str = "The hsatop maintainers <maintainers@hsatop.invalid>";
const APACHE_TERMS: [&str; 2] = [
    "TERMS AND CONDITIONS FOR USE, REPRODUCTION, AND DISTRIBUTION",
    "END OF TERMS AND CONDITIONS",
];
const OVERRIDES: &str = "\
# No libyaml is in it. The crate yaml-rust2 has the error message by which lintian knows libyaml.
hsatop: embedded-library libyaml [usr/bin/hsatop]
";

pub fn follow_policy(sh: &Shell, tree: &Path) -> Result<()> {
    let share = tree.join("usr/share");
    let zsh = share.join("zsh");
    std::fs::rename(zsh.join("site-functions"), zsh.join("vendor-completions"))?;
    cmd!(sh, "strip --remove-section=.comment {tree}/usr/bin/hsatop")
        .quiet()
        .run()?;
    sh.write_file(share.join("lintian/overrides/hsatop"), OVERRIDES)?;
    let manual = share.join("doc/hsatop");
    write_copyright(sh, &manual)?;
    write_changelog(sh, &manual)?;
    write_control_files(sh, tree)
}

/// Images that leave out documentation keep this one file, so it has every notice.
fn write_copyright(sh: &Shell, manual: &Path) -> Result<()> {
    let [own, others] = ["LICENSE", notices::FILE].map(|name| sh.read_file(manual.join(name)));
    let mut text = own? + "\n" + &others?;
    let [first, last] = APACHE_TERMS;
    while let Some(start) = text.find(first) {
        let terms = &text[start..];
        // A copy may stop short of its last line.
        let ends = [
            terms.find(last).map(|at| at + last.len()),
            terms.find(notices::RULE),
        ];
        let length = ends.into_iter().flatten().min().unwrap_or(terms.len());
        let pointer = "Its terms are in /usr/share/common-licenses/Apache-2.0.\n";
        text.replace_range(start..start + length, pointer);
    }
    Ok(sh.write_file(manual.join("copyright"), text)?)
}

fn write_changelog(sh: &Shell, manual: &Path) -> Result<()> {
    let (file, date) = (
        manual.join("changelog"),
        cmd!(sh, "date -R").quiet().read()?,
    );
    let entry = format!(
        "hsatop ({VERSION}) unstable; urgency=medium\n\n  \
         * See CHANGELOG.md, beside this file.\n\n -- {MAINTAINER}  {date}\n"
    );
    sh.write_file(&file, entry)?;
    Ok(cmd!(sh, "gzip --best --no-name {file}").quiet().run()?)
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
        .replace("@MAINTAINER@", MAINTAINER)
        .replace("@KIB@", usage.trim_end_matches("\tusr"));
    Ok(sh.write_file("DEBIAN/control", fields)?)
}

/// By Debian's rules, also where the machine's lintian is Ubuntu's.
pub fn lint(sh: &Shell, deb: &Path) -> Result<()> {
    let lintian = cmd!(
        sh,
        "lintian --no-cfg --allow-root --profile debian --fail-on error {deb}"
    );
    lintian.run().context("lintian finds an error in the .deb")
}

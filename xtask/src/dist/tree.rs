//! The files that every package holds.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, TempDir, cmd};

use super::notices;

/// A new directory with `usr` in it.
pub fn lay_out(sh: &Shell, binary: &Path) -> Result<TempDir> {
    let tree = sh.create_temp_dir()?;
    let prefix = tree.path().join("usr");
    let share = prefix.join("share");
    sh.copy_file(binary, sh.create_dir(prefix.join("bin"))?)?;
    let units = sh.create_dir(prefix.join("lib/systemd/system"))?;
    sh.copy_file("packaging/hsatop.service", units)?;
    let data = sh.create_dir(share.join("hsatop"))?;
    cmd!(
        sh,
        "cp -r packaging/alerts packaging/grafana packaging/kubernetes packaging/slurm packaging/systemd {data}"
    )
    .quiet()
    .run()?;
    let manual = sh.create_dir(share.join("doc/hsatop"))?;
    cmd!(sh, "cp -r README.md CHANGELOG.md LICENSE docs {manual}")
        .quiet()
        .run()?;
    notices::write(sh, &manual)?;
    generate(sh, binary, &share)?;
    Ok(tree)
}

/// Man pages and completions.
fn generate(sh: &Shell, binary: &Path, share: &Path) -> Result<()> {
    let pages = share.join("man/man1");
    cmd!(sh, "{binary} man-pages {pages}").quiet().run()?;
    cmd!(sh, "gzip --best --no-name --recursive {pages}")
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
    Ok(())
}

/// Whatever the builder's umask.
pub fn set_modes(sh: &Shell, tree: &Path) -> Result<()> {
    Ok(cmd!(sh, "chmod -R u=rwX,go=rX,a-s {tree}").quiet().run()?)
}

//! hsatop as `cargo install --git` builds it, from the last commit.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

/// Returns the binary, which is below `root`.
pub fn install(sh: &Shell, root: &Path) -> Result<PathBuf> {
    let checkout = sh.current_dir();
    let (url, tools) = (
        format!("file://{}", checkout.display()),
        checkout.join(".cache"),
    );
    let commit = cmd!(sh, "git rev-parse HEAD").quiet().read()?;
    let target = target_with_dependencies(sh)?;
    let _outside = sh.push_dir(root);
    let install = cmd!(
        sh,
        "cargo install --locked --git {url} --rev {commit} hsatop --root {root} --target-dir {target}"
    );
    let path = format!("{}/bpf-linker/bin:{}", tools.display(), sh.var("PATH")?);
    // The tools are found as a user's are, unless rustup could not add Rust's source.
    let install = match tools.join("rust-src").exists() {
        true => install.env("HSATOP_TOOLS", &tools),
        false => install.env("PATH", path).env_remove("HSATOP_TOOLS"),
    };
    install.run()?;
    sh.remove_path(target)?;
    Ok(root.join("bin/hsatop"))
}

/// A target directory with what the release build has compiled of others' crates, to save minutes.
/// It may have none of ours, as cargo would take those for the commit's without looking.
fn target_with_dependencies(sh: &Shell) -> Result<PathBuf> {
    let target = sh.current_dir().join("target/from-git");
    sh.remove_path(&target)?;
    sh.create_dir(&target)?;
    if sh.path_exists("target/release") {
        cmd!(sh, "cp -a target/CACHEDIR.TAG target/release {target}").run()?;
        cmd!(
            sh,
            "cargo clean --release --workspace --target-dir {target}"
        )
        .run()?;
    }
    Ok(target)
}

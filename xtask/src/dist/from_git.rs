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
    // With the checkout's target directory, only hsatop's own crates are compiled again.
    let _outside = sh.push_dir(root);
    let install = cmd!(
        sh,
        "cargo install --locked --git {url} --rev {commit} hsatop --root {root} --target-dir {checkout}/target"
    );
    let path = format!("{}/bpf-linker/bin:{}", tools.display(), sh.var("PATH")?);
    // The tools are found as a user's are, unless rustup could not add Rust's source.
    let install = match tools.join("rust-src").exists() {
        true => install.env("HSATOP_TOOLS", &tools),
        false => install.env("PATH", path).env_remove("HSATOP_TOOLS"),
    };
    install.run()?;
    Ok(root.join("bin/hsatop"))
}

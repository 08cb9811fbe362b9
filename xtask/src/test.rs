//! All that CI runs.

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{PushEnv, Shell, cmd};

use crate::setup;

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose names contain this, and no lints
    filter: Option<String>,
}

pub fn run(sh: &Shell, Args { filter }: &Args) -> Result<()> {
    setup::for_tests(sh)?;
    if filter.is_none() {
        lint(sh)?;
    }
    cmd!(sh, "cargo build --locked").run()?;
    let _as_root = run_tests_as_root(sh);
    Ok(cmd!(sh, "cargo test --locked --no-fail-fast {filter...}").run()?)
}

/// The tests on those real programs that are too large for CI.
pub fn large_programs(sh: &Shell) -> Result<()> {
    setup::for_workloads(sh)?;
    setup::large_programs(sh)?;
    cmd!(sh, "cargo build --locked --package hsatop").run()?;
    end_to_end(sh, &["programs"], &["--ignored"])
}

/// Runs these files of `tests/e2e/tests`, with these options of the test harness.
pub fn end_to_end(sh: &Shell, files: &[&str], options: &[&str]) -> Result<()> {
    let files = files.iter().flat_map(|file| ["--test", file]);
    let _as_root = run_tests_as_root(sh);
    Ok(cmd!(sh, "cargo test --locked {files...} -- {options...}").run()?)
}

/// Builds this file of `tests/e2e/tests`.
pub fn program(sh: &Shell, file: &str) -> Result<String> {
    let build = cmd!(
        sh,
        "cargo test --locked --test {file} --no-run --message-format=json-render-diagnostics"
    );
    let messages = build.quiet().read()?;
    let mut messages = serde_json::Deserializer::from_str(&messages).into_iter::<Value>();
    let found = messages.find_map(|message| {
        let message = message.ok().filter(|it| it["target"]["name"] == file)?;
        Some(message["executable"].as_str()?.to_owned())
    });
    found.context("cargo built no test program")
}

pub fn lint(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo clippy --locked --all-targets -- -D warnings").run()?;
    // Checking needs no BPF target, but the programs use an unstable feature and cannot unwind.
    let target_arch = r#"--cfg=bpf_target_arch="x86_64""#;
    cmd!(
        sh,
        "cargo clippy --locked --package tracer-ebpf --profile ebpf -- -D warnings {target_arch}"
    )
    .env("RUSTC_BOOTSTRAP", "1")
    .run()?;
    let ruff = setup::conda_install(sh, "ruff", &["ruff=0.16"])?;
    cmd!(sh, "{ruff}/bin/ruff format --no-cache --check").run()?;
    cmd!(sh, "{ruff}/bin/ruff check --no-cache").run()?;
    let tools = setup::conda_install(sh, "cargo-deny", &["cargo-deny=0.19"])?;
    Ok(cmd!(
        sh,
        "{tools}/bin/cargo-deny --locked check licenses bans sources"
    )
    .run()?)
}

fn run_tests_as_root(sh: &Shell) -> PushEnv<'_> {
    let runner = sh.current_dir().join("tests/runner.sh");
    sh.push_env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER", runner)
}

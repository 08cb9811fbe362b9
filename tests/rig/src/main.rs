//! Runs workloads, the demo and the benchmarks on the simulated driver.

mod bench;
mod demo;
mod demo_shell;
mod run;

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode};
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Parser;

#[derive(Parser)]
enum Task {
    Run(run::Args),
    Demo(demo::Args),
    Bench(bench::Args),
}

fn main() -> Result<ExitCode> {
    match Task::parse() {
        Task::Run(args) => run::run(&args),
        Task::Demo(args) => demo::run(&args),
        Task::Bench(args) => bench::run(&args),
    }
}

/// Runs a command on our terminal, and returns its status as a shell would. Ctrl-C is left to
/// the command, so that the machine is cleared away after it.
fn foreground(command: &mut Command, on_start: impl FnOnce(u32)) -> Result<ExitCode> {
    signal_hook::flag::register(signal_hook::consts::SIGINT, Arc::default())?;
    let mut child = e2e::enter_root(command)
        .spawn()
        .with_context(|| format!("cannot start {}", command.get_program().display()))?;
    on_start(child.id());
    let status = child.wait()?;
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(ExitCode::from(code.unwrap_or(1) as u8))
}

//! `hsatop stacks`: where each thread is, without stopping or attaching to anything.

use std::io;

use anyhow::{Result, ensure};
use clap::value_parser;

use hsatop_event::Pid;
use hsatop_model::folding;
use hsatop_view::{json, stacks};

#[derive(Debug, clap::Args)]
pub struct StacksArgs {
    /// Only these processes, or those of their descendants that use a GPU
    #[arg(value_name = "PID", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(Pid).range(1..=i64::from(i32::MAX)))]
    pids: Vec<Pid>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &StacksArgs) -> Result<()> {
    let processes = hsatop_collect::read_stacks(&args.pids)?;
    ensure!(
        !processes.is_empty(),
        "no process that hsatop may read uses the HSA runtime; run it with sudo, or give a PID"
    );
    let (folded, mut out) = (folding::fold(&processes), io::stdout().lock());
    let has_any = folded.iter().any(|stack| !stack.frames.is_empty());
    if args.json {
        let listing = serde_json::json!({ "processes": processes, "stacks": folded });
        json::write(&mut out, &listing)?;
    } else {
        stacks::write(&mut out, &processes, if has_any { &folded } else { &[] })?;
    }
    ensure!(
        has_any,
        "no stack could be read; run hsatop with sudo, and in a container with --privileged"
    );
    Ok(())
}

//! `hsatop stacks`: where each thread is, without stopping or attaching to anything.

use std::io;

use anyhow::{Result, ensure};

use crate::options::ProcessChoice;
use hsatop_model::folding;
use hsatop_view::{json, stacks};

#[derive(Debug, clap::Args)]
pub struct StacksArgs {
    /// Only these pids or names, or those of their descendants that use a GPU
    #[arg(value_name = "PROCESS", value_delimiter = ',')]
    processes: Vec<ProcessChoice>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &StacksArgs) -> Result<()> {
    let pids: Result<Vec<_>> = args
        .processes
        .iter()
        .cloned()
        .map(ProcessChoice::pids)
        .collect();
    let processes = hsatop_collect::read_stacks(&pids?.concat())?;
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

//! Four jobs on two simulated GPUs, and hsatop watching them.

use std::os::unix::fs::symlink;
use std::process::ExitCode;

use anyhow::Result;
use e2e::{Launch, Machine, Process, Rocm};

use crate::foreground;

/// Watch a healthy, a hung, a leaking and a launch-bound job on two simulated GPUs
#[derive(clap::Args)]
pub struct Args {
    /// For hsatop, such as --batch -n 10
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

/// The name of each process, its workload and its step.
const JOBS: [[&str; 3]; 4] = [
    ["train", "demo_jobs", "train gpu=0"],
    ["finetune", "demo_jobs", "wait_for_peer gpu=1"],
    ["serve", "demo_jobs", "serve gpu=1 every=100000000"],
    [
        "decode",
        "hsa_basic",
        "single gpu=1 n=-1 ns=10000 every=100000",
    ],
];

pub fn run(args: &Args) -> Result<ExitCode> {
    eprintln!("starting {} jobs on two simulated GPUs", JOBS.len());
    let machine = Machine::new(Rocm::V6, &["gfx942", "gfx942"]);
    let mut jobs = JOBS
        .iter()
        .map(|[name, workload, _]| start(&machine, name, workload))
        .collect::<Result<Vec<_>>>()?;
    let mut hsatop = machine.hsatop(["--title", "demo: simulated GPUs"]);
    for (job, [.., step]) in jobs.iter_mut().zip(JOBS) {
        job.json();
        job.send(step);
        hsatop.args(["-p", &job.pid_text()]);
    }
    foreground(hsatop.args(&args.arguments), |_| {})
}

fn start(machine: &Machine, name: &str, workload: &str) -> Result<Process> {
    let link = machine.file(name);
    symlink(machine.program(workload), &link)?;
    Ok(machine.command(link).gpu_options("no-log").start())
}

//! Four jobs on two simulated GPUs, and hsatop watching them.

use std::os::unix::fs::symlink;
use std::process::ExitCode;

use anyhow::Result;
use e2e::{Launch, Machine, Process, Rocm};

use crate::{demo_shell, foreground};

/// Watch a healthy, a hung Python, a leaking and a launch-bound job on two simulated GPUs
#[derive(clap::Args)]
pub struct Args {
    /// Open a shell on the simulated machine instead, for the commands of the manual
    #[arg(long, conflicts_with = "arguments")]
    shell: bool,
    /// For hsatop, such as --batch -n 10
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

/// The name of each process, its workload, the step that prepares it and the one that it runs.
#[rustfmt::skip]
const JOBS: [[&str; 4]; 4] = [
    ["train", "demo_jobs", "load gpu=0 gib=96", "train"],
    ["finetune", "finetune.py", "load gpu=1 gib=24", "train"],
    ["serve", "demo_jobs", "load gpu=1 gib=16", "serve every=100000000"],
    ["decode", "hsa_basic", "open gpu=1", "single gpu=1 n=-1 ns=20000 every=1000000"],
];

pub fn run(args: &Args) -> Result<ExitCode> {
    if args.shell {
        return demo_shell::run();
    }
    eprintln!("starting {} jobs on two simulated GPUs", JOBS.len());
    let machine = Machine::new(Rocm::V7, &["gfx942", "gfx942"]);
    let mut jobs = Vec::new();
    for [name, workload, prepare, _] in JOBS {
        let mut job = start(&machine, name, workload)?;
        job.send(prepare);
        jobs.push(job);
    }
    let mut hsatop = machine.hsatop(["--title", "demo: simulated GPUs"]);
    for (job, [.., step]) in jobs.iter_mut().zip(JOBS) {
        job.json_until("its preparation", |reply| reply["step"] != "ready");
        job.send(step);
        hsatop.args(["-p", &job.pid_text()]);
    }
    machine.refresh();
    foreground(hsatop.args(&args.arguments), |_| {})
}

fn start(machine: &Machine, name: &str, workload: &str) -> Result<Process> {
    let link = machine.file(name);
    let mut command = if workload.ends_with(".py") {
        symlink("/usr/bin/python3", &link)?;
        let mut python = machine.script(link, workload);
        python.arg(machine.program("demo_library"));
        python
    } else {
        symlink(machine.program(workload), &link)?;
        machine.command(link)
    };
    Ok(command.gpu_options("no-log").start())
}

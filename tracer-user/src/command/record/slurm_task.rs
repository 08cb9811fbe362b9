//! `srun hsatop record -- COMMAND`. Slurm signals only the task that it started, kills the rest
//! of the step when that ends, and takes its status for the job's. So hsatop stands in for the command.

use std::io::{self, IsTerminal};
use std::{env, process, thread};

use anyhow::Result;
use rustix::process::{Signal, pidfd_send_signal};
use signal_hook::consts::*;
use signal_hook::iterator::Signals;

use hsatop_event::Pid;
use hsatop_target::Target;

pub fn is_this_process() -> bool {
    env::var("SLURM_TASK_PID").is_ok_and(|pid| pid == process::id().to_string())
}

pub fn pass_signals_to(command: Pid) -> Result<()> {
    let command = Target::open(command)?;
    let mut signals = Signals::new([
        SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGURG, SIGXCPU,
    ])?;
    // A terminal sends the signals of its keys to the command too.
    let is_for_us_alone =
        |signal: &i32| !(matches!(*signal, SIGINT | SIGQUIT) && io::stdin().is_terminal());
    thread::spawn(move || {
        for signal in signals
            .forever()
            .filter(is_for_us_alone)
            .filter_map(Signal::from_named_raw)
        {
            pidfd_send_signal(command.pidfd(), signal).ok();
        }
    });
    Ok(())
}

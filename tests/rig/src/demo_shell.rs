//! A shell on a simulated machine, in which the manual's commands can be typed as they stand.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, io};

use anyhow::Result;
use e2e::{Kernel, Launch, Machine, Rocm};

use crate::foreground;

/// Only the first has stochastic PC sampling, and RCCL runs only on the others.
const GPUS: [&str; 3] = ["gfx942", "gfx90a", "gfx90a"];

const START_UP: &str = r#"
PS1='demo$ '
unset HISTFILE
echo "This shell has three simulated GPUs and hsatop, and sees only its own processes."
echo "Its jobs are:" *.py iterate
echo "Leaving it with 'exit' ends them, and deletes $PWD."
"#;

/// It has a pid namespace, so that hsatop sees nothing else and no job outlives it.
pub fn run() -> Result<ExitCode> {
    if let Some(mut isolated) = e2e::isolated_self() {
        return foreground(isolated.args(env::args_os().skip(1)), |_| {});
    }
    let machine = Machine::new(Rocm::V7, &GPUS);
    let home = PathBuf::from(machine.file(""));
    let tools = machine.root().join("bin");
    install_jobs(&machine, &home)?;
    install_tools(&tools)?;
    let start_up = machine.root().join("bashrc");
    fs::write(&start_up, START_UP)?;
    let mut shell = machine.command("bash");
    shell
        .arg("--rcfile")
        .arg(start_up)
        .current_dir(&home)
        .envs(machine.roots())
        .envs(e2e::RCCL_SETTINGS)
        .env("PATH", format!("{}:/usr/bin", tools.display()))
        .env("PYTHONPATH", home.join("site-packages"))
        .gpu_options("no-log");
    foreground(&mut shell, |_| {})
}

fn install_jobs(machine: &Machine, home: &Path) -> io::Result<()> {
    copy_tree(&e2e::repository().join("tests/workloads/python/demo"), home)?;
    let library = home.join("site-packages/demo_library");
    symlink(machine.program("demo_library"), library)?;
    let program = machine.program("demo_kernel");
    let code = format!("target/workloads/hip/demo_kernel.{}.hsaco", GPUS[0]);
    Kernel::install_from(machine, e2e::repository().join(code));
    symlink(program, home.join("iterate"))
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let copy = to.join(entry.file_name());
        match entry.file_type()?.is_dir() {
            true => copy_tree(&entry.path(), &copy)?,
            false => drop(fs::copy(entry.path(), copy)?),
        }
    }
    Ok(())
}

fn install_tools(tools: &Path) -> io::Result<()> {
    fs::create_dir(tools)?;
    symlink(e2e::hsatop_path(), tools.join("hsatop"))?;
    symlink("/usr/bin/python3", tools.join("python"))?;
    // The shell is root's already, and the real sudo would drop the simulator's variables.
    let sudo = tools.join("sudo");
    fs::write(&sudo, "#!/bin/sh\nexec env \"$@\"\n")?;
    fs::set_permissions(sudo, Permissions::from_mode(0o755))
}

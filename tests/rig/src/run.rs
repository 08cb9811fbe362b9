//! One command on a simulated machine.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use e2e::{Launch, Machine, Rocm};

use crate::foreground;

/// Run a command on a simulated machine, which lasts as long as it does
///
/// An argument `@NAME` stands for the workload tests/workloads/NAME.*, built on demand. hsatop
/// finds the machine's driver files by itself when the command, such as a shell, starts it.
#[derive(clap::Args)]
pub struct Args {
    /// The major release of ROCr and HIP
    #[arg(long, default_value = "7", value_parser = ["5", "6", "7"])]
    rocm: String,
    /// The model of each GPU
    #[arg(long, default_value = "gfx90a", value_delimiter = ',')]
    gpus: Vec<String>,
    /// The simulator's options, such as early-fetch,skew=-200000
    #[arg(long, default_value = "")]
    options: String,
    /// Print every packet's true times at the end
    #[arg(long)]
    log: bool,
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let gfx: Vec<&str> = args.gpus.iter().map(String::as_str).collect();
    let rocm = match args.rocm.as_str() {
        "5" => Rocm::V5,
        "6" => Rocm::V6,
        _ => Rocm::V7,
    };
    let machine = Machine::new(rocm, &gfx);
    let resolve = |word: &String| {
        word.strip_prefix('@')
            .map_or_else(|| word.into(), |name| machine.program(name))
    };
    let words: Vec<PathBuf> = args.command.iter().map(resolve).collect();
    let mut command = machine.command(&words[0]);
    command
        .args(&words[1..])
        .envs(machine.roots())
        .gpu_options(&args.options);
    let roots = machine
        .roots()
        .map(|(name, path)| format!("{name}={}", path.display()));
    let code = foreground(&mut command, |pid| {
        eprintln!("started pid {pid}; for hsatop, set {}", roots.join(" "))
    })?;
    if args.log {
        print_log(&machine);
    }
    Ok(code)
}

fn print_log(machine: &Machine) {
    println!("pid\tgpu\tqueue\tindex\tkind\tstart_ns\tend_ns\tbytes\tsymbol");
    for pid in machine.pids() {
        for e2e::Packet {
            gpu,
            queue,
            index,
            kind,
            start_ns,
            end_ns,
            bytes,
            symbol,
            ..
        } in machine.packets(pid)
        {
            println!(
                "{pid}\t{gpu}\t{queue}\t{index}\t{kind:?}\t{start_ns}\t{end_ns}\t{bytes}\t{symbol}"
            );
        }
    }
}

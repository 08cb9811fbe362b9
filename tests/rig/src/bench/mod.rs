//! What hsatop costs, beside its peers. docs/internals/benchmarks.md gives the method.

mod attach;
mod bed;
mod calls;
mod dispatch;
mod earlier;
mod elapsed;
mod hip;
mod hosts;
mod recording;
mod sampled_timing;
mod sampling;
mod scale;
mod service;
mod stacks;
mod starts;
mod table;
mod turns;
mod usage;
mod watch;

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::ValueEnum;

use self::bed::Bed;
use crate::foreground;

/// Measure what hsatop costs, and print it beside the targets
#[derive(clap::Args)]
pub struct Args {
    /// The groups of rows to measure; by default all but llama
    groups: Vec<Group>,
    /// How often to measure each figure
    #[arg(long, default_value = "5", value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Use this machine's real GPUs, named in order, such as gfx90a,gfx90a
    #[arg(long, value_name = "GFX", value_delimiter = ',')]
    hardware: Vec<String>,
    /// Also compare recordings and exports with this hsatop, which was built with its examples
    #[arg(long, value_name = "HSATOP")]
    earlier: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Group {
    /// The default watch, on a HIP loop and on nothing but calls
    Watch,
    /// The error of sampled call counts
    Counts,
    /// A probed and a traced call, beside bpftrace
    Calls,
    /// A timed dispatch, beside an intercept-queue tracer
    Dispatch,
    /// A HIP loop and a graph: attached, and after detaching
    Hip,
    /// The same with rings in GPU memory, beside HIP's own activity records
    DeviceRings,
    /// The cost and the error of --timing sampled
    Sampled,
    /// A HIP loop by the clock, with hsatop's own CPU time
    Elapsed,
    /// llama.cpp's time per token, once `cargo xtask large-programs` has installed it
    Llama,
    /// The sites of CuPy's launches
    Stacks,
    /// The pause and the delay of attaching
    Attach,
    /// The speed and size of recordings
    Recording,
    /// A million PC samples a second, on gfx942
    Sampling,
    /// 64 processes on 8 GPUs
    Machine,
    /// Starting and quitting, with 50 processes against 5
    Quit,
    /// The memory of serve while processes come and go
    Serve,
    /// The viewer of 128 hosts of 8 ranks
    Hosts,
    /// How often a new process has its probes before its first call
    Starts,
    /// Ten times the kernel names, and ten times the duration
    Growth,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    // A simulated machine should hold no other processes than its own.
    if let Some(mut isolated) = e2e::isolated_self().filter(|_| args.hardware.is_empty()) {
        return foreground(isolated.args(env::args_os().skip(1)), |_| {});
    }
    let bed = Bed::new(&args.hardware, args.rounds.into());
    table::heading(&bed);
    let is_chosen = |group: &&Group| match args.groups[..] {
        [] => **group != Group::Llama,
        _ => args.groups.contains(group),
    };
    for group in Group::value_variants().iter().filter(is_chosen) {
        match group {
            Group::Watch => watch::slowdown(&bed),
            Group::Counts => watch::sampled_counts(&bed),
            Group::Calls => calls::beside_bpftrace(&bed),
            Group::Dispatch => dispatch::beside_intercept_queues(&bed),
            Group::Hip => hip::attached_and_after(&bed),
            Group::DeviceRings => hip::beside_activity_records(&bed),
            Group::Sampled => sampled_timing::cost_and_error(&bed),
            Group::Elapsed => elapsed::hip_loop(&bed),
            Group::Llama => elapsed::llama(&bed),
            Group::Quit => scale::start_and_quit(&bed),
            Group::Serve => service::under_churn(&bed),
            Group::Stacks => stacks::on_cupy(&bed),
            Group::Attach => attach::pause_and_delay(&bed),
            Group::Recording => recording::speed_and_size(&bed),
            Group::Sampling => sampling::speed(&bed),
            Group::Machine => scale::many_processes(&bed),
            Group::Hosts => hosts::many_hosts(&bed),
            Group::Starts => starts::races(&bed),
            Group::Growth => scale::names_and_duration(&bed),
        }
    }
    if let Some(hsatop) = &args.earlier {
        earlier::beside(&bed, hsatop);
    }
    Ok(ExitCode::SUCCESS)
}

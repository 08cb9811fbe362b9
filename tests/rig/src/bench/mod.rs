//! What hsatop costs, beside its peers. docs/internals/benchmarks.md gives the method.

mod attach;
mod bed;
mod calls;
mod dispatch;
mod hip;
mod hosts;
mod recording;
mod sampling;
mod scale;
mod stacks;
mod starts;
mod table;
mod turns;
mod usage;
mod watch;

use std::env;
use std::process::ExitCode;

use anyhow::Result;
use clap::ValueEnum;

use self::bed::Bed;
use crate::foreground;

/// Measure what hsatop costs, and print it beside the targets
#[derive(clap::Args)]
pub struct Args {
    /// The groups of rows to measure; all by default
    groups: Vec<Group>,
    /// How often to measure each figure
    #[arg(long, default_value = "5", value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Use this machine's real GPUs, named in order, such as gfx90a,gfx90a
    #[arg(long, value_name = "GFX", value_delimiter = ',')]
    hardware: Vec<String>,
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
    let is_chosen = |group: &&Group| args.groups.is_empty() || args.groups.contains(group);
    for group in Group::value_variants().iter().filter(is_chosen) {
        match group {
            Group::Watch => watch::slowdown(&bed),
            Group::Counts => watch::sampled_counts(&bed),
            Group::Calls => calls::beside_bpftrace(&bed),
            Group::Dispatch => dispatch::beside_intercept_queues(&bed),
            Group::Hip => hip::attached_and_after(&bed),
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
    Ok(ExitCode::SUCCESS)
}

//! The command line's say in counters.

use std::path::PathBuf;

#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[group(id = "counter_args")]
#[command(next_help_heading = "Counters (collecting them implies --attach)")]
pub struct Args {
    /// Hardware counters, metrics or presets to collect for each kernel (see `hsatop counters`)
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    pub counters: Vec<String>,

    /// Sample the counters for the whole GPU at an interval, rather than for each kernel
    #[arg(long)]
    pub device_counters: bool,

    /// Milliseconds between samples of a whole GPU [default: 100]
    #[arg(requires = "device_counters")]
    #[arg(long, value_name = "MS", value_parser = clap::value_parser!(u32).range(10..=60_000))]
    pub counter_interval: Option<u32>,

    /// Add counter packets to any queue, not only to those of HIP and OpenCL. A program that
    /// keeps its own copy of a queue's write index will hang
    #[arg(long)]
    pub counters_any_queue: bool,

    /// The aqlprofile library or its directory, as the target sees it
    #[arg(long, value_name = "PATH", env = "HSATOP_AQLPROFILE")]
    pub aqlprofile: Option<PathBuf>,

    /// Your own counter definitions, in ROCm's YAML or XML; may be repeated
    #[arg(long, value_name = "FILE")]
    pub counter_defs: Vec<PathBuf>,
}

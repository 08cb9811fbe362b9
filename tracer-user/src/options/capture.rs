//! The options that say what an attach captures.

use std::path::PathBuf;

use clap::builder::{PathBufValueParser, TypedValueParser};

use super::inside::InsideArgs;
use hsatop_collect::counters::{CounterConfig, CounterFile};
use hsatop_collect::source::inject::{CaptureConfig, Pattern, StackKinds, TimingLevel};
use hsatop_event::text::printable;
use hsatop_system::warn;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "capture")]
pub struct CaptureArgs {
    /// What gets GPU times
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    timing: Timing,

    /// Which frames to keep of the stack behind each launch, allocation and long wait
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    stacks: Stacks,

    /// Capture only the kernels whose name or symbol matches
    #[arg(long, value_name = "REGEX")]
    kernels: Option<Pattern>,

    /// Capture only while a roctx range whose name matches is open, on any thread
    #[arg(long, value_name = "REGEX")]
    range: Option<Pattern>,

    /// Leave out each process's first N dispatches, of those that --kernels and --range let through
    #[arg(long, value_name = "N")]
    skip: Option<u64>,

    /// Capture N dispatches in each process, and no more
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,

    /// Keep each code object's binary in the recording, for `hsatop extract`
    #[arg(long)]
    code_objects: bool,

    #[command(flatten)]
    counters: CounterArgs,

    #[command(flatten)]
    inside: InsideArgs,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
enum Timing {
    /// Every dispatch, and every batch of packets
    #[default]
    #[value(alias = "kernels")]
    Dispatches,
    /// Only the batches, which is cheaper for large graphs
    Submits,
    /// A random share of the launches, as large as --budget allows; counts and totals are estimates
    Sampled,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
enum Stacks {
    #[default]
    All,
    Python,
    Native,
    None,
}

#[derive(Clone, Debug, clap::Args)]
#[group(id = "counter_args")]
#[command(next_help_heading = "Counters (collecting them implies --attach)")]
struct CounterArgs {
    /// Hardware counters, metrics or presets to collect for each kernel (see `hsatop counters`)
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    counters: Vec<String>,

    /// Collect the counters that an input file of rocprofv3's names: `pmc:` lines, YAML or JSON
    #[arg(long, value_name = "FILE", value_parser = counter_file())]
    counter_file: Option<CounterFile>,

    /// Sample the counters for the whole GPU at an interval, rather than for each kernel
    #[arg(long)]
    device_counters: bool,

    /// The time between samples of a whole GPU; a bare number is milliseconds [default: 100ms]
    #[arg(requires = "device_counters")]
    #[arg(long, value_name = "TIME", value_parser = super::parse_counter_interval)]
    counter_interval: Option<u32>,

    /// Add counter packets to any queue, not only to those of HIP and OpenCL. A program that
    /// keeps its own copy of a queue's write index will hang
    #[arg(long)]
    counters_any_queue: bool,

    /// The aqlprofile library or its directory, as the target sees it
    #[arg(long, value_name = "PATH", env = "HSATOP_AQLPROFILE")]
    aqlprofile: Option<PathBuf>,

    /// Your own counter definitions, in ROCm's YAML or XML; may be repeated
    #[arg(long, value_name = "FILE")]
    counter_defs: Vec<PathBuf>,
}

fn counter_file() -> impl TypedValueParser<Value = CounterFile> {
    PathBufValueParser::new()
        .try_map(|path| CounterFile::read(&path).map_err(|error| format!("{error:#}")))
}

impl From<CaptureArgs> for CaptureConfig {
    fn from(mut args: CaptureArgs) -> Self {
        let file = args.counters.counter_file.take().unwrap_or_default();
        if !file.ignored.is_empty() {
            let keys = Vec::from_iter(file.ignored).join(", ");
            warn!(
                "of --counter-file, only the counters and the kernels to include are used, and not: {}",
                printable(&keys)
            );
        }
        let mut counters = CounterConfig::from(args.counters);
        counters.inside = args.inside.capture();
        (counters.counters).extend(file.counters.into_iter().chain(args.inside.stream_counters));
        Self {
            timing: match args.timing {
                Timing::Dispatches => TimingLevel::Dispatches,
                Timing::Submits => TimingLevel::Submits,
                Timing::Sampled => TimingLevel::Sampled,
            },
            stacks: match args.stacks {
                Stacks::All => StackKinds::All,
                Stacks::Python => StackKinds::Python,
                Stacks::Native => StackKinds::Native,
                Stacks::None => StackKinds::None,
            },
            kernels: args.kernels.or(file.kernels.map(Pattern)),
            range: args.range,
            skip: args.skip,
            count: args.count,
            code_objects: args.code_objects,
            counters,
            comgr: args.inside.comgr,
        }
    }
}

impl From<CounterArgs> for CounterConfig {
    fn from(args: CounterArgs) -> Self {
        Self {
            counters: args.counters,
            device_counters: args.device_counters,
            inside: None,
            counter_interval: args.counter_interval,
            counters_any_queue: args.counters_any_queue,
            aqlprofile: args.aqlprofile,
            counter_defs: args.counter_defs,
        }
    }
}

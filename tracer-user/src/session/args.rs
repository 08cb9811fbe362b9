//! The options that every live command takes.

use std::time::Duration;

use clap::value_parser;

use crate::event::Pid;
use crate::source::driver::Roots;
use crate::source::inject;
use crate::source::probe::CallFilter;

/// Which processes, and how deeply.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct ScopeArgs {
    /// Only this process and its descendants; may be repeated
    #[arg(short = 'p', long = "pid", value_name = "PID", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(Pid).range(1..=i64::from(i32::MAX)))]
    pub pids: Vec<Pid>,

    /// Load a library into each process, for the GPU times of its kernels and copies
    #[arg(long)]
    pub attach: bool,
}

#[derive(Clone, Debug, clap::Parser)]
#[command(about = None, long_about = None)]
pub struct SourceArgs {
    /// Which calls to follow: default, all, none, or globs such as 'hsa_amd_memory_*'
    #[arg(long, value_name = "WHICH", default_value = "default")]
    pub calls: CallFilter,

    /// The share of a process's time that probes on frequent calls may take
    #[arg(long, value_name = "PERCENT", default_value = "1", value_parser = parse_percent)]
    pub budget: f64,

    /// Call a queue stalled when it has work and makes no progress for this long
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = parse_seconds)]
    pub stall_after: Duration,

    /// A caption for the screen and the recording
    #[arg(long, value_name = "TEXT")]
    pub title: Option<String>,

    #[command(flatten)]
    pub roots: Roots,

    #[command(flatten, next_help_heading = "Capture (each implies --attach)")]
    pub capture: inject::Args,
}

impl ScopeArgs {
    /// By `--attach`, or by an option that asks for something that only the inside can give.
    pub fn attaches(&self, sources: &SourceArgs) -> bool {
        let mut asked = sources.capture.clone();
        // This one may come from the environment, and asks for nothing by itself.
        asked.counters.aqlprofile = None;
        self.attach || asked != inject::Args::default()
    }
}

pub fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|s| (0.01..=1e9).contains(s));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("give a number of seconds from 0.01 to 1e9, such as 2.5")
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse::<f64>().ok();
    let valid = percent.filter(|percent| (0.0..=100.0).contains(percent));
    Ok(valid.ok_or("give a percentage from 0 to 100")? / 100.0)
}

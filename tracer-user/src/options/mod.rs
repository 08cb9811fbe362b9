//! The options that several commands take, and the settings that they stand for.

mod capture;
mod hosts;
mod inside;
mod process;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;
use jiff::SignedDuration;
use regex::Regex;

use self::capture::CaptureArgs;
pub use self::hosts::HostArgs;
pub use self::process::ProcessChoice;
use hsatop_collect::CallFilter;
use hsatop_collect::session::{Scope, SourceConfig};
use hsatop_collect::source::driver::Roots;
use hsatop_event::{GpuIndex, Pid};
use hsatop_model::selection::ReportScope;
use hsatop_store::moment::Moment;
use hsatop_store::{Recording, TimeRange};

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

#[derive(Clone, Debug, clap::Args)]
pub struct SourceArgs {
    /// Which calls to follow: default, all, none, or globs such as 'hip*' or 'hsa_amd_memory_*'
    #[arg(long, value_name = "WHICH", default_value = "default")]
    pub calls: CallFilter,

    /// The share of a process's time that probes on frequent calls, stacks, or sampled timing may take
    #[arg(long, value_name = "PERCENT", default_value = "1", value_parser = parse_percent)]
    pub budget: f64,

    /// Call a queue stalled when it has work and makes no progress for this long
    #[arg(long, value_name = "TIME", default_value = "5", value_parser = parse_seconds)]
    pub stall_after: Duration,

    /// A caption for the screen and the recording
    #[arg(long, value_name = "TEXT")]
    pub title: Option<String>,

    #[command(flatten)]
    pub roots: RootArgs,

    #[command(flatten, next_help_heading = "Capture (each implies --attach)")]
    pub capture: CaptureArgs,
}

#[derive(Clone, Debug, clap::Args)]
pub struct RootArgs {
    /// Where sysfs is mounted; in a container, that may be elsewhere than /sys
    #[arg(
        long,
        value_name = "DIR",
        env = "HSATOP_SYSFS_ROOT",
        default_value = "/sys"
    )]
    pub sysfs_root: PathBuf,
    /// The directory that holds the driver's `kfd` device
    #[arg(
        long,
        value_name = "DIR",
        env = "HSATOP_DEV_ROOT",
        default_value = "/dev"
    )]
    pub dev_root: PathBuf,
}

#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct WindowArgs {
    /// Begin at this time: after the start (90, 1.5s, 2h10m), before the end (-30s), on the clock
    /// (03:15, 2026-01-31T03:15:00Z), or a time_ns (@NANOSECONDS)
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<Moment>,
    /// End at this time, given as for --from
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: Option<Moment>,
}

/// The part of a recording to speak of.
#[derive(Clone, Debug, clap::Args)]
pub struct SelectionArgs {
    /// Only this process and its descendants; may be repeated
    #[arg(short = 'p', long = "pid", value_name = "PID", value_delimiter = ',')]
    pids: Vec<Pid>,
    /// Only the work on this GPU; may be repeated
    #[arg(long = "gpu", value_name = "INDEX", value_delimiter = ',')]
    gpus: Vec<GpuIndex>,
    /// List only the kernels whose name or symbol matches, and the gaps beside them
    #[arg(long, value_name = "REGEX")]
    kernels: Option<Regex>,
}

impl From<SelectionArgs> for ReportScope {
    fn from(
        SelectionArgs {
            pids,
            gpus,
            kernels,
        }: SelectionArgs,
    ) -> Self {
        Self {
            pids,
            gpus,
            kernels,
            is_compared: false,
        }
    }
}

impl From<ScopeArgs> for Scope {
    fn from(ScopeArgs { pids, attach }: ScopeArgs) -> Self {
        Self {
            pids,
            attach,
            ..Self::default()
        }
    }
}

impl From<SourceArgs> for SourceConfig {
    fn from(args: SourceArgs) -> Self {
        Self {
            calls: args.calls,
            budget: args.budget,
            stall_after: args.stall_after,
            title: args.title,
            hostname: None,
            roots: args.roots.roots(),
            capture: args.capture.into(),
        }
    }
}

impl RootArgs {
    pub fn roots(&self) -> Roots {
        Roots {
            sysfs_root: self.sysfs_root.clone(),
            dev_root: self.dev_root.clone(),
        }
    }
}

impl WindowArgs {
    pub fn range(self) -> TimeRange {
        TimeRange {
            from: self.from,
            to: self.to,
        }
    }
}

/// A directory stands for the recordings in it, as `record --hosts` leaves them.
pub fn open_recordings(paths: &[PathBuf]) -> anyhow::Result<Vec<Recording>> {
    let mut files = Vec::new();
    for path in paths {
        let Ok(entries) = path.read_dir() else {
            files.push(path.clone());
            continue;
        };
        let within = entries.flatten().map(|entry| entry.path());
        let within =
            BTreeSet::from_iter(within.filter(|it| it.extension() == Some("hsatop".as_ref())));
        anyhow::ensure!(
            !within.is_empty(),
            "{} is a directory, and has no file that ends in .hsatop",
            path.display()
        );
        files.extend(within);
    }
    files.iter().map(|path| Recording::open(path)).collect()
}

/// A length of time with its unit, such as `500ms` or `2h10m`, or a bare number of `unit`s.
fn parse_duration(text: &str, unit: Duration) -> Option<Duration> {
    match text.trim().parse::<f64>() {
        Ok(number) => Duration::try_from_secs_f64(number * unit.as_secs_f64()).ok(),
        Err(_) => (text.trim().to_lowercase().parse::<SignedDuration>().ok()?)
            .try_into()
            .ok(),
    }
}

pub fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = parse_duration(text, Duration::from_secs(1));
    (duration.filter(|it| (0.01..=1e9).contains(&it.as_secs_f64()))).ok_or(
        "give a time of 10ms or more, such as 500ms, 2.5s, 10m or 2h; a bare number is seconds",
    )
}

fn parse_counter_interval(text: &str) -> Result<u32, &'static str> {
    let duration = parse_duration(text, Duration::from_millis(1));
    let milliseconds = duration.map(|it| (it.as_secs_f64() * 1e3).round() as u32);
    (milliseconds.filter(|it| (10..=60_000).contains(it)))
        .ok_or("give a time from 10ms to 60s; a bare number is milliseconds")
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse::<f64>().ok();
    let valid = percent.filter(|percent| (0.0..=100.0).contains(percent));
    Ok(valid.ok_or("give a percentage from 0 to 100")? / 100.0)
}

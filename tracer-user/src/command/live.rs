//! `hsatop` and `hsatop attach`: the TUI, or one frame an interval.

use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::value_parser;
use tokio::sync::watch;

use super::stream::Collecting;
use crate::cluster::{self, CONNECTING};
use crate::live::Live;
use crate::options::{HostArgs, ProcessChoice, ScopeArgs, SourceArgs, parse_seconds};
use hsatop_collect::session::{Collector, StartUp};
use hsatop_remote::HostsConfig;
use hsatop_store::RecentEvents;
use hsatop_view::{json, text, tui};

#[derive(Debug, clap::Args)]
pub struct LiveArgs {
    /// Only these processes and their descendants, by pid or by name
    #[arg(value_name = "PROCESS", value_delimiter = ',')]
    processes: Vec<ProcessChoice>,
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    frames: FrameArgs,
    #[command(flatten)]
    sources: SourceArgs,
    #[command(flatten)]
    hosts: HostArgs,
}

#[derive(Debug, clap::Args)]
#[command(mut_arg("processes", |it| it.required_unless_present("slurm_job")))]
pub struct AttachArgs {
    #[command(flatten)]
    live: LiveArgs,
}

#[derive(Clone, Copy, Debug, clap::Args)]
struct FrameArgs {
    /// Print each frame as text; the default where stdout is no terminal
    #[arg(short, long)]
    batch: bool,

    /// Print each frame as one line of JSON
    #[arg(long, conflicts_with = "batch")]
    json: bool,

    /// Print this many frames, then stop
    #[arg(short = 'n', long, value_name = "FRAMES", value_parser = value_parser!(u64).range(1..))]
    frames: Option<u64>,

    /// The time between frames
    #[arg(short, long, value_name = "TIME", default_value = "1", value_parser = parse_seconds)]
    delay: Duration,
}

impl AttachArgs {
    pub fn into_live(mut self) -> LiveArgs {
        self.live.scope.attach = true;
        self.live
    }
}

impl FrameArgs {
    fn are_printed(&self) -> bool {
        self.batch || self.json || self.frames.is_some() || !io::stdout().is_terminal()
    }
}

impl LiveArgs {
    pub fn collecting(mut self) -> Result<Collecting> {
        self.scope
            .pids
            .extend(ProcessChoice::all_pids(self.processes)?);
        let (scope, sources) = super::settings(self.scope, self.sources)?;
        Ok(Collecting {
            scope,
            sources,
            interval: self.frames.delay,
            ends_with_targets: self.frames.batch || self.frames.json,
            ..Collecting::default()
        })
    }
}

fn run_on_hosts(config: &HostsConfig, frames: FrameArgs) -> Result<()> {
    if !frames.are_printed() {
        return cluster::run(config, Duration::ZERO, |it| {
            tui::run_on_hosts(it.frames, it.controls)
        });
    }
    cluster::run(config, CONNECTING, async |channels| {
        let _until_the_end = channels.controls;
        print_frames(channels.frames, frames, |out, cluster| match frames.json {
            true => hsatop_view::cluster::write_json(out, cluster),
            false => hsatop_view::cluster::write_frame(out, cluster),
        })
        .await
    })
}

pub fn run(args: LiveArgs) -> Result<()> {
    let frames = args.frames;
    if let Some(config) = args.hosts.config(frames.delay)? {
        return run_on_hosts(&config, frames);
    }
    let Collecting { scope, sources, .. } = args.collecting()?;
    if frames.are_printed() {
        let collector = Collector::start(&scope, &sources, frames.delay, StartUp::Complete)?;
        let live = Live {
            ends_with_targets: true,
            echoes_notices: frames.json,
            ..Live::default()
        };
        return live.run(collector, async |channels| {
            let _until_the_end = channels.controls;
            print_frames(channels.snapshots, frames, |out, snapshot| {
                match frames.json {
                    true => json::write(out, snapshot),
                    false => text::write(out, snapshot),
                }
            })
            .await
        });
    }
    let collector = Collector::start(&scope, &sources, frames.delay, StartUp::Preview)?;
    let live = Live {
        recent: Some(RecentEvents::default()),
        ..Live::default()
    };
    live.run(collector, |channels| {
        tui::run(channels.snapshots, channels.controls)
    })
}

async fn print_frames<T>(
    mut frames: watch::Receiver<Arc<T>>,
    args: FrameArgs,
    write: impl Fn(&mut BufWriter<StdoutLock<'static>>, &T) -> io::Result<()>,
) -> Result<()> {
    for _ in 0..args.frames.unwrap_or(u64::MAX) {
        if frames.changed().await.is_err() {
            break;
        }
        let frame = frames.borrow_and_update().clone();
        let mut out = BufWriter::new(io::stdout().lock());
        write(&mut out, &frame)?;
        out.flush()?;
    }
    Ok(())
}

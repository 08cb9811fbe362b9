//! `hsatop` and `hsatop attach`: the TUI, or one frame an interval.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use clap::value_parser;

use crate::live::{Live, ViewChannels};
use crate::options::{ProcessChoice, ScopeArgs, SourceArgs, parse_seconds};
use hsatop_collect::session::{Collector, StartUp};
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
}

#[derive(Debug, clap::Args)]
#[command(mut_arg("processes", |it| it.required(true)))]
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

pub fn attach(mut args: AttachArgs) -> Result<()> {
    args.live.scope.attach = true;
    run(args.live)
}

pub fn run(
    LiveArgs {
        processes,
        mut scope,
        frames,
        sources,
    }: LiveArgs,
) -> Result<()> {
    for choice in processes {
        scope.pids.extend(choice.pids()?);
    }
    let (scope, sources) = super::settings(scope, sources)?;
    if frames.batch || frames.json || frames.frames.is_some() || !io::stdout().is_terminal() {
        let collector = Collector::start(&scope, &sources, frames.delay, StartUp::Complete)?;
        let live = Live {
            ends_with_targets: true,
            echoes_notices: frames.json,
            ..Live::default()
        };
        return live.run(collector, |channels| print_frames(channels, frames));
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

async fn print_frames(mut channels: ViewChannels, args: FrameArgs) -> Result<()> {
    for _ in 0..args.frames.unwrap_or(u64::MAX) {
        if channels.snapshots.changed().await.is_err() {
            break;
        }
        let snapshot = channels.snapshots.borrow_and_update().clone();
        let mut out = io::BufWriter::new(io::stdout().lock());
        if args.json {
            json::write(&mut out, &snapshot)?;
        } else {
            text::write(&mut out, &snapshot)?;
        }
        out.flush()?;
    }
    Ok(())
}

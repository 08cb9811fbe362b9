//! `hsatop replay`: the TUI over a recording.

mod player;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use tokio::sync::watch;

use self::player::Player;
use hsatop_store::Playback;
use hsatop_view::tui::{self, Transport};

#[derive(Debug, clap::Args)]
pub struct ReplayArgs {
    /// The recording
    file: PathBuf,
    /// Start at its last moment, paused
    #[arg(long)]
    end: bool,
}

pub fn run(args: ReplayArgs) -> Result<()> {
    let playback = Playback::open(&args.file)?;
    let span_ns = playback.span();
    let position_ns = if args.end { span_ns.1 } else { span_ns.0 };
    let transport = watch::Sender::new(Transport {
        span_ns,
        position_ns,
        playing: !args.end,
        speed: 1.0,
    });
    let mut player = Player::new(playback);
    let (publisher, snapshots) = watch::channel(Arc::new(player.snapshot_at(position_ns)));
    let steered = transport.clone();
    std::thread::spawn(move || player.play(&steered, &publisher));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(tui::replay(snapshots, transport))
}

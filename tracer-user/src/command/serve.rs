//! `hsatop serve`.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

use super::record::FileArgs;
use crate::live::Live;
use crate::options::{ScopeArgs, SourceArgs, parse_seconds};
use hsatop_collect::session::{Collector, StartUp};
use hsatop_model::Model;
use hsatop_store::Recorder;
use hsatop_system::warn;

#[derive(Debug, clap::Args)]
pub struct ServeArgs {
    /// Where to serve /metrics; there is no authentication
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9489")]
    listen: String,
    /// The time between updates
    #[arg(short, long, value_name = "TIME", default_value = "1", value_parser = parse_seconds)]
    delay: Duration,
    /// Also keep a flight recording in this file
    #[arg(short, long, visible_alias = "record", value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    file: FileArgs,
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    sources: SourceArgs,
}

pub fn run(args: ServeArgs) -> Result<()> {
    let (mut scope, sources) = super::settings(args.scope, args.sources)?;
    scope.outlasts_refusals = true;
    let listener = TcpListener::bind(&args.listen).with_context(|| {
        format!(
            "cannot listen on {}: give --listen a free ADDRESS:PORT",
            args.listen
        )
    })?;
    listener.set_nonblocking(true)?;
    let address: SocketAddr = listener.local_addr()?;
    let collector = Collector::start(&scope, &sources, args.delay, StartUp::Complete)?;
    let create = |path| Recorder::create(path, args.file.options());
    let live = Live {
        model: Model::for_metrics(),
        echoes_notices: true,
        recorder: args.output.as_deref().map(create).transpose()?,
        ..Live::default()
    };
    live.run(collector, async |mut channels| {
        // Until the first snapshot, an answer would say that the machine is empty.
        if channels.snapshots.changed().await.is_err() {
            return Ok(());
        }
        warn!("serving http://{address}/metrics");
        let listener = tokio::net::TcpListener::from_std(listener)?;
        tokio::select! {
            served = hsatop_view::prometheus::serve(listener, channels.snapshots) => served,
            () = channels.controls.closed() => Ok(()),
        }
    })
}

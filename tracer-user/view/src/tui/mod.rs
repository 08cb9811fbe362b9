//! The interactive view, live or over a recording.
//!
//! [`app::App`] holds what the user has chosen, [`screens`] makes panes from that and a Snapshot,
//! [`draw`] paints them, and [`keys`] changes the choices. Only this file and [`terminal`] wait.

mod actions;
mod app;
mod draw;
mod flame;
mod help;
mod hosts;
mod inside;
mod keys;
mod layout;
mod pane;
mod screens;
mod seek;
mod terminal;
#[cfg(test)]
mod tests;
mod theme;
mod timeline;
mod tree;

use std::sync::Arc;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};

use self::app::{App, Leave, Remote};
use self::hosts::HostsView;
use self::terminal::Terminal;
use hsatop_event::{ClusterControl, Control};
use hsatop_model::cluster::Cluster;
use hsatop_model::snapshot::Snapshot;

/// Where a replay stands, or is to go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transport {
    /// The recording's first and last moments.
    pub span_ns: (u64, u64),
    pub position_ns: u64,
    pub playing: bool,
    pub speed: f64,
}

/// Shows the live view until the user quits, a signal ends it, or the snapshots stop.
pub async fn run(
    snapshots: watch::Receiver<Arc<Snapshot>>,
    controls: mpsc::UnboundedSender<Control>,
) -> Result<()> {
    show(snapshots, Remote::Live(controls), App::receive).await
}

/// The same for many hosts. It opens on all of them, and the other screens show one at a time.
pub async fn run_on_hosts(
    frames: watch::Receiver<Arc<Cluster>>,
    controls: mpsc::UnboundedSender<ClusterControl>,
) -> Result<()> {
    show(
        frames,
        Remote::Hosts(HostsView::new(controls)),
        App::receive_cluster,
    )
    .await
}

/// The same over a recording. Whoever plays it moves `transport` on, and obeys changes to it.
pub async fn replay(
    snapshots: watch::Receiver<Arc<Snapshot>>,
    transport: watch::Sender<Transport>,
) -> Result<()> {
    show(snapshots, Remote::Replay(transport), App::receive).await
}

async fn show<T>(
    mut frames: watch::Receiver<Arc<T>>,
    remote: Remote,
    receive: fn(&mut App, Arc<T>),
) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut quit = signal(SignalKind::quit())?;
    let mut stop = signal(SignalKind::from_raw(libc::SIGTSTP))?;
    let mut resume = signal(SignalKind::from_raw(libc::SIGCONT))?;

    let mut terminal = Terminal::open()?;
    let mut input = terminal::input()?;
    let mut app = App::new(Arc::default(), remote);
    receive(&mut app, frames.borrow_and_update().clone());
    app.colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    loop {
        terminal.draw(|frame| draw::all(&mut app, frame.buffer_mut()))?;
        tokio::select! {
            // However long a frame takes, signals and keys come before the next one.
            biased;
            _ = stop.recv() => terminal.stop()?,
            _ = resume.recv() => terminal.enter()?,
            _ = terminate.recv() => return Ok(()),
            _ = hangup.recv() => return Ok(()),
            _ = interrupt.recv() => return Ok(()),
            _ = quit.recv() => return Ok(()),
            mut event = input.recv() => {
                if event.is_none() {
                    return Ok(());
                }
                // A slow link gets one frame for a burst of keys. Each key acts on the panes
                // that the one before it left, so those are laid out in between.
                while let Some(pressed) = event {
                    match app.handle(pressed) {
                        Some(Leave::Quit) => return Ok(()),
                        Some(Leave::Suspend) => terminal.suspend_job()?,
                        None => {}
                    }
                    event = input.try_recv().ok();
                    if event.is_some() {
                        app.arrange();
                    }
                }
            }
            changed = frames.changed() => match changed {
                Ok(()) => receive(&mut app, frames.borrow_and_update().clone()),
                Err(_) => return Ok(()),
            },
        }
    }
}

//! Turns the streams of many hosts into frames, for a view that runs beside them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tokio::sync::mpsc::error::TryRecvError;
use tokio::sync::{mpsc, watch};

use crate::interrupt::Interrupt;
use hsatop_event::ClusterControl;
use hsatop_event::hostlist::fold_hosts;
use hsatop_model::cluster::Cluster;
use hsatop_remote::{Hosts, HostsConfig};

pub const LOOK_PERIOD: Duration = Duration::from_millis(20);
/// How long a host that has not answered is waited for, by what needs to see them all.
pub const CONNECTING: Duration = Duration::from_secs(20);

/// A view's ends of the two channels. Either side ends the other by dropping its own.
pub struct ClusterChannels {
    pub frames: watch::Receiver<Arc<Cluster>>,
    pub controls: mpsc::UnboundedSender<ClusterControl>,
}

/// The first frame comes once every host has answered or failed, or else after `first_wait`.
pub fn run<F>(
    config: &HostsConfig,
    first_wait: Duration,
    view: impl FnOnce(ClusterChannels) -> F + Send,
) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    let (mut hosts, interrupt) = (Hosts::start(config)?, Interrupt::catch()?);
    let (frame_sender, frames) = watch::channel(Arc::new(hosts.cluster()));
    let (controls, mut control_receiver) = mpsc::unbounded_channel();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = thread::scope(|scope| {
        let view = scope.spawn(move || {
            let outcome = runtime.block_on(view(ClusterChannels { frames, controls }));
            runtime.shutdown_background();
            outcome
        });
        let (started, mut next_frame) = (Instant::now(), None);
        let joined = loop {
            thread::sleep(LOOK_PERIOD);
            hosts.keep_alive();
            let has_ended = hosts.have_ended();
            if has_ended && hosts.whole().is_empty() {
                break ensure_any_seen(&hosts);
            }
            let is_first_due = || have_answered(&hosts) || started.elapsed() >= first_wait;
            if has_ended || next_frame.map_or_else(is_first_due, |due| due <= Instant::now()) {
                next_frame = Some(Instant::now() + config.interval);
                frame_sender.send_replace(Arc::new(hosts.cluster()));
            }
            match control_receiver.try_recv() {
                _ if has_ended || interrupt.take() => break Ok(()),
                Err(TryRecvError::Disconnected) => break Ok(()),
                first => {
                    let rest = std::iter::from_fn(|| control_receiver.try_recv().ok());
                    first.into_iter().chain(rest).for_each(|it| hosts.apply(it));
                }
            }
        };
        drop(frame_sender);
        view.join().ok().context("the view failed")?.and(joined)
    });
    hosts.finish();
    outcome
}

pub fn have_answered(hosts: &Hosts) -> bool {
    hosts
        .states()
        .all(|(_, unseen)| unseen.is_none_or(|it| !it.may_return))
}

/// A line for each reason for which hosts are not in view.
pub fn unseen_lines(hosts: &Hosts) -> Vec<String> {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for (name, unseen) in hosts.states() {
        if let Some(unseen) = unseen {
            by_reason.entry(unseen.reason).or_default().push(name);
        }
    }
    let line = |(reason, names)| format!("unseen: {}: {reason}", fold_hosts(names));
    by_reason.into_iter().map(line).collect()
}

pub fn ensure_any_seen(hosts: &Hosts) -> Result<()> {
    if hosts.states().any(|(_, unseen)| unseen.is_none()) {
        return Ok(());
    }
    // A command says why it failed just before it exits, on a pipe that another thread reads.
    thread::sleep(10 * LOOK_PERIOD);
    bail!(
        "no host is in view. Check that each can be reached without a password, and has hsatop \
         at this path, or give --remote-command\n{}",
        unseen_lines(hosts).join("\n")
    )
}

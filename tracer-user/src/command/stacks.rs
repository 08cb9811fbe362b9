//! `hsatop stacks`: where each thread is, without stopping or attaching to anything.

use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Result, ensure};

use super::stream::Collecting;
use crate::cluster;
use crate::options::{HostArgs, ProcessChoice};
use hsatop_event::ProcessStacks;
use hsatop_event::text::printable;
use hsatop_model::folding;
use hsatop_remote::{Hosts, HostsConfig};
use hsatop_system::warn;
use hsatop_view::{json, stacks};

/// For a host to connect, and to read the libraries of a framework.
const PATIENCE: Duration = Duration::from_secs(45);

#[derive(Debug, clap::Args)]
pub struct StacksArgs {
    /// Only these pids or names, or those of their descendants that use a GPU
    #[arg(value_name = "PROCESS", value_delimiter = ',')]
    processes: Vec<ProcessChoice>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    hosts: HostArgs,
}

impl StacksArgs {
    pub fn collecting(self) -> Result<Collecting> {
        let mut collecting = Collecting {
            only_stacks: true,
            ..Collecting::default()
        };
        collecting.scope.pids = ProcessChoice::all_pids(self.processes)?;
        Ok(collecting)
    }
}

/// With the names of the hosts that gave none.
fn read_on_hosts(config: &HostsConfig) -> Result<(Vec<ProcessStacks>, Vec<String>)> {
    let (mut hosts, started) = (Hosts::start(config)?, Instant::now());
    while !hosts.have_ended() && started.elapsed() < PATIENCE {
        thread::sleep(cluster::LOOK_PERIOD);
    }
    hosts.finish();
    cluster::ensure_any_seen(&hosts)?;
    for line in cluster::unseen_lines(&hosts) {
        warn!("{}", printable(&line));
    }
    let unseen = hosts.states().filter(|it| it.1.is_some());
    Ok((
        hosts.take_stacks(),
        unseen.map(|it| it.0.to_owned()).collect(),
    ))
}

pub fn run(args: StacksArgs) -> Result<()> {
    let (processes, unseen) = match args.hosts.config(Duration::ZERO)? {
        Some(config) => read_on_hosts(&config)?,
        None => (
            hsatop_collect::read_stacks(&ProcessChoice::all_pids(args.processes)?)?,
            Vec::new(),
        ),
    };
    ensure!(
        !processes.is_empty(),
        "no process that hsatop may read uses the HSA runtime; run it with sudo, or give a PID"
    );
    let (folded, mut out) = (folding::fold(&processes), io::stdout().lock());
    let has_any = folded.iter().any(|stack| !stack.frames.is_empty());
    if args.json {
        let listing =
            serde_json::json!({ "processes": processes, "stacks": folded, "unseen": unseen });
        json::write(&mut out, &listing)?;
    } else {
        stacks::write(&mut out, &processes, if has_any { &folded } else { &[] })?;
    }
    ensure!(
        has_any,
        "no stack could be read; run hsatop with sudo, and in a container with --privileged"
    );
    Ok(())
}

//! `hsatop diagnose`: watches for some seconds, and says what is wrong.

use std::io::{self, BufWriter, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::stream::Collecting;
use crate::cluster::{self, CONNECTING, ClusterChannels};
use crate::options::{HostArgs, ProcessChoice, RootArgs, parse_seconds};
use hsatop_collect::session::{Scope, SourceConfig};
use hsatop_event::is_rccl_kernel;
use hsatop_model::cluster::Cluster;
use hsatop_model::snapshot::{FindingKind, HangCause, Process};
use hsatop_view::cluster::{write_diagnosis, write_json};

const INTERVAL: Duration = Duration::from_millis(500);
/// How much longer it waits for a culprit's stack, and for communicators that are being searched for.
const FOR_A_LINE: Duration = Duration::from_secs(5);
const FOR_A_SEARCH: Duration = Duration::from_secs(30);

#[derive(Debug, clap::Args)]
pub struct DiagnoseArgs {
    /// Only these processes and their descendants, by pid or by name
    #[arg(value_name = "PROCESS", value_delimiter = ',')]
    processes: Vec<ProcessChoice>,
    /// Call a queue stalled when it has work and makes no progress for this long
    #[arg(long, value_name = "TIME", default_value = "5", value_parser = parse_seconds)]
    stall_after: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    roots: RootArgs,
    #[command(flatten)]
    hosts: HostArgs,
}

impl DiagnoseArgs {
    pub fn collecting(self) -> Result<Collecting> {
        Ok(Collecting {
            scope: Scope {
                pids: ProcessChoice::all_pids(self.processes)?,
                ..Scope::default()
            },
            sources: SourceConfig {
                stall_after: self.stall_after,
                roots: self.roots.roots(),
                ..SourceConfig::default()
            },
            interval: INTERVAL,
            ..Collecting::default()
        })
    }
}

pub fn run(args: DiagnoseArgs) -> Result<()> {
    let config = args.hosts.config_or_local(INTERVAL)?;
    cluster::run(
        &config,
        CONNECTING,
        async |mut channels: ClusterChannels| {
            let (mut began, mut watched_enough) = (None, None);
            while channels.frames.changed().await.is_ok() {
                let cluster = channels.frames.borrow_and_update().clone();
                let watched = began.get_or_insert_with(Instant::now).elapsed();
                if watched > args.stall_after + INTERVAL
                    && !may_prove_stalled(&cluster, args.stall_after)
                    || watched > 2 * args.stall_after + FOR_A_LINE
                {
                    watched_enough.get_or_insert_with(Instant::now);
                }
                if watched_enough.is_some_and(|since| since.elapsed() >= time_for_details(&cluster))
                {
                    break;
                }
            }
            let cluster = channels.frames.borrow().clone();
            if cluster.hosts.iter().all(|host| host.current().is_none()) {
                // If all have failed, the error that follows says why.
                return match watched_enough {
                    Some(_) => bail!(
                        "no host has answered: check that each can be reached without a password"
                    ),
                    None => Ok(()),
                };
            }
            let mut out = BufWriter::new(io::stdout().lock());
            match args.json {
                true => write_json(&mut out, &cluster)?,
                false => write_diagnosis(&mut out, &cluster)?,
            }
            Ok(out.flush()?)
        },
    )
}

fn workers(cluster: &Cluster) -> impl Iterator<Item = &Process> {
    cluster.hosts.iter().flat_map(|host| host.workers())
}

/// Whether a head has stood still for a good part of the limit, but not yet for all of it.
fn may_prove_stalled(cluster: &Cluster, stall_after: Duration) -> bool {
    let limit_ns = stall_after.as_nanos() as u64;
    let mut queues = workers(cluster)
        .flat_map(|process| &process.queues)
        .map(|it| &it.state);
    queues.any(|it| {
        it.depth() > 0
            && it.stalled_ns < limit_ns
            && (it.stalled_is_lower_bound || it.stalled_ns > limit_ns / 4)
    })
}

fn time_for_details(cluster: &Cluster) -> Duration {
    let is_in_rccl = |process: &Process| {
        let mut heads = process
            .queues
            .iter()
            .filter_map(|it| it.state.head_kernel.as_deref());
        process.has_alarm() && heads.any(is_rccl_kernel)
    };
    let is_searched = |process: &Process| {
        process.communicators_searched_ns == Some(0)
            && process.notices.iter().all(|it| it.topic != "communicators")
    };
    let is_unsettled =
        (cluster.verdict.collectives.first()).is_none_or(|it| it.cause == HangCause::Unseen);
    if is_unsettled && workers(cluster).any(is_in_rccl) && workers(cluster).any(is_searched) {
        return FOR_A_SEARCH;
    }
    let gravest = cluster.alarms().first().map(|&(_, process, finding)| {
        let is_hang =
            (FindingKind::CollectiveMismatch..=FindingKind::Stalled).contains(&finding.kind);
        is_hang && finding.line.is_none() && process.is_some_and(|it| it.ended_ns.is_none())
    });
    if gravest == Some(true) {
        FOR_A_LINE
    } else {
        Duration::ZERO
    }
}

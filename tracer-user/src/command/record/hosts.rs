//! `hsatop record` on many hosts: each one's stream becomes its file.

use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::RecordArgs;
use crate::cluster::{self, CONNECTING, LOOK_PERIOD};
use crate::interrupt::Interrupt;
use hsatop_event::text::{counted, printable};
use hsatop_remote::{Hosts, HostsConfig};
use hsatop_system::output::{create_directory, make_room};
use hsatop_system::warn;

pub(super) fn record(mut config: HostsConfig, args: &RecordArgs) -> Result<()> {
    let options = args.file.options();
    options.check()?;
    create_directory(&args.output)?;
    config.files = Some((args.output.clone(), options));
    let files = || config.names.iter().filter_map(|name| config.file_of(name));
    // A host that stays unseen would otherwise be given its part in an earlier run.
    files().try_for_each(|(path, _)| make_room(&path, options.overwrite))?;

    let (mut hosts, interrupt) = (Hosts::start(&config)?, Interrupt::catch()?);
    let name = printable(&args.output.to_string_lossy()).into_owned();
    let (started, mut recording_since, mut said) = (Instant::now(), None, Vec::new());
    while !hosts.have_ended() && !interrupt.take() {
        thread::sleep(LOOK_PERIOD);
        hosts.keep_alive();
        if recording_since.is_none()
            && (cluster::have_answered(&hosts) || started.elapsed() > CONNECTING)
        {
            cluster::ensure_any_seen(&hosts)?;
            recording_since = Some(Instant::now());
            warn!("recording to {name}; Ctrl-C stops");
        }
        let Some(since) = recording_since else {
            continue;
        };
        let unseen = cluster::unseen_lines(&hosts);
        for line in unseen.iter().filter(|line| !said.contains(*line)) {
            warn!("{}", printable(line));
        }
        said = unseen;
        if args
            .duration
            .is_some_and(|duration| since.elapsed() >= duration)
        {
            break;
        }
    }
    hosts.finish();
    ensure!(
        files().any(|(path, _)| path.exists()),
        "no host sent anything\n{}",
        cluster::unseen_lines(&hosts).join("\n")
    );
    let all = counted(config.names.len() as u64, "host");
    warn!(
        "wrote whole recordings of {} of {all}: `hsatop report {name}`",
        hosts.whole().len()
    );
    Ok(())
}

//! Plays a recording as one host of a larger job: `replay_host FILE HOST HOSTS`, from 0.
//!
//! It stands in for `hsatop stream`, at the recording's own pace, and renumbers the ranks.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{process, thread};

use anyhow::{Result, bail};
use hsatop_event::{Event, Kind};
use hsatop_remote::protocol::{self, FromHost};
use hsatop_store::{Options, Recording, StreamEncoder, Window};

const RANKS_A_HOST: u32 = 8;

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [file, host, hosts] = &arguments[..] else {
        bail!("usage: replay_host FILE HOST HOSTS");
    };
    let (first_rank, hosts) = (host.parse::<u32>()? * RANKS_A_HOST, hosts.parse()?);
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(0);
    });
    let send = |message| io::stdout().write_all(&protocol::encode(&message));
    send(FromHost::Hello)?;

    let (recording, started) = (Recording::open(Path::new(file))?, Instant::now());
    let (mut reader, mut encoder) = (
        recording.read(Window::ALL),
        StreamEncoder::new(Options::default()),
    );
    let (mut batch, mut first_ns) = (Vec::new(), None);
    while reader.next_chunk(|event| batch.push(event)) {
        while let Some(tick) = batch.iter().position(|it| matches!(it.kind, Kind::Tick(_))) {
            let mut interval = Vec::from_iter(batch.drain(..=tick));
            let time_ns = interval[tick].time_ns;
            let due = Duration::from_nanos(time_ns - *first_ns.get_or_insert(time_ns));
            thread::sleep(due.saturating_sub(started.elapsed()));
            interval
                .iter_mut()
                .for_each(|event| renumber(event, first_rank, hosts));
            for chunk in encoder.push(&interval, true)? {
                send(FromHost::chunk(&chunk))?;
            }
        }
    }
    Ok(())
}

fn renumber(event: &mut Event, first_rank: u32, hosts: u32) {
    match &mut event.kind {
        Kind::ProcessStart(start) => {
            start.identity.rank = start.identity.rank.map(|rank| first_rank + rank);
        }
        Kind::Communicators(listed) => {
            for communicator in listed.communicators.iter_mut().flatten() {
                communicator.rank += first_rank;
                communicator.size *= hosts;
                communicator.local_ranks = Arc::from_iter(first_rank..first_rank + RANKS_A_HOST);
            }
        }
        _ => {}
    }
}

//! The program that uses HIP, as most jobs do.
//!
//! It greets with HIP's version, and answers a [`Launching`] with the [`Events`] of one batch.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{GROUP_SIZE, GROUPS, serve};
use crate::doctor::self_test::code_object::{self, KERNEL};
use crate::runtime::hip::Hip;
use hsatop_system::clock::now_ns;

/// A batch has this many rounds, with an event before and after each.
pub const ROUNDS: usize = 8;
pub const KERNELS_PER_ROUND: usize = 8;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Launching {
    OneByOne,
    AsGraph,
}

/// When a batch's events happened. HIP tells only the time from one to another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Events {
    /// The host's clock, before the first was recorded and after the last had happened.
    pub host_ns: (u64, u64),
    pub since_first_ns: Vec<u64>,
}

pub fn run(library: &Path, gfx: &str) -> Result<()> {
    let hip = Hip::load(library)?;
    let stream = hip.stream(code_object::for_processor(gfx)?.leak(), KERNEL)?;
    let launch_round =
        || (0..KERNELS_PER_ROUND).try_for_each(|_| stream.launch(GROUPS, GROUP_SIZE));
    let graph = stream.capture(launch_round)?;
    let run_batch = |launching| {
        let before_ns = now_ns();
        let mut events = vec![stream.record()?];
        for _ in 0..ROUNDS {
            match launching {
                Launching::OneByOne => launch_round()?,
                Launching::AsGraph => stream.replay(graph)?,
            }
            events.push(stream.record()?);
        }
        stream.wait()?;
        let host_ns = (before_ns, now_ns());
        let since_first = |event: &_| hip.elapsed_ns(events[0], *event);
        Ok(Events {
            host_ns,
            since_first_ns: events.iter().map(since_first).collect::<Result<_>>()?,
        })
    };
    // hsatop is to come late, to queues and a graph that have been used.
    run_batch(Launching::OneByOne)?;
    run_batch(Launching::AsGraph)?;
    serve(&hip.version()?, run_batch)
}

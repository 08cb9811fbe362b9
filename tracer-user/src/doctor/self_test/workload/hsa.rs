//! The program that uses the HSA runtime alone.
//!
//! It greets with its GPU's name, and answers any request with the runtime's times for one batch.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tracer_common::hsa::attribute::{agent, pool};

use super::{GROUP_SIZE, GROUPS, serve};
use crate::doctor::self_test::code_object::{self, KERNEL};
use crate::runtime::{Hsa, HsaAgent, HsaPool, HsaQueue};
use hsatop_target::discovery;

/// A batch has this many dispatches with a signal, each behind one that has none.
pub const PAIRS: u64 = 32;

/// A dispatch that had a signal, with the runtime's times for it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Signalled {
    pub index: u64,
    pub start_ns: u64,
    pub end_ns: u64,
}

pub fn run() -> Result<()> {
    let hsa = Hsa::start(discovery::installed_runtimes())?;
    let agents = hsa.agents()?;
    let gpu = first_gpu(hsa, &agents)?;
    let gfx = hsa.agent_text(gpu, agent::NAME)?;
    let code_object = code_object::for_processor(&gfx)?.leak();
    let queue = hsa.queue(gpu, 256, arguments_pool(hsa, &agents)?, code_object, KERNEL)?;
    serve(&gfx, |()| run_batch(hsa, &queue))
}

fn first_gpu(hsa: Hsa, agents: &[HsaAgent]) -> Result<HsaAgent> {
    let is_gpu =
        |agent: &&HsaAgent| hsa.agent_info(**agent, agent::DEVICE).ok() == Some(agent::DEVICE_GPU);
    let gpu = agents.iter().find(is_gpu).copied();
    gpu.context("the runtime offers no GPU: see what `rocminfo` says, and ROCR_VISIBLE_DEVICES")
}

fn arguments_pool(hsa: Hsa, agents: &[HsaAgent]) -> Result<HsaPool> {
    let mut pools = agents.iter().flat_map(|&agent| hsa.pools(agent)).flatten();
    let flags = |pool: HsaPool| hsa.pool_info::<u64>(pool, pool::GLOBAL_FLAGS).unwrap_or(0);
    let pool = pools.find(|&pool| flags(pool) & pool::KERNARG != 0);
    pool.context("the runtime has no memory pool for kernel arguments")
}

fn run_batch(hsa: Hsa, queue: &HsaQueue) -> Result<Vec<Signalled>> {
    let pair = |_| {
        let signal = hsa.signal()?;
        queue.dispatch(GROUPS, GROUP_SIZE, None)?;
        let index = queue.dispatch(GROUPS, GROUP_SIZE, Some(signal))?;
        let (start_ns, end_ns) = queue.wait(signal)?;
        Ok(Signalled {
            index,
            start_ns,
            end_ns,
        })
    };
    (0..PAIRS).map(pair).collect()
}

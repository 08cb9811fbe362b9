//! The tests of attaching and of recording, with the long ones at full length.

use anyhow::Result;
use xshell::Shell;

use crate::{rig, setup, test};

#[derive(clap::Args)]
pub struct Args {
    /// Attach and detach this many times, on each of ROCm 7.2.4 and 6.3.3
    #[arg(long, default_value_t = 1000)]
    cycles: u32,
    /// Kill hsatop this many times, on each of ROCm 7.2.4 and 6.3.3
    #[arg(long, default_value_t = 200)]
    kills: u32,
    /// Let Python exit this many times while a daemon thread launches
    #[arg(long, default_value_t = 100)]
    exits: u32,
    /// Chooses the moments of the kills
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

pub fn run(sh: &Shell, args: &Args) -> Result<()> {
    setup::for_workloads(sh)?;
    setup::pythons(sh)?;
    rig::build_for_measuring(sh)?;
    sh.set_var("HSATOP_BIN", "target/release/hsatop");
    sh.set_var("SOAK_CYCLES", args.cycles.to_string());
    sh.set_var("SOAK_KILLS", args.kills.to_string());
    sh.set_var("SOAK_EXITS", args.exits.to_string());
    sh.set_var("SOAK_SEED", args.seed.to_string());
    sh.set_var("SOAK_DISPATCHES", "10000000");
    test::end_to_end(sh, &["attached", "lines", "postmortem"], &[])
}

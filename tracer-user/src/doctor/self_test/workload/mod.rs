//! The self-test's programs, each of which runs as a process of its own.
//!
//! The first request chooses the [`Workload`], which answers with a greeting once it has a queue. It
//! answers each further one by running a batch of kernels. Every message is a line of JSON.

pub mod hip;
pub mod hsa;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const SUBCOMMAND: &str = "self-test-workload";

pub const GROUPS: u32 = 8;
pub const GROUP_SIZE: u16 = 256;

#[derive(Debug, Serialize, Deserialize)]
pub enum Workload {
    Hsa,
    /// `gfx` is the model of HIP's first GPU.
    Hip {
        library: PathBuf,
        gfx: String,
    },
}

impl Workload {
    pub fn unwanted_variables(&self) -> &'static [&'static str] {
        match self {
            // It tests lent signals and counters, which no machine has for a ring in GPU memory.
            Self::Hsa => &["HSA_ALLOCATE_QUEUE_DEV_MEM"],
            // HIP is to take the GPU that the other program had, which does not heed these.
            Self::Hip { .. } => &[
                "HIP_VISIBLE_DEVICES",
                "CUDA_VISIBLE_DEVICES",
                "GPU_DEVICE_ORDINAL",
            ],
        }
    }
}

pub fn run() -> Result<()> {
    let mut choice = String::new();
    io::stdin().read_line(&mut choice)?;
    match serde_json::from_str(&choice)? {
        Workload::Hsa => hsa::run(),
        Workload::Hip { library, gfx } => hip::run(&library, &gfx),
    }
}

fn serve<Request: DeserializeOwned, Answer: Serialize>(
    greeting: &str,
    answer: impl Fn(Request) -> Result<Answer>,
) -> Result<()> {
    say(&greeting)?;
    for request in io::stdin().lines() {
        say(&answer(serde_json::from_str(&request?)?)?)?;
    }
    Ok(())
}

fn say(message: &impl Serialize) -> Result<()> {
    let line = serde_json::to_string(message)?;
    Ok(writeln!(io::stdout(), "{line}")?)
}

//! Runs workloads, the demo and the benchmarks on the simulated driver.

mod run;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use e2e::Rocm;

#[derive(Parser)]
enum Task {
    Run(run::Args),
}

#[derive(Clone, Copy, ValueEnum)]
enum Release {
    #[value(name = "5")]
    V5,
    #[value(name = "6")]
    V6,
}

impl From<Release> for Rocm {
    fn from(release: Release) -> Self {
        match release {
            Release::V5 => Self::V5,
            Release::V6 => Self::V6,
        }
    }
}

fn main() -> Result<ExitCode> {
    match Task::parse() {
        Task::Run(args) => run::run(&args),
    }
}

//! `hsatop agents`: the machine's CPUs and GPUs, as its runtime describes them.

mod agent;

use std::io::{self, Write};

use anyhow::{Context, Result};

use self::agent::AgentReport;
use crate::options::RootArgs;
use crate::runtime::Hsa;
use hsatop_collect::source::driver;
use hsatop_event::text::{self, printable};
use hsatop_system::warn;
use hsatop_target::discovery::installed_runtimes;
use hsatop_view::json;

#[derive(Debug, clap::Args)]
pub struct AgentsArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    roots: RootArgs,
}

pub fn run(args: AgentsArgs) -> Result<()> {
    let nodes = driver::nodes(&args.roots.roots());
    let (source, agents) = match Hsa::start(installed_runtimes()) {
        Ok(hsa) => ("runtime", agent::of_runtime(hsa, &nodes)?),
        // A host may have ROCm only inside its containers.
        Err(error) if !nodes.is_empty() => {
            warn!("{error:#}; showing what the driver knows");
            ("driver", nodes.iter().map(agent::of_node).collect())
        }
        Err(error) => return Err(error).context("no agent can be listed"),
    };
    let mut out = io::stdout().lock();
    if args.json {
        let listing = serde_json::json!({ "source": source, "agents": agents });
        return Ok(json::write(&mut out, &listing)?);
    }
    let blocks: Vec<_> = agents.iter().map(describe).collect();
    Ok(write!(out, "{}", blocks.join("\n"))?)
}

fn describe(agent: &AgentReport) -> String {
    let title = match (agent.kind, agent.index) {
        (agent::GPU, Some(index)) => format!("GPU {index}"),
        (kind, _) => kind.to_uppercase(),
    };
    let names = [agent.gfx.as_deref(), agent.family, agent.name.as_deref()];
    let names: Vec<_> = names.into_iter().flatten().map(printable).collect();
    let mut block = format!("{title} (node {})  {}\n", agent.node, names.join(", "));
    let mut line = |label: &str, value: String| block.push_str(&format!("  {label:<20}{value}\n"));
    let figure = |value: Option<u32>| value.map_or("-".to_owned(), |value| value.to_string());
    line("Compute units", figure(agent.compute_units));
    line("Top clock, MHz", figure(agent.max_clock_mhz));
    if agent.kind == agent::GPU {
        line("Shader engines", figure(agent.shader_engines));
        line("Arrays an engine", figure(agent.arrays_per_engine));
        line("XCCs", figure(agent.xccs));
        line("SIMDs a CU", figure(agent.simds_per_cu));
        line("Wave size", figure(agent.wave_size));
        line("Waves a CU", figure(agent.max_waves_per_cu));
        line("Queues", figure(agent.max_queues));
        line("Hardware queues", figure(agent.hardware_queues));
        line(
            "Packets a queue",
            format!(
                "{} to {}",
                figure(agent.min_queue_packets),
                figure(agent.max_queue_packets)
            ),
        );
        line(
            "PCI address",
            agent.pci_address.clone().unwrap_or("-".to_owned()),
        );
    }
    for pool in &agent.pools {
        let traits: Vec<_> = std::iter::once(pool.segment)
            .chain(pool.flags.iter().copied())
            .collect();
        line(
            "Memory pool",
            format!(
                "{}, {}",
                pool.bytes.map_or("-".to_owned(), text::bytes),
                traits.join(", ")
            ),
        );
    }
    block.replace("  \n", "\n")
}

//! Hardware counters.

use crate::snapshot::{Process, Snapshot};
use crate::view::table::{Cell, Need, Table};

/// Shown beside the prompt that asks which counters to collect.
pub const CHOICES: &str = "names or presets, as `hsatop counters` lists them";

/// What the counters screen shows of a process, from top to bottom.
pub fn of_process(process: &Process) -> Vec<Table> {
    let values = process.kernels.iter().flat_map(|kernel| {
        let counters = kernel.counters.counters.iter();
        counters.map(move |(name, value)| (kernel, name, *value))
    });
    let table = Table::of("Counters", values)
        .text(Need::Always, "COUNTER", "", |row| Cell::text(row.1))
        .number(Need::Always, "TOTAL", "", |row| Cell::rate(row.2))
        .name("KERNEL", |row| Cell::text(&row.0.name))
        .or_else("No counters: press C to choose some.");
    vec![table]
}

/// What it shows of whole GPUs, below that.
pub fn of_gpus(_: &Snapshot) -> Vec<Table> {
    Vec::new()
}

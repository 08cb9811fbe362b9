//! Counters as people read them.

use std::io::{self, Write};

use super::expression::Grid;
use crate::event::{CounterReading, Extents, Suspicion};
use crate::snapshot::{CounterDetails, CounterValue, Snapshot};
use crate::text::{bytes, count, duration, printable};

/// What is wrong and the cure, given the GPU's performance level if that is known.
pub fn explain(suspicion: Suspicion, level: Option<&str>) -> String {
    match (suspicion, level) {
        (Suspicion::Wrapped, _) => "Counters are suspect: a 32-bit SQ counter ran for long enough \
            to overflow, so it and its metrics may be too low."
            .to_owned(),
        (Suspicion::Zero, Some(level)) if level.starts_with("profile_") => {
            "Counters are suspect: they stayed at zero although the GPU was at work. Another \
             profiler may be using them."
                .to_owned()
        }
        (Suspicion::Zero, _) => format!(
            "Counters are suspect: they stayed at zero although the GPU was at work{}. gfx11 and \
             gfx12 count only in a stable power state: as root, run `amd-smi set -l stable_std`, \
             or write profile_standard to power_dpm_force_performance_level.",
            level
                .map(|level| format!(" at performance level {level}"))
                .unwrap_or_default()
        ),
    }
}

/// `SQ_WAVES=4096 l2_hit_pct=75`, exact.
pub fn line(reading: &CounterReading) -> String {
    let values = reading
        .counters
        .iter()
        .map(|(name, value)| format!("{}={value}", printable(name)));
    let mut words: Vec<_> = values.collect();
    if reading.passes > 1 {
        words.push(format!(
            "(pass {} of {})",
            reading.pass.saturating_add(1),
            reading.passes
        ));
    }
    words.extend(reading.suspect.map(|_| "(suspect)".to_owned()));
    words.join(" ")
}

/// `75.0%`, `~1.5 MiB` if estimated, `-` if unknown.
pub fn quantity(value: Option<f64>, unit: &str, estimated: bool) -> String {
    let Some(value) = value else {
        return "-".to_owned();
    };
    let number = match unit {
        "%" => format!("{value:.1}%"),
        _ if value < 0.0 => format!("{value:.1}"),
        "bytes" => bytes(value as u64),
        _ => count(value),
    };
    if estimated {
        format!("~{number}")
    } else {
        number
    }
}

/// `8 xcc × 4 se; busiest se 1.3× the mean`
pub fn balance(value: &CounterValue) -> Option<String> {
    let grid = Grid::new(value.shape?.into(), value.samples.clone())?;
    let spread: Vec<_> = (0..5).filter(|&each| grid.extents()[each] > 1).collect();
    let shape: Vec<_> = spread
        .iter()
        .map(|&each| format!("{} {}", grid.extents()[each], Extents::NAMES[each]))
        .collect();
    let excess = |&dimension: &usize| {
        let sums = grid.sums_by(dimension);
        let most = sums.iter().copied().fold(0.0, f64::max);
        (
            most * sums.len() as f64 / grid.total(),
            Extents::NAMES[dimension],
        )
    };
    let (excess, dimension) = spread
        .iter()
        .map(excess)
        .max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(match excess {
        1.05.. => format!(
            "{}; busiest {dimension} {excess:.1}× the mean",
            shape.join(" × ")
        ),
        _ => shape.join(" × "),
    })
}

/// `90 of 100 dispatches measured, 3 overlapped other work`
pub fn coverage(details: &CounterDetails, launched: Option<u64>) -> String {
    let mut text = match launched {
        Some(launched) => format!(
            "{} of {} dispatches measured",
            details.dispatches,
            launched.max(details.dispatches)
        ),
        None => format!("{} dispatches measured", details.dispatches),
    };
    for (count, what) in [
        (details.overlapped, "overlapped other work"),
        (details.per_submit, "only per submit"),
    ] {
        if count > 0 {
            text += &format!(", {count} {what}");
        }
    }
    if details.estimated {
        text += "; ~ is estimated by rotation";
    }
    text
}

/// Every measured kernel and sampled GPU; nothing if there is none.
pub fn write_summary(out: &mut impl Write, snapshot: &Snapshot) -> io::Result<()> {
    for process in &snapshot.processes {
        let kernels = process.kernels.iter().filter_map(|kernel| {
            Some((
                kernel.name.as_str(),
                kernel.counters.counter_details.as_ref()?,
                Some(kernel.count),
            ))
        });
        let submits = process
            .submit_counters
            .iter()
            .map(|details| (MIXED_SUBMITS, details, None));
        for (name, details, launched) in kernels.chain(submits) {
            writeln!(
                out,
                "\nCounters of {} in process {}",
                printable(name),
                process.pid
            )?;
            writeln!(out, "  {}", coverage(details, launched))?;
            write_values(
                out,
                details.suspect.iter().chain(&details.limit),
                &details.values,
            )?;
        }
    }
    for gpu in snapshot
        .gpus
        .iter()
        .filter(|gpu| gpu.counters.sampled_ns > 0)
    {
        let sampled = duration(gpu.counters.sampled_ns);
        writeln!(out, "\nCounters of GPU {} over {sampled}", gpu.info.index)?;
        write_values(out, gpu.counters.suspect.iter(), &gpu.counters.values)?;
    }
    Ok(())
}

/// What stands for a kernel's name where one doorbell covered different kernels.
pub const MIXED_SUBMITS: &str = "(submits of several kernels)";

fn write_values<'a>(
    out: &mut impl Write,
    remarks: impl Iterator<Item = &'a String>,
    values: &[CounterValue],
) -> io::Result<()> {
    for remark in remarks {
        writeln!(out, "  {}", printable(remark))?;
    }
    for value in values {
        let shown = quantity(value.value, &value.unit, value.estimated);
        let row = format!(
            "  {:<28} {shown:>10}  {}",
            printable(&value.name),
            balance(value).unwrap_or_default()
        );
        writeln!(out, "{}", row.trim_end())?;
    }
    Ok(())
}

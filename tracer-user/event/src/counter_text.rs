//! Counters as people read them.

use crate::text::printable;
use crate::{CounterReading, Suspicion};

/// What is wrong and the cure, given the GPU's performance level if that is known.
pub fn explain(suspicion: Suspicion, level: Option<&str>) -> String {
    match (suspicion, level) {
        (Suspicion::Wrapped, _) => "Counters are suspect: a 32-bit SQ counter ran for long enough \
            to overflow, so it and its metrics may be too low."
            .to_owned(),
        (Suspicion::Short, _) => "Counters are suspect: fewer waves were counted than a kernel \
            launched, so its values are too low. Another profiler may be using them."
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

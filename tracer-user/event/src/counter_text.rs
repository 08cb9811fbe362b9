//! Counters as people read them.

use tracer_common::counters::is_rdna3_or_later;

use crate::text::printable;
use crate::{CounterReading, Suspicion};

/// What is wrong and the cure, given the GPU's model and its performance level if that is known.
pub fn explain(suspicion: Suspicion, gfx: &str, level: Option<&str>) -> String {
    let is_stable = level.is_some_and(|level| level.starts_with("profile_"));
    match suspicion {
        Suspicion::Wrapped => "Counters are suspect: a 32-bit SQ counter ran for long enough \
            to overflow, so it and its metrics may be too low."
            .to_owned(),
        Suspicion::Short => "Counters are suspect: fewer waves were counted than a kernel \
            launched, so its values are too low. Another profiler may be using them."
            .to_owned(),
        Suspicion::Zero if is_stable || !is_rdna3_or_later(gfx) => {
            "Counters are suspect: they stayed at zero although the GPU was at work. Another \
             profiler may be using them, or the GPU may be a virtual function, which has none."
                .to_owned()
        }
        Suspicion::Zero => format!(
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

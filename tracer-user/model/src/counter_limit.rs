//! One sentence on what limits a kernel.

/// A unit that is busy for this share of the time is taken to be the limit.
const SATURATED_PCT: f64 = 60.0;
/// With fewer wave slots than this in use, waits cannot be hidden behind other waves.
const FEW_WAVES_PCT: f64 = 25.0;

/// `None` unless the metrics, which are the built-in ones, tell.
pub fn what_limits(metric: impl Fn(&str) -> Option<f64>) -> Option<String> {
    let (vector, memory) = (metric("valu_busy_pct"), metric("memory_busy_pct"));
    // On RDNA the conflicts are a share of the time in which LDS is used, however short that is.
    let conflicts = metric("SQ_LDS_BANK_CONFLICT").and(metric("lds_conflict_pct"));
    let hits = metric("l2_hit_pct").map(|hits| format!(", and {hits:.0}% of L2 requests hit"));
    let units = [
        (
            vector,
            "arithmetic: the vector units are busy",
            "of the time".to_owned(),
        ),
        (
            metric("mfma_busy_pct"),
            "arithmetic: the matrix units are busy",
            "of the time".to_owned(),
        ),
        (
            conflicts,
            "LDS: bank conflicts take",
            "of the time".to_owned(),
        ),
        (
            memory,
            "memory: traffic is about",
            format!("of the peak{}", hits.unwrap_or_default()),
        ),
    ];
    let measured = units
        .into_iter()
        .filter_map(|(busy, what, of)| Some((busy?, what, of)));
    let (busy, what, of) = measured.max_by(|a, b| a.0.total_cmp(&b.0))?;
    if busy >= SATURATED_PCT {
        return Some(format!("Limited by {what} {busy:.0}% {of}."));
    }
    let neither = format!(
        "arithmetic is at {:.0}% and memory at about {:.0}%",
        vector?, memory?
    );
    Some(match metric("occupancy_pct") {
        Some(slots) if slots < FEW_WAVES_PCT => {
            format!("Limited by too few waves: {slots:.0}% of the slots are in use, {neither}.")
        }
        _ => format!("Probably limited by latency: {neither}."),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(vector: Option<f64>, memory: Option<f64>, occupancy: f64) -> Option<String> {
        what_limits(|name| match name {
            "valu_busy_pct" => vector,
            "memory_busy_pct" => memory,
            "occupancy_pct" => Some(occupancy),
            "lds_conflict_pct" => Some(100.0),
            _ => None,
        })
    }

    #[test]
    fn the_busiest_unit_is_the_limit_if_it_is_busy_enough() {
        for (vector, memory, occupancy, expected) in [
            (
                90.,
                70.,
                10.,
                "Limited by arithmetic: the vector units are busy 90% of the time.",
            ),
            (
                20.,
                70.,
                10.,
                "Limited by memory: traffic is about 70% of the peak.",
            ),
            (20., 30., 10., "Limited by too few waves: 10%"),
            (
                20.,
                30.,
                80.,
                "Probably limited by latency: arithmetic is at 20%",
            ),
        ] {
            let verdict = verdict(Some(vector), Some(memory), occupancy).unwrap();
            assert!(verdict.starts_with(expected), "{verdict}");
        }
    }

    #[test]
    fn nothing_is_concluded_from_a_unit_that_was_not_measured() {
        assert_eq!(verdict(Some(20.), None, 10.), None);
    }
}

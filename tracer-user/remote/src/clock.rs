//! A host's time of day against ours, from the round trips of pings.

use std::collections::VecDeque;

use rustix::time::ClockId;

use hsatop_event::ClockOffset;

/// Older ones are let go, as clocks drift.
const KEPT_PINGS: usize = 16;

pub fn time_of_day_ns() -> u64 {
    hsatop_system::clock::read_ns(ClockId::Realtime)
}

/// Each with its error first.
#[derive(Default)]
pub struct RoundTrips(VecDeque<(u64, i64)>);

impl RoundTrips {
    /// The host answered at some moment of the trip, so its middle is wrong by at most half of it.
    pub fn add(&mut self, sent_ns: u64, answered_ns: u64, returned_ns: u64) {
        if let Some(trip_ns) = returned_ns.checked_sub(sent_ns) {
            let offset_ns = sent_ns.midpoint(returned_ns).wrapping_sub(answered_ns) as i64;
            self.0
                .drain(..(self.0.len() + 1).saturating_sub(KEPT_PINGS));
            self.0.push_back((trip_ns.div_ceil(2), offset_ns));
        }
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// By the quickest.
    pub fn offset(&self) -> Option<ClockOffset> {
        let &(error_ns, offset_ns) = self.0.iter().min()?;
        Some(ClockOffset {
            reference: rustix::system::uname()
                .nodename()
                .to_string_lossy()
                .into_owned(),
            offset_ns,
            error_ns,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use test_support::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_true_offset_is_within_the_stated_error(
            behind_ns in -1_000_000_000_000..1_000_000_000_000_i64,
            delays in prop::collection::vec((0..5_000_000_u64, 0..5_000_000_u64), 1..40),
        ) {
            let mut trips = RoundTrips::default();
            for (sent_ns, (out_ns, back_ns)) in (1_u64 << 60..).step_by(1 << 30).zip(delays) {
                let answered_ns = (sent_ns + out_ns).wrapping_add_signed(-behind_ns);
                trips.add(sent_ns, answered_ns, sent_ns + out_ns + back_ns);
            }
            let offset = trips.offset().unwrap();
            prop_assert!(offset.offset_ns.abs_diff(behind_ns) <= offset.error_ns);
        }
    }
}

//! Whether a process's probes can be believed when they report no calls.

use tracer_common::probe::{ACCOUNTS, Usage};

use super::bpf::Outage;

/// The breakpoints of a process that shows no symptom are looked at in one check of this many.
const ROUTINE_CHECKS: u32 = 10;
/// Packets are counted later than calls, so one check may see only the packets of earlier calls.
const MAX_UNANSWERED_CHECKS: u32 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Visibility {
    #[default]
    Clear,
    /// No call has arrived since an outage, in which the process may have begun a wait.
    Doubtful { calls: u64 },
    /// Its breakpoints could not be put back.
    Blind,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Symptoms {
    /// Its breakpoints are to be looked at.
    pub(super) is_suspect: bool,
    /// Its queues keep getting work, though no call arrives.
    pub(super) is_bypassed: bool,
}

#[derive(Default)]
pub(super) struct Health {
    visibility: Visibility,
    /// An outage for which the next report must mark the counts as estimates.
    outage: Option<Outage>,
    checks: u32,
    /// The number of checks in a row that found new packets and no new call.
    unanswered: u32,
    /// When the last check was. The fields below are as of then.
    pub(super) checked_ns: u64,
    packets: Option<u64>,
    calls: u64,
    cost_ns: [u64; ACCOUNTS],
}

impl Health {
    pub(super) fn sees_calls(&self) -> bool {
        self.visibility == Visibility::Clear
    }

    pub(super) fn is_blind(&self) -> bool {
        self.visibility == Visibility::Blind
    }

    pub(super) fn set_blind(&mut self, is_blind: bool) {
        let calls = self.calls;
        self.visibility = match is_blind {
            true => Visibility::Blind,
            false => Visibility::Doubtful { calls },
        };
    }

    pub(super) fn note_outage(&mut self, mut outage: Outage, usage: Option<&Usage>) {
        outage.is_total |= self.outage.is_some_and(|earlier| earlier.is_total);
        self.outage = Some(outage);
        (self.calls, self.packets) = (usage.map_or(0, |usage| usage.calls), None);
        self.unanswered = 0;
        self.set_blind(self.is_blind());
    }

    /// The outage since the last report. One that still lasts is given every time.
    pub(super) fn take_outage(&mut self) -> Option<Outage> {
        let outage = self.outage.take();
        self.outage = outage.filter(|_| self.is_blind());
        outage
    }

    /// Takes the total of calls. True if it shows that the probes fire again after an outage.
    pub(super) fn note_calls(&mut self, total: u64) -> bool {
        let ends = matches!(self.visibility, Visibility::Doubtful { calls } if total > calls);
        if ends {
            self.visibility = Visibility::Clear;
        }
        ends
    }

    /// `windows` says which accounts have one open. `is_launch_probed` says that no packet can be
    /// submitted through the API without a call being counted.
    pub(super) fn check(
        &mut self,
        packets: Option<u64>,
        usage: Option<&Usage>,
        windows: [bool; ACCOUNTS],
        is_launch_probed: bool,
    ) -> Symptoms {
        let (calls, cost_ns) = usage.map_or((0, [0; ACCOUNTS]), |it| (it.calls, it.cost_ns));
        let has_worked = self.packets.is_some() && packets > self.packets;
        let is_silent = calls == self.calls;
        let has_silent_window =
            (0..ACCOUNTS).any(|it| windows[it] && cost_ns[it] == self.cost_ns[it]);
        self.unanswered = match is_silent && is_launch_probed {
            true => self.unanswered + u32::from(has_worked),
            false => 0,
        };
        let is_routine = self.checks.is_multiple_of(ROUTINE_CHECKS);
        (self.packets, self.calls, self.cost_ns) = (packets, calls, cost_ns);
        self.checks += 1;
        Symptoms {
            is_suspect: is_routine
                || has_worked && (is_silent || has_silent_window) && !self.is_blind(),
            is_bypassed: self.unanswered >= MAX_UNANSWERED_CHECKS && self.sees_calls(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bypasses(packets: &[u64], is_launch_probed: bool) -> Vec<bool> {
        let mut health = Health::default();
        let check =
            |&packets| health.check(Some(packets), None, [false; ACCOUNTS], is_launch_probed);
        packets.iter().map(check).map(|it| it.is_bypassed).collect()
    }

    #[test]
    fn one_late_count_of_packets_is_no_sign_that_calls_are_missed() {
        assert_eq!(bypasses(&[5, 9, 9, 9], true), [false; 4]);
        assert_eq!(bypasses(&[5, 9, 9, 12], true), [false, false, false, true]);
    }

    #[test]
    fn no_call_is_expected_between_windows() {
        assert_eq!(bypasses(&[5, 9, 12, 20], false), [false; 4]);
    }
}

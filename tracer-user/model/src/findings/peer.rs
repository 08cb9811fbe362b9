//! A process as one of the ranks that are compared, on whichever host.

use super::{stall, words};
use crate::jobs::Place;
use crate::snapshot::{Process, Snapshot};

#[derive(Clone, Copy)]
pub(super) struct Peer<'a> {
    pub(super) place: Place,
    pub(super) host: &'a Snapshot,
    pub(super) process: &'a Process,
    /// More hosts than one were asked for.
    pub(super) names_host: bool,
}

impl Peer<'_> {
    /// `Rank 5 on node b`.
    pub(super) fn who(&self) -> String {
        match self.process.identity.rank {
            Some(rank) => format!("Rank {rank}{}", self.on_node()),
            None => format!("Process {}{}", self.process.pid, self.on_node()),
        }
    }

    /// With a leading space, or empty.
    pub(super) fn on_node(&self) -> String {
        match self.names_host {
            true => format!(" on node {}", words::name(&self.host.host.hostname)),
            false => String::new(),
        }
    }

    pub(super) fn threshold_ns(&self) -> u64 {
        stall::threshold_ns(&self.host.host)
    }

    /// One of its host's times, on the clock that the hosts share.
    pub(super) fn wall_ns(&self, time_ns: u64) -> i128 {
        self.host.wall_clock().at(time_ns)
    }

    /// Until when its state is known, on that clock.
    pub(super) fn last_seen_ns(&self) -> i128 {
        self.wall_ns(self.process.ended_ns.unwrap_or(self.host.time_ns))
    }

    /// A recording that ends early has a rank as it was then, which says nothing of a later hang.
    pub(super) fn is_watched_until(&self, wall_ns: i128) -> bool {
        self.wall_ns(self.host.time_ns) >= wall_ns
    }
}

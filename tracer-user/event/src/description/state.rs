//! What an event sets up for later: who is running, on what, with which memory.

use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;

use crate::KindId;

/// What a piece of state is for. Where room is short, the roles that come first get it first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum StateRole {
    /// The host, its clocks and its GPUs.
    Machine,
    /// How many ended processes there was no room for.
    Forgotten,
    Exit,
    /// Of several, the first is kept, as the rest are its consequences.
    Fault,
    /// The driver's first report of a fault on a GPU, and of a reset.
    DriverFault,
    Reset,
    Identity,
    /// How a process was observed, which still matters once it has ended.
    Observation,
    /// Anything else that holds while a process lives.
    Live,
    Allocation,
    Site,
}

impl StateRole {
    pub fn outlives_its_process(self) -> bool {
        (Self::Exit..=Self::Observation).contains(&self)
    }

    pub fn is_from_driver(self) -> bool {
        matches!(self, Self::DriverFault | Self::Reset)
    }

    /// Whether it matters when it happened, and not only that it holds.
    pub fn has_an_age(self) -> bool {
        matches!(self, Self::Exit | Self::Fault | Self::Allocation) || self.is_from_driver()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct LastingState {
    pub role: StateRole,
    /// Tells it from other state of its kind and process.
    pub id: [u64; 2],
    /// False if the event ends that state.
    pub holds: bool,
}

impl LastingState {
    /// For a kind of which a process, or the machine, has one.
    pub fn single(role: StateRole) -> Self {
        Self::keyed(role, [0, 0])
    }

    pub fn keyed(role: StateRole, id: [u64; 2]) -> Self {
        Self {
            role,
            id,
            holds: true,
        }
    }

    pub fn named(role: StateRole, name: &(impl Hash + ?Sized)) -> Self {
        Self::keyed(role, [FxBuildHasher.hash_one(name), 0])
    }

    pub fn holding(self, holds: bool) -> Self {
        Self { holds, ..self }
    }
}

/// Among the events of one process, a later one replaces an earlier one with the same key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StateKey {
    pub role: StateRole,
    pub kind: KindId,
    pub id: [u64; 2],
}

//! Placing a set of probes on a file, for one process.
//!
//! No link is ever made for all processes. Linux would put its breakpoints into every private
//! mapping of the file, so that a tool that copies the file through one would make a damaged copy.

use std::fs::File;
use std::io;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashSet;
use tracer_common::probe::Cookie;

use super::keeper::{Keeper, ProbeBatch, Tier};
use super::programs::Programs;
use crate::source::probe::functions::{is_essential, is_hot};
use hsatop_event::Pid;
use hsatop_system::clock::now_ns;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Probe {
    /// In the file.
    pub(crate) offset: u64,
    pub(crate) cookie: Cookie,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hook {
    Return,
    Fault,
    Entry,
}

impl Hook {
    /// In the order of placing: no entry is seen whose return would be missed.
    pub(super) const ALL: [Self; 3] = [Self::Return, Self::Fault, Self::Entry];

    pub(super) fn program(self) -> &'static str {
        match self {
            Self::Return => "on_return",
            Self::Fault => "on_fault",
            Self::Entry => "on_entry",
        }
    }

    fn takes(self, cookie: Cookie) -> bool {
        match self {
            Self::Return => cookie.has(Cookie::EXIT),
            Self::Fault => cookie.has(Cookie::FAULT),
            Self::Entry => !cookie.has(Cookie::FAULT | Cookie::EXIT),
        }
    }
}

/// Probes in place. Dropping this removes them, in the background.
pub(crate) struct ProbeLink {
    pub(crate) probes: Vec<Probe>,
    pub(crate) id: u8,
    /// Some of its probes may be gone, so it is to be placed again.
    pub(crate) is_stale: bool,
    /// When the last of its probes was in place.
    pub(crate) placed_ns: u64,
    key: u64,
    keeper: Arc<Keeper>,
}

impl ProbeLink {
    pub(crate) fn has(&self, probes: &[Probe]) -> bool {
        !self.is_stale && self.probes == probes
    }
}

impl Drop for ProbeLink {
    fn drop(&mut self) {
        self.keeper.remove(self.key);
    }
}

/// A time in which probes were off, or could not fire.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outage {
    pub(crate) since_ns: u64,
    /// Otherwise those on the essential functions and on faults stayed on.
    pub(crate) is_total: bool,
}

pub(crate) struct Uprobes {
    programs: Programs,
    keeper: Arc<Keeper>,
    last_key: u64,
    answered_ns: u64,
    /// The processor time that the keeper has spent on placing.
    pub(crate) placing_ns: u64,
}

impl Uprobes {
    pub(super) fn new(programs: Programs) -> io::Result<Self> {
        Ok(Self {
            keeper: Arc::new(Keeper::start(&programs)?),
            programs,
            last_key: 0,
            answered_ns: now_ns(),
            placing_ns: 0,
        })
    }

    /// Whether probes are cheap to place and to remove.
    pub(crate) fn has_multi_links(&self) -> bool {
        self.programs.has_multi_links()
    }

    /// Probes are placed in the order given, but the essential ones before the others: a process
    /// that is starting may allocate before the rest are in.
    pub(crate) fn place(
        &mut self,
        file: &File,
        pid: Pid,
        probes: Vec<Probe>,
        id: u8,
        generation: u8,
    ) -> Result<ProbeLink> {
        self.last_key += 1;
        let mut link = ProbeLink {
            probes,
            id,
            is_stale: false,
            placed_ns: 0,
            key: self.last_key,
            keeper: self.keeper.clone(),
        };
        let mut trapped = FxHashSet::default();
        let mut pack = |&Probe { offset, mut cookie }: &Probe| {
            (cookie.link, cookie.generation) = (id, generation);
            // Functions that share code share a breakpoint, which traps once.
            if !trapped.insert(offset) {
                cookie.cost_ns = 0;
            }
            [offset, cookie.pack()]
        };
        let mut batches = Vec::new();
        for tier in [Tier::Essential, Tier::Frequent, Tier::Other] {
            for hook in Hook::ALL {
                let is_in = |it: &&Probe| hook.takes(it.cookie) && tier_of(it.cookie) == tier;
                let probes = link.probes.iter().filter(is_in).map(&mut pack).collect();
                batches.push(ProbeBatch { hook, tier, probes });
            }
        }
        let placing = self.keeper.place(link.key, file, pid, &batches)?;
        self.placing_ns += placing.cpu_ns;
        link.placed_ns = placing.ended_ns;
        Ok(link)
    }

    /// Tells the keeper that hsatop runs. After an outage, every link is to be placed again.
    pub(crate) fn check_in(&mut self) -> io::Result<Option<Outage>> {
        let (since_ns, is_total) = match self.keeper.check_in() {
            Ok(removed_ns) => (removed_ns, false),
            Err(_) => {
                self.keeper = Arc::new(Keeper::start(&self.programs)?);
                (Some(self.answered_ns), true)
            }
        };
        self.answered_ns = now_ns();
        Ok(since_ns.map(|since_ns| Outage { since_ns, is_total }))
    }

    /// Has the keeper remove every probe, and end. Without multi-uprobe links that takes many
    /// seconds, and is never waited for.
    pub(crate) fn remove_all(&self, waits: bool) {
        self.keeper.finish(waits && self.has_multi_links());
    }
}

fn tier_of(cookie: Cookie) -> Tier {
    if cookie.has(Cookie::FAULT) || is_essential(cookie.function) {
        Tier::Essential
    } else if cookie.has(Cookie::WINDOW) || is_hot(cookie.function) {
        Tier::Frequent
    } else {
        Tier::Other
    }
}

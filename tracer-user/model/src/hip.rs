//! A process's HIP calls: their totals, where they keep it waiting, and how they fail.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::Arc;

use tracer_common::calls::{LONG_BLOCK_NS, SAMPLE_PERIOD};
use tracer_common::catalogue::hip::{HIP_FUNCTIONS, OUT_OF_MEMORY};
use tracer_common::catalogue::{Class, Function, ValueKind};

use super::calls::CallTotals;
use super::tally::{add, scale};
use crate::snapshot::{Blocker, HipError, OutOfMemory};
use hsatop_event::{Call, CallCounts, RefusedAllocation, status_text};

const MAX_ERRORS: usize = 256;
const MAX_BLOCKED_SITES: usize = 1024;
/// The probes and the injected library read different clocks.
const CLOCK_ERROR_NS: u64 = 100_000;
/// What is left of the time blocked so far, after each interval that adds to it.
const MEMORY: f64 = 0.7;

#[derive(Clone, Debug, Default)]
pub struct HipCalls {
    pub totals: CallTotals,
    /// Calls that block. `None` until there is one: `--calls` may leave them out, and the process
    /// may be in one that began before we looked.
    pub blocks: Option<u64>,
    errors: BTreeMap<(Arc<str>, u32), HipError>,
    /// Nanoseconds, of which the latest weigh the most.
    blocked_in: BTreeMap<Arc<str>, f64>,
    blocked_at: BTreeMap<(Arc<str>, NonZeroU64), f64>,
    has_blocked_lately: bool,
}

fn described(name: &str) -> Option<&'static Function> {
    HIP_FUNCTIONS.iter().find(|function| function.name == name)
}

impl HipCalls {
    pub fn count(&mut self, time_ns: u64, counts: CallCounts) {
        if described(&counts.function).is_some_and(Function::blocks) {
            add(self.blocks.get_or_insert(0), counts.count);
            let ns = scale(
                counts.timed_ns,
                counts.count.max(counts.timed),
                counts.timed,
            );
            *self.blocked_in.entry(counts.function.clone()).or_default() += ns.unwrap_or(0) as f64;
            self.has_blocked_lately = true;
        }
        // An asynchronous allocation has no event of its own. These calls came after the last
        // report of the function, and so after any failure that that had.
        if counts.count > 0 && counts.failures.is_empty() && !counts.estimated {
            let lacked = self
                .errors
                .get_mut(&(counts.function.clone(), OUT_OF_MEMORY));
            if let Some(error) = lacked.filter(|it| it.time_ns < time_ns) {
                error.recovered |= self.totals.failures(&counts.function, OUT_OF_MEMORY) > 0;
            }
        }
        self.totals.fold(time_ns, counts);
    }

    pub fn call(&mut self, time_ns: u64, call: &Call) {
        if call.has_failed() {
            self.note_error(time_ns, call);
        } else if self.errors.values().any(|it| is_unmet(it, time_ns))
            && described(&call.function).is_some_and(Function::allocates)
        {
            for error in self.errors.values_mut().filter(|it| is_unmet(it, time_ns)) {
                error.recovered = is_on_host(&error.call) == is_on_host(call);
            }
        }
        if let Some((site, end_ns)) = call.origin.site.zip(call.end_ns)
            && !call.has_failed()
        {
            // A short one has its site only as a sample.
            let ns = end_ns.saturating_sub(call.start_ns);
            let weight = if ns < LONG_BLOCK_NS { SAMPLE_PERIOD } else { 1 };
            let key = (call.function.clone(), site);
            if self.blocked_at.len() < MAX_BLOCKED_SITES || self.blocked_at.contains_key(&key) {
                *self.blocked_at.entry(key).or_default() += ns as f64 * weight as f64;
            }
        }
    }

    fn note_error(&mut self, time_ns: u64, call: &Call) {
        // A query fails as a way to say no, and is an event only if `--calls` names it.
        if described(&call.function).is_some_and(|it| it.class == Class::Query) {
            return;
        }
        let status = call.status.unwrap_or_default();
        let key = (call.function.clone(), status);
        if self.errors.len() < MAX_ERRORS || self.errors.contains_key(&key) {
            let error = HipError {
                time_ns,
                error: status_text(&call.function, status),
                recovered: false,
                call: call.clone(),
            };
            self.errors.insert(key, error);
        }
    }

    pub fn end_interval(&mut self, seconds: Option<f64>) {
        self.totals.end_interval(seconds);
        if std::mem::take(&mut self.has_blocked_lately) {
            let times = self
                .blocked_in
                .values_mut()
                .chain(self.blocked_at.values_mut());
            times.for_each(|ns| *ns *= MEMORY);
            self.blocked_at.retain(|_, ns| *ns >= 1.0);
        }
    }

    /// The earliest first.
    pub fn errors(&self) -> Vec<HipError> {
        let mut errors = Vec::from_iter(self.errors.values().cloned());
        errors.sort_by_key(|error| error.time_ns);
        errors
    }

    /// The latest refusal of memory. HIP asks HSA for nothing that is larger than the GPU.
    pub fn shortage(&self, by_hsa: &Option<OutOfMemory>) -> Option<OutOfMemory> {
        let errors = self.errors.values();
        let refusals = errors.filter(|it| it.call.status == Some(OUT_OF_MEMORY));
        let is_later = |it: &&HipError| {
            (by_hsa.as_ref())
                .is_none_or(|hsa| it.call.start_ns.saturating_sub(hsa.time_ns) > CLOCK_ERROR_NS)
        };
        let by_hip = refusals.filter(is_later).filter_map(|error| {
            let function = described(&error.call.function).filter(|it| it.allocates())?;
            let values = function.arguments.iter().zip(&error.call.arguments);
            let sizes = Vec::from_iter(values.filter(|it| it.0.kind == ValueKind::Size));
            let &[(_, &bytes)] = sizes.as_slice() else {
                return None;
            };
            Some(OutOfMemory {
                time_ns: error.time_ns,
                refused: RefusedAllocation {
                    bytes,
                    pool: is_on_host(&error.call).then(|| "host".into()),
                    from: (&error.call.origin).into(),
                    ..RefusedAllocation::default()
                },
                count: (self.totals.failures(function.name, OUT_OF_MEMORY)).max(1),
                recovered: error.recovered,
                ..OutOfMemory::default()
            })
        });
        by_hip
            .max_by_key(|it| it.time_ns)
            .or_else(|| by_hsa.clone())
    }

    pub fn blocker(&self) -> Option<Blocker> {
        let (function, _) = self.blocked_in.iter().max_by(|a, b| a.1.total_cmp(b.1))?;
        let sites = self.blocked_at.iter().filter(|(key, _)| key.0 == *function);
        Some(Blocker {
            function: function.clone(),
            site: sites
                .max_by(|a, b| a.1.total_cmp(b.1))
                .map(|(key, _)| key.1),
        })
    }
}

fn is_unmet(error: &HipError, now_ns: u64) -> bool {
    error.call.status == Some(OUT_OF_MEMORY) && !error.recovered && error.time_ns <= now_ns
}

/// Host memory that is had says nothing of a GPU's.
fn is_on_host(allocation: &Call) -> bool {
    allocation.function.contains("Host")
}

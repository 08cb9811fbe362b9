//! The functions that can be probed, and what a probe on each must do.

use std::sync::Arc;

use tracer_common::catalogue::{self, ApiTable, Class, FUNCTIONS, Function, FunctionId, ValueKind};
use tracer_common::probe::{Cookie, MAX_FUNCTIONS};

use super::{CallFilter, memory};

pub(super) const INIT: u16 = catalogue::named("hsa_init").id.0;

/// The catalogue's functions under their own ids, then exports that it does not know.
pub(super) struct Functions(Vec<Arc<str>>);

impl Default for Functions {
    fn default() -> Self {
        Self(
            FUNCTIONS
                .iter()
                .map(|function| function.name.into())
                .collect(),
        )
    }
}

impl Functions {
    /// `None` once there is no room for another.
    pub(super) fn id(&mut self, name: &str) -> Option<u16> {
        let known = self.0.iter().position(|known| **known == *name);
        if known.is_none() && self.0.len() < MAX_FUNCTIONS {
            self.0.push(name.into());
            return Some(self.0.len() as u16 - 1);
        }
        known.map(|id| id as u16)
    }

    pub(super) fn name(&self, id: u16) -> Arc<str> {
        self.0.get(usize::from(id)).cloned().unwrap_or_default()
    }
}

pub(super) fn describe(id: u16) -> Option<&'static Function> {
    FunctionId(id).function()
}

pub(super) fn class(id: u16) -> Class {
    describe(id).map_or(Class::Other, |function| function.class)
}

pub(super) fn is_hot(id: u16) -> bool {
    describe(id).is_some_and(Function::is_hot)
}

pub(super) fn writes_packets(id: u16) -> bool {
    describe(id).map_or(0, inherent_flags)
        & (Cookie::ADDS_PACKETS | Cookie::SWAPS_PACKETS | Cookie::STORES_PACKETS)
        != 0
}

/// Whether every call is followed whatever that costs, as one miss would spoil the account.
pub(super) fn is_essential(id: u16) -> bool {
    !FunctionId(id).is_hip() && matches!(class(id), Class::Lifecycle | Class::Memory)
}

/// The probe on a function, or `None` if it needs none. `essential_only` leaves out all that is neither
/// essential nor named.
pub(super) fn cookie(
    id: u16,
    name: &str,
    filter: &CallFilter,
    essential_only: bool,
) -> Option<Cookie> {
    let function = describe(id);
    let counted =
        filter.names(name) || filter.counts(name) && (!essential_only || is_essential(id));
    let mut cookie = Cookie {
        function: id,
        output: Cookie::NO_OUTPUT,
        ..Cookie::default()
    };
    if counted {
        let sampled = !filter.names(name) && is_hot(id);
        cookie.flags = Cookie::COUNT
            | if sampled { 0 } else { Cookie::REPORT }
            | if is_hot(id) { Cookie::HOT } else { 0 };
    } else if id != INIT || filter.is_none() {
        return None;
    }
    cookie.flags |= function.map_or(0, inherent_flags);
    if follows_memory(filter)
        && let Some(effect) = memory::effect_of(id)
    {
        cookie.flags |= Cookie::MEMORY | Cookie::STACK;
        cookie.output = effect.output().unwrap_or(Cookie::NO_OUTPUT);
    }
    Some(cookie)
}

/// Allocations without their releases would all look like leaks, so it is all or none.
pub(super) fn follows_memory(filter: &CallFilter) -> bool {
    memory::functions().all(|function| filter.counts(function.name))
}

pub(super) fn inherent_flags(function: &Function) -> u32 {
    let name = function.name;
    let is_init = function.id.0 == INIT;
    let is_hooked = function.table != ApiTable::Unlisted && function.is_wrappable();
    [
        (Cookie::STATUS, function.returns == ValueKind::Status),
        (Cookie::INIT, is_init),
        (Cookie::BRIEF, function.class == Class::Hot),
        (Cookie::HOOKED, is_hooked && !is_init),
        (Cookie::STACK_ARGUMENTS, function.arguments.len() > 6),
        (
            Cookie::ADDS_PACKETS,
            name.starts_with("hsa_queue_add_write_index"),
        ),
        (
            Cookie::SWAPS_PACKETS,
            name.starts_with("hsa_queue_cas_write_index"),
        ),
        (
            Cookie::STORES_PACKETS,
            name.starts_with("hsa_queue_store_write_index"),
        ),
    ]
    .into_iter()
    .filter_map(|(flag, applies)| applies.then_some(flag))
    .sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags(name: &str, filter: &str, essential_only: bool) -> Option<u32> {
        let id = Functions::default().id(name).unwrap();
        cookie(id, name, &filter.parse().unwrap(), essential_only).map(|cookie| cookie.flags)
    }

    #[test]
    fn a_hot_function_is_reported_singly_only_when_named() {
        let reported =
            |filter| flags("hsa_signal_load_relaxed", filter, false).unwrap() & Cookie::REPORT;
        assert_eq!(
            (reported("default"), reported("hsa_signal_*")),
            (0, Cookie::REPORT)
        );
    }

    #[test]
    fn essential_only_keeps_what_is_essential_or_named() {
        assert!(flags("hsa_amd_memory_pool_free", "default", true).is_some());
        assert!(flags("hsa_agent_get_info", "default", true).is_none());
        assert!(flags("hsa_agent_get_info", "hsa_agent_*", true).is_some());
        assert!(flags("hsa_init", "none", false).is_none());
    }

    #[test]
    fn allocations_are_not_followed_without_their_releases() {
        let flags = flags("hsa_memory_allocate", "*allocate", false).unwrap();
        assert_eq!(flags & Cookie::MEMORY, 0);
    }
}

//! What each memory function does, in terms of its arguments.

use tracer_common::catalogue::{Function, named, status_name};
use tracer_common::probe::CallRecord;

use hsatop_event::MemoryChange;
use hsatop_event::MemoryOp::{self, Acquire, Release};
use hsatop_event::MemorySpace::{self, Allocated, Handle, Mapped, Reserved};

#[derive(Clone, Copy)]
enum Address {
    /// This argument is the address.
    Given(u8),
    /// The address is stored through this argument.
    SourceOutput(u8),
}
use Address::{Given, SourceOutput};

#[derive(Clone, Copy)]
pub(crate) struct Effect {
    function: &'static Function,
    op: MemoryOp,
    space: MemorySpace,
    address: Address,
    has_size: bool,
}

const fn effect(
    name: &str,
    op: MemoryOp,
    space: MemorySpace,
    address: Address,
    has_size: bool,
) -> Effect {
    Effect {
        function: named(name),
        op,
        space,
        address,
        has_size,
    }
}

/// A size is always the second argument, and a pool the first. Pinning, and attaching to another
/// process's memory, allocate nothing.
#[rustfmt::skip]
const EFFECTS: [Effect; 11] = [
    effect("hsa_memory_allocate",                Acquire, Allocated, SourceOutput(2), true),
    effect("hsa_memory_free",                    Release, Allocated, Given(0),  false),
    effect("hsa_amd_memory_pool_allocate",       Acquire, Allocated, SourceOutput(3), true),
    effect("hsa_amd_memory_pool_free",           Release, Allocated, Given(0),  false),
    effect("hsa_amd_vmem_address_reserve",       Acquire, Reserved,  SourceOutput(0), true),
    effect("hsa_amd_vmem_address_reserve_align", Acquire, Reserved,  SourceOutput(0), true),
    effect("hsa_amd_vmem_address_free",          Release, Reserved,  Given(0),  true),
    effect("hsa_amd_vmem_handle_create",         Acquire, Handle,    SourceOutput(4), true),
    effect("hsa_amd_vmem_handle_release",        Release, Handle,    Given(0),  false),
    effect("hsa_amd_vmem_map",                   Acquire, Mapped,    Given(0),  true),
    effect("hsa_amd_vmem_unmap",                 Release, Mapped,    Given(0),  true),
];

pub(crate) fn functions() -> impl Iterator<Item = &'static Function> {
    EFFECTS.into_iter().map(|effect| effect.function)
}

pub(crate) fn effect_of(function: u16) -> Option<Effect> {
    EFFECTS
        .into_iter()
        .find(|effect| effect.function.id.0 == function)
}

impl Effect {
    pub(crate) fn acquires(self) -> bool {
        self.op == Acquire
    }

    pub(crate) fn output(self) -> Option<u8> {
        match self.address {
            SourceOutput(argument) => Some(argument),
            Given(_) => None,
        }
    }

    pub(super) fn pool(self, call: &CallRecord) -> Option<u64> {
        let has_succeeded = call.result as u32 == 0;
        (self.takes_memory() && has_succeeded || self.refused_bytes(call).is_some())
            .then_some(call.frame.arguments[0])
    }

    fn takes_memory(self) -> bool {
        self.acquires() && matches!(self.space, Allocated | Handle)
    }

    /// The size that a call asked for, if there was no room for it.
    pub(super) fn refused_bytes(self, call: &CallRecord) -> Option<u64> {
        /// The second is ROCr's answer to a size that is larger than the whole pool.
        const NO_ROOM: [&str; 2] = [
            "HSA_STATUS_ERROR_OUT_OF_RESOURCES",
            "HSA_STATUS_ERROR_INVALID_ALLOCATION",
        ];
        let status = status_name(call.result as u32)?;
        (self.takes_memory() && NO_ROOM.contains(&status)).then_some(call.frame.arguments[1])
    }

    /// `None` for a call that failed, or that freed a null pointer.
    pub(super) fn change(self, call: &CallRecord) -> Option<MemoryChange> {
        let address = match self.address {
            Given(argument) => call.frame.arguments[usize::from(argument)],
            SourceOutput(_) => call.output,
        };
        (call.result as u32 == 0 && address != 0).then(|| MemoryChange {
            op: self.op,
            space: self.space,
            address,
            bytes: self.has_size.then_some(call.frame.arguments[1]),
            tid: call.header.tid,
            ..MemoryChange::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use tracer_common::catalogue::ValueKind;

    use super::*;

    #[test]
    fn effects_agree_with_the_catalogue() {
        for effect in EFFECTS {
            let kind = |argument: u8| {
                effect
                    .function
                    .arguments
                    .get(usize::from(argument))
                    .map(|a| a.kind)
            };
            assert_eq!(
                kind(1) == Some(ValueKind::Size),
                effect.has_size,
                "{}",
                effect.function.name
            );
            assert!(
                effect
                    .output()
                    .is_none_or(|argument| kind(argument) == Some(ValueKind::Pointer))
            );
            assert!(!effect.function.takes_callback());
        }
    }
}

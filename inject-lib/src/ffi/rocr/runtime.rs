//! What belongs to one life of the runtime.

use std::cell::RefCell;

use tracer_common::PAGE_BYTES;
use tracer_common::hsa::attribute::{pool, system};

use super::agent::{self, RocrAgent};
use super::call::{SUCCESS, hsa};
use super::find_tables::Tables;
use super::life::{Alive, Life};
use super::loader::Loader;
use super::slots::Shims;

/// A reference to this is given only to the holder of our lock, and only while the runtime cannot
/// shut down.
pub struct Rocr {
    pub tables: Tables,
    pub agents: Vec<RocrAgent>,
    pub loader: Loader,
    pub(super) life: Life,
    pub(super) shims: Shims,
    /// Fine-grained host memory.
    pub(super) host_pool: u64,
    /// The part of it that no GPU caches, where ROCr keeps its own signals and commands.
    pub(super) kernarg_pool: u64,
    /// Queues that the application has destroyed, and the collector has yet to.
    pub(super) deferred_queues: RefCell<Vec<u64>>,
    /// An allocation of ours that only this life of the runtime knows.
    token: u64,
}

extern "C" fn on_token_freed(_address: u64, _data: u64) {}

impl Rocr {
    pub(super) fn new(alive: Alive, tables: Tables, shims: Shims) -> Self {
        let life = Life::new();
        let agents = agent::list(alive, life);
        let host_pool = agent::host_pool(&agents, pool::FINE_GRAINED);
        let (loader, mut token) = (Loader::new(alive), 0_u64);
        // SAFETY: the result is a word, and both callbacks fit and are never unloaded.
        unsafe {
            hsa!(hsa_amd_memory_pool_allocate(
                host_pool,
                PAGE_BYTES,
                0,
                &raw mut token
            ));
            hsa!(hsa_amd_register_deallocation_callback(
                token,
                on_token_freed as *const (),
                0
            ));
            hsa!(hsa_amd_register_system_event_handler(shims.system_event, 0));
        }
        Self {
            kernarg_pool: agent::host_pool(&agents, pool::KERNARG),
            deferred_queues: RefCell::default(),
            tables,
            agents,
            loader,
            life,
            shims,
            host_pool,
            token,
        }
    }

    /// Whether this is still the runtime's present life. Addresses and handles recur in the next
    /// one, but its list of our callbacks is empty.
    pub(super) fn is_running(&self) -> bool {
        let callback = on_token_freed as *const ();
        // SAFETY: the runtime only looks the address up.
        unsafe {
            hsa!(hsa_amd_deregister_deallocation_callback(
                self.token, callback
            )) == SUCCESS
                && hsa!(hsa_amd_register_deallocation_callback(
                    self.token, callback, 0
                )) == SUCCESS
        }
    }

    pub fn alive(&self) -> Alive<'_> {
        // SAFETY: as the type's comment says.
        unsafe { Alive::assume() }
    }

    /// Its place in [`Self::agents`].
    pub fn agent_number(&self, handle: u64) -> Option<usize> {
        (self.agents.iter()).position(|agent| agent.handle() == handle)
    }

    /// The handle of the agent whose memory is at an address.
    pub fn owner_of(&self, address: u64) -> Option<u64> {
        // `hsa_amd_pointer_info_t` as far as the owner, beginning with its own size.
        let mut info = [48_u64, 0, 0, 0, 0, 0];
        // SAFETY: the address is only looked up, and no more is written than the size given.
        let status = unsafe { hsa!(hsa_amd_pointer_info(address, &raw mut info, 0, 0, 0)) };
        (status == SUCCESS).then_some(info[5])
    }

    /// Now, in the runtime's ticks.
    pub fn system_tick(&self) -> Option<u64> {
        system_info(system::TIMESTAMP)
    }

    pub fn ticks_per_second(&self) -> Option<u64> {
        system_info(system::TIMESTAMP_FREQUENCY)
    }
}

/// True during `hsa_init` and `hsa_shut_down` too.
pub(super) fn seems_open() -> bool {
    system_info(system::VERSION_MAJOR).is_some()
}

pub(super) fn system_info(attribute: u32) -> Option<u64> {
    let mut value = 0_u64;
    // SAFETY: none of the attributes that we ask for is larger than a word.
    (unsafe { hsa!(hsa_system_get_info(attribute, &raw mut value)) } == SUCCESS).then_some(value)
}

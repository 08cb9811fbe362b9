//! What belongs to one life of the runtime, from its first `hsa_init` to its last
//! `hsa_shut_down`. It is reached only under our lock.

#![expect(unsafe_code, reason = "calls the runtime")]

use std::ffi::CString;

use tracer_common::hsa::attribute::{pool, system};
use tracer_common::record::Opened;

use crate::agents::{self, Agent};
use crate::clocks::Clocks;
use crate::hsa::SUCCESS;
use crate::names::Symbols;
use crate::process::Process;
use crate::timing::{self, Harvest};
use crate::{code_objects, counters, faults, hip, queue, stack, sys};

const EXTENSION_LOADER: u32 = 0x201;

pub struct Runtime {
    pub path: CString,
    pub agents: Vec<Agent>,
    /// Fine-grained host memory.
    pub host_pool: u64,
    /// The part of it that no GPU caches, where ROCr keeps its own signals.
    pub kernarg_pool: u64,
    /// `hsa_ven_amd_loader_1_03_pfn_t`, with zero for a function that is absent.
    pub loader: [usize; 7],
    pub hip: hip::Profiling,
    pub symbols: Symbols,
    pub clocks: Clocks,
    pub harvest: Harvest,
    /// Those that the application has destroyed, and the collector has yet to.
    pub deferred_queues: Vec<u64>,
    /// An allocation of ours that only this life of the runtime knows.
    token: u64,
}

extern "C" fn on_token_freed(_address: u64, _data: u64) {}

impl Runtime {
    /// True during `hsa_init` and `hsa_shut_down` too.
    pub fn seems_open() -> bool {
        system_info(system::VERSION_MAJOR).is_some()
    }

    pub fn new(path: CString) -> Self {
        let agents = agents::list();
        let host_pool = agents::host_pool(&agents, pool::FINE_GRAINED);
        let (mut loader, mut token) = ([0_usize; 7], 0_u64);
        // SAFETY: each result has room for what is asked, and the handler is never unloaded.
        unsafe {
            let (bytes, table) = (size_of_val(&loader), &raw mut loader);
            hsa!(hsa_system_get_major_extension_table(
                EXTENSION_LOADER,
                1,
                bytes,
                table
            ));
            hsa!(hsa_amd_memory_pool_allocate(
                host_pool,
                sys::PAGE_BYTES,
                0,
                &raw mut token
            ));
            hsa!(hsa_amd_register_deallocation_callback(
                token,
                on_token_freed as *const (),
                0
            ));
            hsa!(hsa_amd_register_system_event_handler(
                faults::on_system_event as *const (),
                0
            ));
        }
        Self {
            path,
            clocks: Clocks::default(),
            kernarg_pool: agents::host_pool(&agents, pool::KERNARG),
            agents,
            host_pool,
            hip: hip::Profiling::default(),
            loader,
            symbols: Symbols::default(),
            harvest: Harvest::default(),
            deferred_queues: Vec::new(),
            token,
        }
    }

    /// Whether this is still the runtime's present life. Addresses and handles recur in the next
    /// one, but its list of our callbacks is empty.
    pub fn is_running(&self) -> bool {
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

    pub fn agent_number(&self, handle: u64) -> Option<usize> {
        self.agents.iter().position(|agent| agent.handle == handle)
    }

    /// An attach begins: nothing that an earlier one learnt is trusted.
    pub fn begin(&mut self, process: &Process) {
        self.symbols = Symbols::default();
        self.clocks = Clocks::default();
        self.harvest = Harvest::default();
        process.kernels.forget_all();
        timing::discard_all(process);
        queue::set_aside_all(process);

        agents::report(process, &self.agents);
        let ticks_per_second = system_info(system::TIMESTAMP_FREQUENCY).unwrap_or(0);
        process.emit_vital(Opened::TAG, &Opened { ticks_per_second }.words());
        stack::prepare();
        self.hip.find();
        queue::choose_methods(process, self, None);
        queue::profiling::start_on_copies();
        code_objects::list(process, self);
    }

    pub fn collect(&mut self, process: &Process) {
        self.clocks.refresh(process, &self.agents);
        queue::choose_methods(process, self, None);
        self.harvest.pass(process);
        timing::prepare_ahead(process, self);
        faults::look_for_stopped_queues(process);
        counters::collect(process, self);
    }

    /// The runtime may be about to end.
    pub fn pause(&mut self, process: &Process) {
        counters::stop(process, self);
        self.drain(process);
    }

    /// Reports all that has ended.
    pub fn drain(&mut self, process: &Process) {
        self.clocks.refresh(process, &self.agents);
        for queue in process.queues.live() {
            self.harvest.drain(process, queue);
        }
        self.harvest.drain_copies(process);
    }

    /// The attach ends.
    pub fn end(&mut self, process: &Process) {
        self.hip.set(false);
        self.pause(process);
        for queue in process.queues.live() {
            faults::unwrap_error_callback(queue);
        }
        timing::give_up_on_all(process);
    }

    /// The runtime has ended, and its queues and signals are unmapped.
    pub fn ended(self, process: &Process) {
        self.hip.set(false);
        timing::give_up_on_all(process);
        queue::forget_all(process);
        process.copies.cells.release(process);
        process.pins.forget_all();
    }
}

fn system_info(attribute: u32) -> Option<u64> {
    let mut value = 0_u64;
    // SAFETY: none of the attributes that we ask for is larger than a word.
    (unsafe { hsa!(hsa_system_get_info(attribute, &raw mut value)) } == SUCCESS).then_some(value)
}

/// Now, in the runtime's ticks.
pub fn system_tick() -> Option<u64> {
    system_info(system::TIMESTAMP)
}

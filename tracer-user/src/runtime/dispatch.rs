//! Loading a kernel and running it.

use std::ffi::CString;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;
use tracer_common::hsa::attribute::system::TIMESTAMP_FREQUENCY;
use tracer_common::hsa::packet::{BARRIER_BIT, DISPATCH, SYSTEM_FENCES};
use tracer_common::hsa::queue;

use super::{Hsa, HsaAgent, HsaPool, address};

const PROFILE_BASE: u64 = 0;
const ROUND_TO_NEAREST: u64 = 2;
const SYMBOL_KERNEL_OBJECT: u32 = 22;
const CONDITION_LESS: u64 = 2;

#[derive(Clone, Copy, Debug)]
pub struct Signal(u64);

/// A queue that runs one kernel, which reads no arguments.
#[derive(Debug)]
pub struct HsaQueue {
    hsa: Hsa,
    agent: HsaAgent,
    address: u64,
    kernel_object: u64,
    kernel_arguments: u64,
}

impl Hsa {
    /// Its dispatches must be awaited before `slots` more are made.
    pub fn queue(
        self,
        agent: HsaAgent,
        slots: u32,
        arguments_pool: HsaPool,
        code_object: &'static [u8],
        kernel: &str,
    ) -> Result<HsaQueue> {
        let (mut queue, mut arguments, mut gpu) = (0, 0, agent.0);
        let unlimited = u32::MAX.into();
        // SAFETY: handles come from this runtime, and each pointer is to a live local.
        unsafe {
            let create = [
                gpu,
                slots.into(),
                0,
                0,
                0,
                unlimited,
                unlimited,
                address(&mut queue),
            ];
            self.check("hsa_queue_create", &create)?;
            self.check("hsa_amd_profiling_set_profiler_enabled", &[queue, 1])?;
            let allocate = [arguments_pool.0, 4096, 0, address(&mut arguments)];
            self.check("hsa_amd_memory_pool_allocate", &allocate)?;
            self.check(
                "hsa_amd_agents_allow_access",
                &[1, address(&mut gpu), 0, arguments],
            )?;
        }
        Ok(HsaQueue {
            hsa: self,
            agent,
            address: queue,
            kernel_object: self.load_kernel(agent, code_object, kernel)?,
            kernel_arguments: arguments,
        })
    }

    fn load_kernel(self, agent: HsaAgent, code_object: &'static [u8], name: &str) -> Result<u64> {
        let name = CString::new(format!("{name}.kd"))?;
        let (mut reader, mut executable, mut symbol, mut gpu) = (0, 0, 0, agent.0);
        // SAFETY: as in `queue`; the code object outlives its reader.
        unsafe {
            let read = [
                code_object.as_ptr() as u64,
                code_object.len() as u64,
                address(&mut reader),
            ];
            self.check("hsa_code_object_reader_create_from_memory", &read)?;
            let create = [PROFILE_BASE, ROUND_TO_NEAREST, 0, address(&mut executable)];
            self.check("hsa_executable_create_alt", &create)?;
            self.check(
                "hsa_executable_load_agent_code_object",
                &[executable, gpu, reader],
            )?;
            self.check("hsa_executable_freeze", &[executable])?;
            let find = [
                executable,
                name.as_ptr() as u64,
                address(&mut gpu),
                address(&mut symbol),
            ];
            self.check("hsa_executable_get_symbol_by_name", &find)?;
        }
        self.info(
            "hsa_executable_symbol_get_info",
            symbol,
            SYMBOL_KERNEL_OBJECT,
        )
    }

    /// A signal for one dispatch.
    pub fn signal(self) -> Result<Signal> {
        let mut signal = 0;
        // SAFETY: there are no consumers to list, and the result goes to a local.
        unsafe { self.check("hsa_signal_create", &[1, 0, 0, address(&mut signal)]) }?;
        Ok(Signal(signal))
    }

    fn system_ticks_per_second(self) -> Result<u64> {
        let mut frequency = 0_u64;
        // SAFETY: the attribute is 64 bits wide.
        unsafe {
            self.check(
                "hsa_system_get_info",
                &[TIMESTAMP_FREQUENCY.into(), address(&mut frequency)],
            )
        }?;
        Ok(frequency)
    }
}

impl HsaQueue {
    /// Returns the packet's index.
    pub fn dispatch(&self, groups: u32, group_size: u16, signal: Option<Signal>) -> Result<u64> {
        const ONE_DIMENSION: u32 = 1 << 16;
        let grid = u64::from(groups) * u64::from(group_size);
        let body: [u64; 7] = [
            1 | grid << 32,
            1 | 1 << 32,
            0,
            self.kernel_object,
            self.kernel_arguments,
            0,
            signal.map_or(0, |signal| signal.0),
        ];
        let header = u32::from(u16::from(DISPATCH) | BARRIER_BIT | SYSTEM_FENCES) | ONE_DIMENSION;
        // SAFETY: the queue is never destroyed, and the slot is ours once it is reserved. The GPU
        // reads it only after the header, which is written last.
        unsafe {
            let field = |offset| (self.address as *const u64).byte_add(offset).read();
            let index = self
                .hsa
                .call("hsa_queue_add_write_index_relaxed", &[self.address, 1])?;
            let slot = index % u64::from(field(queue::SLOTS) as u32);
            let slot = (field(queue::RING) as *mut [u64; 8])
                .add(slot as usize)
                .cast::<u32>();
            slot.add(1).write(u32::from(group_size) | 1 << 16);
            slot.add(2).cast::<[u64; 7]>().write(body);
            AtomicU32::from_ptr(slot).store(header, Ordering::Release);
            self.hsa.call(
                "hsa_signal_store_screlease",
                &[field(queue::DOORBELL), index],
            )?;
            Ok(index)
        }
    }

    /// Waits for a dispatch, and gives its start and end in nanoseconds as the runtime has them.
    pub fn wait(&self, signal: Signal) -> Result<(u64, u64)> {
        let mut ticks = [0_u64; 2];
        let wait = [signal.0, CONDITION_LESS, 1, u64::MAX];
        // SAFETY: the signal is never destroyed, and the times go to a local of their size.
        unsafe {
            while self.hsa.call("hsa_signal_wait_scacquire", &wait)? as i64 >= 1 {}
            let get = [self.agent.0, signal.0, address(&mut ticks)];
            self.hsa
                .check("hsa_amd_profiling_get_dispatch_time", &get)?;
        }
        let frequency = u128::from(self.hsa.system_ticks_per_second()?.max(1));
        let [start_ns, end_ns] =
            ticks.map(|tick| (u128::from(tick) * 1_000_000_000 / frequency) as u64);
        Ok((start_ns, end_ns))
    }
}

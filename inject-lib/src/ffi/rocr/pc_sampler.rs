//! ROCr's extension for PC sampling.

use std::ops::RangeInclusive;

use tracer_common::hsa::attribute::system;
use tracer_common::inside::{PcMethod, SAMPLE_WORDS};

use super::agent::KeptAgent;
use super::call::{SUCCESS, hsa};
use super::life::Alive;
use super::runtime::system_info;
use crate::guard::guard;

/// ROCr takes this much of the GPU's memory, and twice as much of the host's.
const BUFFER_BYTES: usize = 8 << 20;
/// The GPU fills one half at a time, and drops what that has no room for.
pub const HALF_BUFFER_SAMPLES: u64 = (BUFFER_BYTES / 2 / 8 / SAMPLE_WORDS) as u64;

/// Takes whole samples, and how many were lost before them.
type Receiver = Box<dyn Fn(&[u64], u64) + Send + Sync>;

pub struct SamplingOffer {
    pub method: PcMethod,
    pub intervals: RangeInclusive<u64>,
    pub is_power_of_two: bool,
}

/// `hsa_ven_amd_pcs_configuration_t`.
#[repr(C)]
struct Configuration {
    method: u32,
    unit: u32,
    least: u64,
    most: u64,
    flags: u64,
}

/// The version of ROCr's own extensions, and the methods that it offers on a GPU. Unless it offers
/// one, making a sampler aborts the process.
pub fn sampling_offers(alive: Alive, gpu: KeptAgent) -> (u16, Vec<SamplingOffer>) {
    extern "C" fn push(found: &Configuration, offers: &mut Vec<SamplingOffer>) -> u32 {
        // Each method has the unit of its own number.
        let method =
            PcMethod::from_code(found.method.into()).filter(|_| found.unit == found.method);
        offers.extend(method.map(|method| SamplingOffer {
            method,
            intervals: found.least..=found.most,
            is_power_of_two: found.flags & 1 != 0,
        }));
        SUCCESS
    }
    let mut offers = Vec::new();
    if let Some(agent) = gpu.handle(alive) {
        // SAFETY: the agent is live, and `push` gets the list back.
        unsafe {
            hsa!(hsa_ven_amd_pcs_iterate_configuration(
                agent,
                push as *const (),
                &raw mut offers
            ))
        };
    }
    let version = system_info(system::EXTENSION_VERSION_MINOR).unwrap_or(0);
    (version as u16, offers)
}

/// Dropping it stops it, delivers its last samples and destroys it. Any of its calls may block.
pub struct PcSampler<'a> {
    handle: u64,
    receiver: *mut Receiver,
    _alive: Alive<'a>,
}

impl<'a> PcSampler<'a> {
    /// `driver_id` is of the driver's own sampler, which this then owns. The error is a status.
    pub fn create(
        alive: Alive<'a>,
        gpu: KeptAgent,
        (method, interval): (PcMethod, u64),
        driver_id: Option<u32>,
        receiver: impl Fn(&[u64], u64) + Send + Sync + 'static,
    ) -> Result<Self, u32> {
        let agent = gpu.handle(alive).ok_or(super::call::ERROR)?;
        let receiver: *mut Receiver = Box::into_raw(Box::new(Box::new(receiver)));
        let (deliver, mut handle) = (deliver as *const (), 0_u64);
        // SAFETY: the arguments are as the header declares them, and the receiver stays until the
        // sampler is destroyed.
        let status = unsafe {
            match driver_id {
                Some(id) => hsa!(hsa_ven_amd_pcs_create_from_id(
                    id,
                    agent,
                    method,
                    method,
                    interval,
                    0,
                    BUFFER_BYTES,
                    deliver,
                    receiver,
                    &raw mut handle
                )),
                None => hsa!(hsa_ven_amd_pcs_create(
                    agent,
                    method,
                    method,
                    interval,
                    0,
                    BUFFER_BYTES,
                    deliver,
                    receiver,
                    &raw mut handle
                )),
            }
        };
        match status {
            SUCCESS => Ok(Self {
                handle,
                receiver,
                _alive: alive,
            }),
            status => Err(status),
        }
    }

    pub fn start(&self) -> Result<(), u32> {
        // ROCr remembers from an earlier sampler which half of the buffer is in use. A flush brings
        // the new buffer into step, and without it a later one may wait for ever.
        self.flush_one_half();
        // SAFETY: the sampler exists.
        match unsafe { hsa!(hsa_ven_amd_pcs_start(self.handle)) } {
            SUCCESS => Ok(()),
            status => Err(status),
        }
    }

    /// Both halves, so that ROCr's thread is left waiting on the one that fills.
    pub fn flush(&self) {
        self.flush_one_half();
        self.flush_one_half();
    }

    fn flush_one_half(&self) {
        // SAFETY: the sampler exists.
        unsafe { hsa!(hsa_ven_amd_pcs_flush(self.handle)) };
    }
}

impl Drop for PcSampler<'_> {
    fn drop(&mut self) {
        // SAFETY: the sampler exists, and nothing calls the receiver once it is destroyed.
        unsafe {
            hsa!(hsa_ven_amd_pcs_stop(self.handle));
            self.flush_one_half();
            if hsa!(hsa_ven_amd_pcs_destroy(self.handle)) == SUCCESS {
                drop(Box::from_raw(self.receiver));
            }
        }
    }
}

/// It runs on the thread that flushes, which may be ROCr's.
extern "C" fn deliver(
    receiver: &Receiver,
    bytes: usize,
    lost: usize,
    copy: unsafe extern "C" fn(u64, usize, *mut u64) -> u32,
    session: u64,
) {
    guard(|| {
        let mut words = vec![0; bytes.div_ceil(8)];
        // SAFETY: there is room for all the bytes, which must be taken at once.
        match unsafe { copy(session, bytes, words.as_mut_ptr()) } {
            SUCCESS => receiver(&words, lost as u64),
            _ => receiver(&[], (lost + words.len() / SAMPLE_WORDS) as u64),
        }
    });
}

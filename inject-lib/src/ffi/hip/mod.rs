//! Having HIP give each kernel a signal of its own, for queues where none can be lent.
//!
//! HIP profiles a command, and so gives each of its packets a real signal, if a tracer's callback
//! says so or if an OpenCL agent wants events. We set the bit for the second. HIP has no such
//! agent, so nothing is ever told. A callback would be told of each command's end, and to tell it
//! of a graph's, HIP 7.2 reads kernel names that may have been freed.

pub(super) mod decode;

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use tracer_common::record::Limit;
use tracer_common::shared::hooked;

use super::atomics::word_at;
use super::linux::holds;
use super::loaded::{self, LoadedObject};

const LIBRARY: &str = "libamdhip64";
/// It only stores its argument, which has no getter.
const CALLBACK_SETTER: &CStr = c"hipRegisterTracerCallback";
/// A function that came with HIP 7.1. HIP 6 leaves the signals in a graph's stored packets after
/// its profiling has ended. Each replay then completes signals that have since gone to other
/// work, and the job hangs or runs out of order. So an older HIP is never asked.
const SAFE_RELEASE_MARK: &CStr = c"hipStreamGetId";

/// Bits of `vdi_agent_capabilities`.
const CONTEXT_EVENTS: u8 = 1;
const QUEUE_EVENTS: u8 = 2;
const COMMAND_EVENTS: u8 = 4;

pub fn is_loaded() -> bool {
    loaded::any(|object| object.is_named(LIBRARY))
}

pub fn is_hip(object: &LoadedObject) -> bool {
    object.is_named(LIBRARY)
}

pub fn contains(address: u64) -> bool {
    loaded::any(|object| object.contains(address) && object.is_named(LIBRARY))
}

/// The bit of a HIP that is pinned, for hooks to switch without asking the loader.
#[derive(Clone, Copy, PartialEq)]
pub struct ProfilingBit(u64);

impl ProfilingBit {
    pub fn set(self, is_wanted: bool) {
        let [old, new] = [!is_wanted, is_wanted].map(|it| u64::from(COMMAND_EVENTS * u8::from(it)));
        // SAFETY: it is an aligned word of the writable data of a library that is never unloaded.
        let word = unsafe { word_at(self.0) };
        if word.load(Relaxed) == old {
            let _ = word.compare_exchange(old, new, SeqCst, Relaxed);
        }
    }
}

/// The switch of each copy of HIP that has been seen.
#[derive(Default)]
pub struct HipProfiling(Vec<Switch>);

struct Switch {
    /// The address of the tracer's callback.
    callback: u64,
    /// The address of `RocrAgent::enabledCapabilities_`, if it was found.
    capabilities: Option<u64>,
    is_on: Cell<bool>,
}

impl HipProfiling {
    /// HIP may be loaded after the runtime, but always before its first queue.
    pub fn find(&mut self) {
        let mut earlier = std::mem::take(&mut self.0);
        loaded::for_each(|object| {
            let Some(callback) = callback_of(object) else {
                return;
            };
            let known = earlier.iter().position(|it| it.callback == callback);
            self.0.push(match known {
                Some(index) => earlier.swap_remove(index),
                None => Switch {
                    callback,
                    capabilities: capabilities_of(object),
                    is_on: Cell::new(false),
                },
            });
        });
    }

    /// Why HIP cannot be asked, if it can profile at all.
    pub fn limit(&self) -> Option<Limit> {
        let has_setter =
            |it: &LoadedObject| it.is_named(LIBRARY) && it.symbol(CALLBACK_SETTER).is_some();
        let is_known = self.0.iter().any(|it| it.capabilities.is_some());
        if loaded::any(|it| has_setter(it) && it.symbol(SAFE_RELEASE_MARK).is_none()) {
            Some(Limit::OldHip)
        } else {
            (!is_known && loaded::any(has_setter)).then_some(Limit::UnknownHip)
        }
    }

    /// Whether HIP can be made to profile now.
    pub fn is_available(&self) -> bool {
        self.0.iter().any(Switch::is_available)
    }

    /// Hands over the bit, if there is one copy of HIP and hooking its calls has pinned it.
    pub fn give_bit(&self, hooked: u32) -> Option<ProfilingBit> {
        let ([only], true) = (&self.0[..], hooked & hooked::HIP != 0) else {
            return None;
        };
        let address = only.capabilities?;
        only.is_on.set(false);
        Some(ProfilingBit(address))
    }

    /// To be called in each pass of the collector: a tracer may come or go, and HIP clears the bit
    /// as it starts.
    pub fn set(&self, is_wanted: bool) {
        for switch in &self.0 {
            switch.set(is_wanted && switch.is_available());
        }
    }
}

impl Switch {
    /// A tracer would be told of the commands that we had profiled.
    fn is_available(&self) -> bool {
        let is_zero = |address| holds(address, 0) == Some(true);
        self.capabilities.is_some() && is_zero(self.callback) && is_zero(self.callback + 4)
    }

    fn set(&self, is_wanted: bool) {
        let (old, new) = match is_wanted {
            true => (0, COMMAND_EVENTS),
            false if self.is_on.replace(false) => (COMMAND_EVENTS, 0),
            false => return,
        };
        let needs_change = |address: &u64| holds(*address, old.into()) == Some(true);
        let Some(address) = self.capabilities.filter(needs_change) else {
            return;
        };
        // HIP may be unloaded at any time but while the loader lists it.
        loaded::for_each(|object| {
            if callback_of(object) == Some(self.callback) && object.is_zero_filled(address, 8) {
                // SAFETY: it is an aligned word of the object's writable data.
                let word = unsafe { word_at(address) };
                let changed = word.compare_exchange(old.into(), new.into(), SeqCst, Relaxed);
                self.is_on.set(is_wanted && changed.is_ok());
            }
        });
    }
}

fn callback_of(object: &LoadedObject) -> Option<u64> {
    object.is_named(LIBRARY).then_some(())?;
    object.symbol(SAFE_RELEASE_MARK)?;
    let setter = object.symbol(CALLBACK_SETTER)?;
    let read_word = |address| object.read(address).map(u64::from_le_bytes);
    let variable = decode::stored_to(&object.read::<32>(setter)?, setter, read_word)?;
    (variable.is_multiple_of(8) && object.has(libc::PF_W, variable, 8)).then_some(variable)
}

/// No other variable of HIP 5.2 to 7.2 is tested for more than one bit.
fn capabilities_of(object: &LoadedObject) -> Option<u64> {
    let code = object.code()?;
    let bits = CONTEXT_EVENTS | QUEUE_EVENTS | COMMAND_EVENTS;
    decode::tested_for(bits, code, code.as_ptr() as u64, |address| {
        address.is_multiple_of(8) && object.is_zero_filled(address, 8)
    })
}

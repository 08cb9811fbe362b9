//! The machine's own HSA runtime, loaded at run time: hsatop links no ROCm library.
//!
//! Only commands that describe or test the machine use it. Starting it creates driver state, so
//! watching never does.

#![expect(unsafe_code, reason = "calls into the HSA runtime and HIP")]

mod dispatch;
pub mod hip;

use std::ffi::CStr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use bytemuck::Pod;
use libloading::Library;
use tracer_common::catalogue::{is_failure, status_name};

pub use self::dispatch::HsaQueue;

const SONAME: &str = "libhsa-runtime64.so.1";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HsaAgent(pub u64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HsaPool(pub u64);

/// A runtime that has been initialised. It stays so until the process ends.
#[derive(Clone, Copy, Debug)]
pub struct Hsa(&'static Library);

impl Hsa {
    /// Uses the runtime that the dynamic loader finds, or else the first of `installed`.
    pub fn start(installed: Vec<PathBuf>) -> Result<Self> {
        let mut paths = std::iter::once(SONAME.into()).chain(installed);
        // SAFETY: the library's constructors are those that every HSA program runs.
        let library = paths.find_map(|path| unsafe { Library::new(path) }.ok());
        let library = library.with_context(|| {
            format!(
                "{SONAME} was not found: install ROCm, or add its lib directory to LD_LIBRARY_PATH"
            )
        })?;
        let hsa = Self(Box::leak(Box::new(library)));
        // SAFETY: it takes no arguments.
        unsafe { hsa.check("hsa_init", &[]) }.context(
            "the HSA runtime did not start: is the amdgpu driver loaded, and may you open /dev/kfd?",
        )?;
        Ok(hsa)
    }

    pub fn agents(self) -> Result<Vec<HsaAgent>> {
        let mut handles = Vec::new();
        // SAFETY: `collect` is given the vector that it expects.
        unsafe { self.check("hsa_iterate_agents", &[collector(), address(&mut handles)]) }?;
        Ok(handles.into_iter().map(HsaAgent).collect())
    }

    pub fn pools(self, agent: HsaAgent) -> Result<Vec<HsaPool>> {
        let mut handles = Vec::new();
        let arguments = [agent.0, collector(), address(&mut handles)];
        // SAFETY: as in `agents`; the runtime checks the handle.
        unsafe { self.check("hsa_amd_agent_iterate_memory_pools", &arguments) }?;
        Ok(handles.into_iter().map(HsaPool).collect())
    }

    pub fn agent_info<T: Pod>(self, agent: HsaAgent, attribute: u32) -> Result<T> {
        self.info("hsa_agent_get_info", agent.0, attribute)
    }

    /// For the attributes that are text.
    pub fn agent_text(self, agent: HsaAgent, attribute: u32) -> Result<String> {
        let bytes: [u8; 64] = self.agent_info(agent, attribute)?;
        Ok(CStr::from_bytes_until_nul(&bytes)?
            .to_string_lossy()
            .into_owned())
    }

    pub fn pool_info<T: Pod>(self, pool: HsaPool, attribute: u32) -> Result<T> {
        self.info("hsa_amd_memory_pool_get_info", pool.0, attribute)
    }

    fn info<T: Pod>(self, getter: &str, handle: u64, attribute: u32) -> Result<T> {
        let mut value = [0_u64; 32];
        // SAFETY: the buffer is larger than any attribute of an agent, a pool or a symbol.
        unsafe { self.check(getter, &[handle, attribute.into(), address(&mut value)]) }?;
        let bytes = &bytemuck::bytes_of(&value)[..size_of::<T>()];
        Ok(bytemuck::pod_read_unaligned(bytes))
    }

    /// # Safety
    /// As for [`Self::call`], of a function that returns a status.
    unsafe fn check(self, name: &str, arguments: &[u64]) -> Result<()> {
        // SAFETY: passed on to the caller.
        let status = unsafe { self.call(name, arguments) }? as u32;
        if is_failure(status) {
            bail!(
                "{name} gave {} ({status:#x})",
                status_name(status).unwrap_or("an unknown status")
            );
        }
        Ok(())
    }

    /// # Safety
    /// As for [`call`].
    unsafe fn call(self, name: &str, arguments: &[u64]) -> Result<u64> {
        // SAFETY: passed on to the caller.
        unsafe { call(self.0, name, arguments) }
    }
}

/// Arguments that are left out are zero.
///
/// # Safety
/// The function takes at most ten integers or pointers, and these are valid for it.
unsafe fn call(library: &Library, name: &str, arguments: &[u64]) -> Result<u64> {
    type Function = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> u64;
    let [a, b, c, d, e, f, g, h, i, j] = std::array::from_fn(|n| *arguments.get(n).unwrap_or(&0));
    // SAFETY: on x86-64 each such argument has a word to itself, and spare ones are ignored.
    Ok(unsafe { library.get::<Function>(name.as_bytes())?(a, b, c, d, e, f, g, h, i, j) })
}

fn address<T>(value: &mut T) -> u64 {
    std::ptr::from_mut(value) as u64
}

fn collector() -> u64 {
    extern "C" fn collect(handle: u64, handles: &mut Vec<u64>) -> u32 {
        handles.push(handle);
        0
    }
    collect as *const () as u64
}

//! The machine's own HIP, loaded at run time. All that is used here is the same in HIP 5 to 7.

use std::ffi::{CStr, CString, c_char};
use std::path::Path;

use anyhow::{Result, bail};
use libloading::Library;

use super::{address, call};

const FAT_BINARY_MAGIC_AND_VERSION: u64 = u32::from_be_bytes(*b"HIPF") as u64 | 1 << 32;
const CAPTURE_MODE_GLOBAL: u64 = 0;

#[derive(Clone, Copy, Debug)]
pub struct Hip(&'static Library);

/// A stream of the first GPU, and a kernel for it that reads no arguments.
#[derive(Debug)]
pub struct HipStream {
    hip: Hip,
    handle: u64,
    kernel: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct HipEvent(u64);

/// One that is ready to launch.
#[derive(Clone, Copy, Debug)]
pub struct HipGraph(u64);

impl Hip {
    pub fn load(path: &Path) -> Result<Self> {
        // SAFETY: the library's constructors are those that every HIP program runs.
        let library = unsafe { Library::new(path) }?;
        Ok(Self(Box::leak(Box::new(library))))
    }

    /// Such as `7.2`.
    pub fn version(self) -> Result<String> {
        let mut version = 0_u32;
        // SAFETY: the result is an int.
        unsafe { self.check("hipRuntimeGetVersion", &[address(&mut version)]) }?;
        let (major, minor) = (version / 10_000_000, version / 100_000 % 100);
        Ok(format!("{major}.{minor}"))
    }

    /// The kernel is registered as a compiled program's are. Loading it as a module would be
    /// simpler, but HIP 5.2 does not capture a module's launches in a graph.
    pub fn stream(self, code_object: &'static [u8], kernel: &str) -> Result<HipStream> {
        let name = CString::new(kernel)?.into_raw() as u64;
        let wrapper = [FAT_BINARY_MAGIC_AND_VERSION, code_object.as_ptr() as u64, 0];
        let wrapper = address(Box::leak(Box::new(wrapper)));
        let mut handle = 0;
        // SAFETY: what HIP keeps is never freed, and the result goes to a local. Any address will
        // do for the kernel's host function, which HIP uses only as a key.
        unsafe {
            let module = call(self.0, "__hipRegisterFatBinary", &[wrapper])?;
            call(self.0, "__hipRegisterFunction", &[module, name, name, name])?;
            self.check("hipStreamCreate", &[address(&mut handle)])?;
        }
        Ok(HipStream {
            hip: self,
            handle,
            kernel: name,
        })
    }

    /// From the one event to the other, both of which have happened.
    pub fn elapsed_ns(self, from: HipEvent, to: HipEvent) -> Result<u64> {
        let mut ms = 0_f32;
        // SAFETY: events are never destroyed, and the result is a float.
        unsafe { self.check("hipEventElapsedTime", &[address(&mut ms), from.0, to.0]) }?;
        Ok((f64::from(ms) * 1e6) as u64)
    }

    /// # Safety
    /// As for [`call`], of a function that returns a `hipError_t`.
    unsafe fn check(self, name: &str, arguments: &[u64]) -> Result<()> {
        // SAFETY: passed on to the caller.
        let error = unsafe { call(self.0, name, arguments) }? as u32;
        if error != 0 {
            // SAFETY: HIP has a constant text for every number.
            let text = unsafe {
                CStr::from_ptr(call(self.0, "hipGetErrorName", &[error.into()])? as *const c_char)
            };
            bail!("{name} gave {} ({error})", text.to_string_lossy());
        }
        Ok(())
    }
}

impl HipStream {
    pub fn launch(&self, groups: u32, group_size: u16) -> Result<()> {
        // A dim3 is passed in two words: x with y, and z.
        let [grid, block] = [groups, group_size.into()].map(|x| u64::from(x) | 1 << 32);
        // HIP 5.2 wants a list of arguments even where it reads none.
        let mut no_arguments = 0_u64;
        let arguments = address(&mut no_arguments);
        let launch = [self.kernel, grid, 1, block, 1, arguments, 0, self.handle];
        // SAFETY: the stream is never destroyed, and the kernel has no arguments.
        unsafe { self.hip.check("hipLaunchKernel", &launch) }
    }

    /// Makes a graph of what `launch` launches, which does not run.
    pub fn capture(&self, launch: impl FnOnce() -> Result<()>) -> Result<HipGraph> {
        let (hip, mut captured, mut graph) = (self.hip, 0, 0);
        // SAFETY: the stream is never destroyed.
        unsafe { hip.check("hipStreamBeginCapture", &[self.handle, CAPTURE_MODE_GLOBAL]) }?;
        launch()?;
        // SAFETY: the results go to locals, and the place for a log is null.
        unsafe {
            let end = [self.handle, address(&mut captured)];
            hip.check("hipStreamEndCapture", &end)?;
            hip.check("hipGraphInstantiate", &[address(&mut graph), captured])?;
        }
        Ok(HipGraph(graph))
    }

    pub fn replay(&self, graph: HipGraph) -> Result<()> {
        // SAFETY: the handles are never destroyed.
        unsafe { self.hip.check("hipGraphLaunch", &[graph.0, self.handle]) }
    }

    /// An event that happens once all that is now in the stream has ended.
    pub fn record(&self) -> Result<HipEvent> {
        let mut event = 0;
        // SAFETY: the stream is never destroyed, and the result goes to a local.
        unsafe {
            self.hip.check("hipEventCreate", &[address(&mut event)])?;
            self.hip.check("hipEventRecord", &[event, self.handle])?;
        }
        Ok(HipEvent(event))
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream is never destroyed.
        unsafe { self.hip.check("hipStreamSynchronize", &[self.handle]) }
    }
}

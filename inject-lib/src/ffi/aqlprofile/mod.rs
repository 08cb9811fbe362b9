//! AMD's library that builds counter packets, behind either of its interfaces.

mod file;
mod trace;
mod types;
mod v1;
mod v2;

use std::ffi::{CString, c_char};

use tracer_common::counters::GpuShape;

pub use self::file::LibraryFile;
pub use self::trace::{MarkedObject, TraceLibrary, TraceReader, TraceStatus, UncheckedTracing};
pub use self::types::{Block, CounterEvent, Packets, SampleLayout};
use crate::ffi::rocr::{Alive, Arena, KeptAgent};

/// The attributes of `get_info` that both interfaces have.
const BLOCK_COUNTERS: u32 = 4;
const BLOCK_ID: u32 = 5;

/// `hsa_ven_amd_aqlprofile_id_query_t`.
#[repr(C)]
struct BlockQuery {
    name: *const c_char,
    id: u32,
    instances: u32,
}

#[derive(Clone)]
enum Api {
    V2(v2::V2Api),
    V1(v1::V1Api),
}

/// The library's functions, bound to one model of GPU.
#[derive(Clone)]
pub struct UncheckedAqlprofile(Api);

/// The same, once it is known that calling them will not abort the process.
pub struct Aqlprofile(Api);

impl UncheckedAqlprofile {
    /// Does all that takes the dynamic loader's lock, and nothing that needs the runtime.
    pub fn bind(
        file: &LibraryFile,
        agent: KeptAgent,
        gpu: &GpuShape,
        pci_address: [u32; 2],
    ) -> Result<Self, String> {
        let Some(api) = v2::V2Api::bind(file, gpu, pci_address) else {
            return v1::V1Api::bind(file, agent, gpu).map(|api| Self(Api::V1(api)));
        };
        // A thread's first query registers destructors with the loader.
        // SAFETY: `query_block` passes what each attribute takes.
        query_block("GRBM", |event, name, value| unsafe {
            api.info(event, name, value)
        });
        Ok(Self(Api::V2(api)))
    }

    pub fn check(self, alive: Alive) -> Result<Aqlprofile, String> {
        if let Api::V1(api) = &self.0 {
            api.check_is_safe(alive).map_err(|hazard| {
                format!("this aqlprofile has only the older interface, which {hazard}")
            })?;
        }
        Ok(Aqlprofile(self.0))
    }
}

impl Aqlprofile {
    pub fn can_accumulate(&self) -> bool {
        matches!(self.0, Api::V2(_))
    }

    /// `None` if the GPU has no such block, or the library does not know the GPU.
    pub fn block(&self, alive: Alive, name: &str) -> Option<Block> {
        // SAFETY: `query_block` passes what each attribute takes.
        query_block(name, |event, attribute, value| unsafe {
            match &self.0 {
                Api::V2(api) => api.info(event, attribute, value),
                Api::V1(api) => api.info(alive, event, attribute, value),
            }
        })
    }

    /// Given a `layout`, it fills that in too.
    ///
    /// The library is asked once where each sample is, by numbering the words of the output, and
    /// nothing of it is kept.
    pub fn build(
        &self,
        alive: Alive,
        events: &[CounterEvent],
        arena: &mut Arena,
        layout: Option<&mut SampleLayout>,
    ) -> Option<Packets> {
        let packets = match &self.0 {
            Api::V2(api) => api.build(alive, events, arena, layout),
            Api::V1(api) => api.build(alive, events, arena, layout),
        }?;
        packets.output.clear(alive);
        Some(packets)
    }
}

/// `info` is an interface's `get_info`, and says whether it succeeded.
fn query_block(name: &str, info: impl Fn(CounterEvent, u32, *mut ()) -> bool) -> Option<Block> {
    let name = CString::new(name).ok()?;
    let mut query = BlockQuery {
        name: name.as_ptr(),
        id: 0,
        instances: 0,
    };
    let mut limit = 0_u32;
    let ask = |block, attribute, value: *mut ()| {
        let event = CounterEvent {
            block,
            ..CounterEvent::default()
        };
        info(event, attribute, value).then_some(())
    };
    ask(0, BLOCK_ID, (&raw mut query).cast())?;
    ask(query.id, BLOCK_COUNTERS, (&raw mut limit).cast())?;
    Some(Block {
        id: query.id,
        instances: query.instances,
        limit,
    })
}

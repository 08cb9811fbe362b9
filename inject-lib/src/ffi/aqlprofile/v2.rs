//! `aql_profile_v2.h`.

use std::ffi::{CString, c_char};

use tracer_common::counters::GpuShape;
use tracer_common::hsa::packet::Packet;

use super::file::LibraryFile;
use super::types::{CounterEvent, Packets, SampleLayout, locate, number_words};
use crate::ffi::rocr::{Alive, Arena, Buffer};

const OUT_OF_RESOURCES: u32 = 0x1008;
/// `AQLPROFILE_AGENT_VERSION_V1`.
const WITH_PCI_ADDRESS: u32 = 2;
/// In `aqlprofile_buffer_desc_flags_t`, which tells the output from the commands.
const HINT_DEVICE_UNCACHED: u32 = 2;

/// `aqlprofile_agent_info_v1_t`, which begins as `aqlprofile_agent_info_t`.
#[repr(C)]
struct AgentInfo {
    gfx: *const c_char,
    xccs: u32,
    shader_engines: u32,
    compute_units: u32,
    arrays_per_engine: u32,
    domain: u32,
    location: u32,
}

#[repr(C)]
struct Profile {
    agent: u64,
    events: *const CounterEvent,
    count: u32,
}

struct Allocations<'a> {
    alive: Alive<'a>,
    arena: &'a mut Arena,
    output: Buffer,
    commands: Buffer,
}

type Register = unsafe extern "C" fn(&mut u64, &AgentInfo) -> u32;
type RegisterVersioned = unsafe extern "C" fn(&mut u64, &AgentInfo, u32) -> u32;
type Allocate = extern "C" fn(*mut u64, u64, u32, &mut Allocations) -> u32;
type Free = extern "C" fn(u64, u64);
type Copy = unsafe extern "C" fn(*mut u8, *const u8, usize, u64) -> u32;
type Deliver = extern "C" fn(CounterEvent, u64, u64, &mut SampleLayout) -> u32;

#[derive(Clone)]
pub struct V2Api {
    agent: u64,
    info: unsafe extern "C" fn(&Profile, u32, *mut ()) -> u32,
    /// The packets are start, stop and read.
    create: unsafe extern "C" fn(
        &mut u64,
        &mut [[u64; 8]; 3],
        Profile,
        Allocate,
        Free,
        Copy,
        &mut Allocations,
    ) -> u32,
    iterate: unsafe extern "C" fn(u64, Deliver, &mut SampleLayout) -> u32,
    delete: unsafe extern "C" fn(u64),
}

impl V2Api {
    /// `None` if the library lacks this interface.
    pub fn bind(
        library: &LibraryFile,
        gpu: &GpuShape,
        [domain, location]: [u32; 2],
    ) -> Option<Self> {
        let gfx = CString::new(gpu.gfx()).ok()?;
        let info = AgentInfo {
            gfx: gfx.as_ptr(),
            xccs: gpu.xccs as u32,
            shader_engines: gpu.shader_engines as u32,
            compute_units: gpu.compute_units as u32,
            arrays_per_engine: gpu.arrays_per_engine as u32,
            domain,
            location,
        };
        // SAFETY: the types are those of the header.
        unsafe {
            let mut api = Self {
                agent: 0,
                info: library.function(c"aqlprofile_get_pmc_info")?,
                create: library.function(c"aqlprofile_pmc_create_packets")?,
                iterate: library.function(c"aqlprofile_pmc_iterate_data")?,
                delete: library.function(c"aqlprofile_pmc_delete_packets")?,
            };
            // Only by its PCI address can the registers of gfx10 and later be found.
            let status =
                match library.function::<RegisterVersioned>(c"aqlprofile_register_agent_info") {
                    Some(register) => register(&mut api.agent, &info, WITH_PCI_ADDRESS),
                    None => library.function::<Register>(c"aqlprofile_register_agent")?(
                        &mut api.agent,
                        &info,
                    ),
                };
            (status == 0).then_some(api)
        }
    }

    fn profile(&self, events: &[CounterEvent]) -> Profile {
        Profile {
            agent: self.agent,
            events: events.as_ptr(),
            count: events.len() as u32,
        }
    }

    /// # Safety
    /// `value` points to what the attribute takes.
    pub unsafe fn info(&self, event: CounterEvent, attribute: u32, value: *mut ()) -> bool {
        // SAFETY: the event outlives the call.
        unsafe { (self.info)(&self.profile(&[event]), attribute, value) == 0 }
    }

    pub fn build(
        &self,
        alive: Alive,
        events: &[CounterEvent],
        arena: &mut Arena,
        layout: Option<&mut SampleLayout>,
    ) -> Option<Packets> {
        let mut allocations = Allocations {
            alive,
            arena,
            output: Buffer::default(),
            commands: Buffer::default(),
        };
        let (mut handle, mut packets) = (0, [[0; 8]; 3]);
        // SAFETY: the callbacks use their argument only within the call that it is passed to.
        // Deleting the handle gives its memory back through `keep`, and so changes none of it.
        unsafe {
            let status = (self.create)(
                &mut handle,
                &mut packets,
                self.profile(events),
                allocate,
                keep,
                copy,
                &mut allocations,
            );
            (status == 0).then_some(())?;
            let status = layout.map_or(0, |layout| {
                number_words(alive, &allocations.output);
                (self.iterate)(handle, deliver, layout)
            });
            (self.delete)(handle);
            (status == 0).then_some(())?;
        }
        let [start, stop, read] = packets.map(Packet);
        Some(Packets {
            start,
            read: Some(read),
            stop,
            output: allocations.output,
            commands: allocations.commands,
        })
    }
}

extern "C" fn allocate(
    address: *mut u64,
    bytes: u64,
    flags: u32,
    allocations: &mut Allocations,
) -> u32 {
    let Some(buffer) = allocations.arena.take(allocations.alive, bytes as usize) else {
        return OUT_OF_RESOURCES;
    };
    // SAFETY: the library passes a place for a pointer.
    unsafe { address.write(buffer.address()) };
    match flags >> 2 & 0x3f {
        HINT_DEVICE_UNCACHED => allocations.output = buffer,
        _ => allocations.commands = buffer,
    }
    0
}

/// The memory is the arena's. After a failure the library calls this as late as at exit.
extern "C" fn keep(_address: u64, _allocations: u64) {}

unsafe extern "C" fn copy(to: *mut u8, from: *const u8, bytes: usize, _allocations: u64) -> u32 {
    // SAFETY: the library copies its own commands into a buffer that it sized for them.
    unsafe { to.copy_from(from, bytes) };
    0
}

extern "C" fn deliver(
    event: CounterEvent,
    _sample: u64,
    value: u64,
    layout: &mut SampleLayout,
) -> u32 {
    locate(layout, event, value)
}

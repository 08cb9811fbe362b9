//! aqlprofile's builders of thread traces and of counter streams.

use std::slice;

use tracer_common::counters::GpuShape;
use tracer_common::hsa::packet::Packet;

use super::file::LibraryFile;
use super::types::{CounterEvent, Packets};
use super::v1::V1Api;
use crate::ffi::entry::renew_exit_handler;
use crate::ffi::rocr::call::hsa;
use crate::ffi::rocr::{Alive, Arena, Buffer, GpuMemory, KeptAgent};

const OUT_OF_RESOURCES: u32 = 0x1008;
/// In `aqlprofile_buffer_desc_flags_t`. Only the trace's own buffer lacks it.
const HOST_ACCESS: u32 = 2;

/// `aqlprofile_att_profile_t`.
#[repr(C)]
struct Profile {
    agent: u64,
    parameters: *const [u32; 2],
    count: u32,
}

/// `aqlprofile_att_codeobj_data_t`.
#[repr(C)]
struct MarkerData {
    object: MarkedObject,
    agent: u64,
    flags: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct MarkedObject {
    pub id: u64,
    pub base: u64,
    pub bytes: u64,
}

struct Allocations<'a> {
    alive: Alive<'a>,
    arena: &'a mut Arena,
    trace_address: u64,
    /// In the order in which they were asked for. The commands are last.
    buffers: Vec<Buffer>,
}

type Allocate = extern "C" fn(*mut u64, u64, u32, &mut Allocations) -> u32;
type Free = extern "C" fn(u64, u64);
type CopyMemory = unsafe extern "C" fn(u64, u64, usize, u64) -> u32;
type Receiver<'a> = &'a mut dyn FnMut(u32, &[u8]);
type Deliver = unsafe extern "C" fn(u32, *const u8, usize, &mut Receiver) -> u32;

#[derive(Clone, Copy)]
struct TraceApi {
    create: unsafe extern "C" fn(
        &mut u64,
        &mut [[u64; 8]; 2],
        Profile,
        Allocate,
        Free,
        CopyMemory,
        &mut Allocations,
    ) -> u32,
    mark: unsafe extern "C" fn(
        &mut [u64; 8],
        &mut u64,
        MarkerData,
        Allocate,
        Free,
        &mut Allocations,
    ) -> u32,
    iterate: unsafe extern "C" fn(u64, Deliver, &mut Receiver) -> u32,
    delete: unsafe extern "C" fn(u64),
}

/// Both find their GPU as the older interface does, and share its hazards.
#[derive(Clone)]
pub struct UncheckedTracing {
    older: V1Api,
    trace: Option<TraceApi>,
}

pub struct TraceLibrary(UncheckedTracing);

impl UncheckedTracing {
    pub fn bind(file: &LibraryFile, agent: KeptAgent, gpu: &GpuShape) -> Result<Self, String> {
        // SAFETY: the types are those of the header. An aqlprofile from before ROCm 7 has another
        // function for markers, by another name.
        let trace = || unsafe {
            Some(TraceApi {
                create: file.function(c"aqlprofile_att_create_packets")?,
                mark: file.function(c"aqlprofile_att_codeobj_marker")?,
                iterate: file.function(c"aqlprofile_att_iterate_data")?,
                delete: file.function(c"aqlprofile_att_delete_packets")?,
            })
        };
        Ok(Self {
            older: V1Api::bind(file, agent, gpu)?,
            trace: trace(),
        })
    }

    pub fn check(self, alive: Alive) -> Result<TraceLibrary, String> {
        (self.older.check_is_safe(alive)).map_err(|hazard| format!("aqlprofile {hazard}"))?;
        Ok(TraceLibrary(self))
    }
}

impl TraceLibrary {
    pub fn has_thread_trace(&self) -> bool {
        self.0.trace.is_some()
    }

    pub fn build_stream(
        &self,
        alive: Alive,
        events: &[CounterEvent],
        interval_cycles: u32,
        arena: &mut Arena,
    ) -> Option<Packets> {
        (self.0.older).build_stream(alive, events, interval_cycles, arena)
    }

    /// The packets of a trace into `memory`, whose size must be among the parameters.
    pub fn build_trace(
        &self,
        alive: Alive,
        gpu: KeptAgent,
        parameters: &[[u32; 2]],
        memory: &GpuMemory,
        arena: &mut Arena,
    ) -> Option<(Packets, TraceReader)> {
        let api = self.0.trace?;
        let profile = Profile {
            agent: gpu.handle(alive)?,
            parameters: parameters.as_ptr(),
            count: parameters.len() as u32,
        };
        let mut allocations = Allocations::new(alive, arena, memory.address());
        let (mut handle, mut packets) = (0, [[0; 8]; 2]);
        // SAFETY: only `allocate` uses the last argument, and it is called only within this call.
        let status = unsafe {
            (api.create)(
                &mut handle,
                &mut packets,
                profile,
                allocate,
                keep,
                copy,
                &mut allocations,
            )
        };
        // The library is called again to read each trace, which must end before its destructors run.
        renew_exit_handler();
        (status == 0).then_some(())?;
        let [start, stop] = packets.map(Packet);
        let packets = Packets {
            start,
            read: None,
            stop,
            commands: allocations.buffers.pop()?,
            output: allocations.buffers.pop()?,
        };
        Some((packets, TraceReader { api, handle }))
    }

    /// The packet that names a code object in a trace, and its commands.
    pub fn build_marker(
        &self,
        alive: Alive,
        gpu: KeptAgent,
        object: MarkedObject,
        arena: &mut Arena,
    ) -> Option<(Packet, Buffer)> {
        const FROM_START: u32 = 2;
        let (api, agent, flags) = (self.0.trace?, gpu.handle(alive)?, FROM_START);
        let (mut allocations, mut packet, mut handle) =
            (Allocations::new(alive, arena, 0), [0; 8], 0);
        // SAFETY: as above. Deleting the handle gives its memory back through `keep`.
        unsafe {
            let data = MarkerData {
                object,
                agent,
                flags,
            };
            let status = (api.mark)(
                &mut packet,
                &mut handle,
                data,
                allocate,
                keep,
                &mut allocations,
            );
            (status == 0).then(|| (api.delete)(handle))?;
        }
        renew_exit_handler();
        Some((Packet(packet), allocations.buffers.pop()?))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TraceStatus {
    Whole,
    Full,
    Corrupt,
}

/// It must be deleted before the memory of its packets is freed.
pub struct TraceReader {
    api: TraceApi,
    handle: u64,
}

impl TraceReader {
    /// Gives `receive` each engine's number and bytes. It waits for the GPU to copy them.
    pub fn read(&self, _: Alive, mut receive: impl FnMut(u32, &[u8])) -> TraceStatus {
        unsafe extern "C" fn deliver(
            engine: u32,
            data: *const u8,
            bytes: usize,
            receive: &mut Receiver,
        ) -> u32 {
            // SAFETY: the library passes its own copy of the bytes.
            receive(engine, unsafe { slice::from_raw_parts(data, bytes) });
            0
        }
        // SAFETY: the handle exists, and `deliver` gets the receiver back.
        match unsafe { (self.api.iterate)(self.handle, deliver, &mut (&mut receive as Receiver)) } {
            0 => TraceStatus::Whole,
            OUT_OF_RESOURCES => TraceStatus::Full,
            _ => TraceStatus::Corrupt,
        }
    }

    pub fn delete(self, _: Alive) {
        // SAFETY: the handle is ours alone.
        unsafe { (self.api.delete)(self.handle) };
    }
}

impl<'a> Allocations<'a> {
    fn new(alive: Alive<'a>, arena: &'a mut Arena, trace_address: u64) -> Self {
        Self {
            alive,
            arena,
            trace_address,
            buffers: Vec::new(),
        }
    }
}

extern "C" fn allocate(place: *mut u64, bytes: u64, flags: u32, all: &mut Allocations) -> u32 {
    let mut address = all.trace_address;
    if flags & HOST_ACCESS != 0 {
        let buffer = all.arena.take(all.alive, bytes as usize);
        address = buffer.as_ref().map_or(0, Buffer::address);
        all.buffers.extend(buffer);
    }
    // SAFETY: the library passes a place for a pointer.
    unsafe { place.write(address) };
    if address == 0 { OUT_OF_RESOURCES } else { 0 }
}

/// The memory is ours to free.
extern "C" fn keep(_address: u64, _allocations: u64) {}

/// The source may be in the GPU's memory.
unsafe extern "C" fn copy(to: u64, from: u64, bytes: usize, _allocations: u64) -> u32 {
    // SAFETY: the library sized both buffers.
    unsafe { hsa!(hsa_memory_copy(to, from, bytes)) }
}

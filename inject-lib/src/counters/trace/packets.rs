//! One GPU's buffer and packets for thread trace.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tracer_common::PAGE_BYTES;
use tracer_common::counters::GpuShape;
use tracer_common::hsa::attribute::agent;
use tracer_common::hsa::packet::Packet;
use tracer_common::inside::TraceOptions;

use crate::counters::commands::{Commands, UNKNOWN_FORM, are_well_formed};
use crate::counters::gpu::GpuNode;
use crate::ffi::aqlprofile::{MarkedObject, Packets, TraceLibrary, TraceReader};
use crate::ffi::rocr::{Alive, Arena, Buffer, GpuMemory};

/// Of one engine's part of the buffer.
const ROOM: std::ops::Range<u64> = 128 << 10..512 << 20;

/// A marker is built once, for this object, whose words are then found and replaced.
const PLACEHOLDER: MarkedObject = MarkedObject {
    id: 0x0123_4567,
    base: 0x5a5a_0001_5a5a_0002,
    bytes: 0x5a5a_0003_5a5a_0004,
};

/// The options, made to fit a model of GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TraceParameters {
    pub cu: u32,
    engines: u32,
    simds: u32,
    bytes: u32,
}

impl TraceParameters {
    pub fn new(options: TraceOptions, gpu: &GpuShape) -> Result<Self, String> {
        let mask_of = |count: u64| u32::MAX >> (32 - count.clamp(1, 32));
        let (gfx, is_rdna) = (gpu.gfx(), !gpu.gfx().starts_with("gfx9"));
        let parameters = Self {
            cu: options.cu,
            engines: (options.engines).unwrap_or(mask_of(gpu.shader_engines / gpu.xccs)),
            simds: options.simds.unwrap_or(if is_rdna { 0 } else { 0xf }),
            bytes: options.bytes,
        };
        // From gfx10 it is a workgroup processor, of two compute units, that is chosen.
        let arrays = gpu.shader_engines * gpu.arrays_per_engine;
        let units = (gpu.compute_units >> u32::from(is_rdna)).div_ceil(arrays);
        let cure = if parameters.engines > mask_of(gpu.shader_engines) {
            format!(
                "{gfx} has {} engines: give --trace-engines a mask of those",
                gpu.shader_engines
            )
        } else if u64::from(parameters.cu) >= units {
            format!("give --trace-cu a number below {units} on this {gfx}")
        } else if is_rdna && parameters.simds > 3 {
            format!("{gfx} traces one SIMD: give --trace-simds its number, from 0 to 3")
        } else if !is_rdna && parameters.simds == 0 {
            format!("on {gfx} --trace-simds is a mask: give it one from 1 to 15")
        } else if !ROOM.contains(&parameters.room()) {
            "each engine needs from 128 KiB to under 512 MiB: change --trace-buffer or --trace-engines".to_owned()
        } else {
            return Ok(parameters);
        };
        Err(cure)
    }

    /// As aqlprofile divides the buffer: a page for each of up to 64 engines that is not traced.
    pub fn room(self) -> u64 {
        let engines = u64::from(self.engines.count_ones());
        let shared = u64::from(self.bytes).saturating_sub((64 - engines) * PAGE_BYTES);
        shared / engines / PAGE_BYTES * PAGE_BYTES
    }

    /// By aqlprofile's numbers.
    fn pairs(self) -> [[u32; 2]; 4] {
        [
            [0, self.cu],
            [5, self.engines],
            [8, self.simds],
            [10, self.bytes],
        ]
    }
}

pub struct TracePackets {
    pub agent_number: u64,
    pub packets: Packets,
    pub stop_at_once: Packet,
    pub reader: Arc<TraceReader>,
    marker: Marker,
    memory: GpuMemory,
}

struct Marker {
    packet: Packet,
    commands: Buffer,
    /// The commands as they were built.
    template: Vec<u64>,
}

/// What a marker says, with the flag for an object that was loaded before the trace began.
fn marker_words(MarkedObject { id, base, bytes }: MarkedObject) -> [u32; 5] {
    [base, base >> 32, bytes, bytes >> 32, id << 2 | 2].map(|word| word as u32)
}

fn halves(word: u64) -> [u32; 2] {
    [word as u32, (word >> 32) as u32]
}

impl TracePackets {
    pub fn build(
        alive: Alive,
        node: &GpuNode,
        library: &TraceLibrary,
        parameters: TraceParameters,
        arena: &mut Arena,
    ) -> Result<Self, String> {
        const NO_ROOM: &str = "too little of its memory is free: make --trace-buffer smaller";
        let bytes = u64::from(parameters.bytes);
        // The job must not run out of memory because of us.
        if node.agent.attribute(alive, agent::MEMORY_AVAILABLE) < Some(4 * bytes) {
            return Err(NO_ROOM.to_owned());
        }
        let memory = GpuMemory::allocate(alive, node.agent, bytes).ok_or(NO_ROOM)?;
        let built = library.build_trace(alive, node.agent, &parameters.pairs(), &memory, arena);
        let Some((packets, reader)) = built else {
            memory.free(alive);
            let gfx = node.gpu.gfx();
            return Err(format!(
                "this aqlprofile cannot trace {gfx}; a newer one may"
            ));
        };
        let stop_at_once = Commands::of(alive, packets.stop, &packets.commands)
            .filter(|_| are_well_formed(alive, &packets))
            .and_then(|stop| stop.without_waiting(alive, arena));
        let Some((stop_at_once, marker)) =
            stop_at_once.zip(Marker::build(alive, node, library, arena))
        else {
            reader.delete(alive);
            memory.free(alive);
            return Err(UNKNOWN_FORM.to_owned());
        };
        Ok(Self {
            agent_number: node.number as u64,
            packets,
            stop_at_once,
            reader: reader.into(),
            marker,
            memory,
        })
    }

    /// No earlier packet of these may be in flight.
    pub fn opening(&self, alive: Alive, object: MarkedObject) -> [Packet; 2] {
        let (old, new) = (marker_words(PLACEHOLDER), marker_words(object));
        let replaced = |half| {
            old.iter()
                .position(|&it| it == half)
                .map_or(half, |at| new[at])
        };
        for (place, &word) in self
            .marker
            .commands
            .words(alive)
            .iter()
            .zip(&self.marker.template)
        {
            let [low, high] = halves(word).map(replaced).map(u64::from);
            place.store(high << 32 | low, Relaxed);
        }
        [self.packets.start, self.marker.packet]
    }

    pub fn free(self, alive: Alive) {
        if let Some(reader) = Arc::into_inner(self.reader) {
            reader.delete(alive);
            self.memory.free(alive);
        }
    }
}

impl Marker {
    fn build(
        alive: Alive,
        node: &GpuNode,
        library: &TraceLibrary,
        arena: &mut Arena,
    ) -> Option<Self> {
        let (packet, commands) = library.build_marker(alive, node.agent, PLACEHOLDER, arena)?;
        Commands::of(alive, packet, &commands)?;
        let template = commands.values(alive);
        let count = |wanted| {
            template
                .iter()
                .flat_map(|&it| halves(it))
                .filter(|&it| it == wanted)
                .count()
        };
        (marker_words(PLACEHOLDER).map(count) == [1; 5]).then_some(Self {
            packet,
            commands,
            template,
        })
    }
}

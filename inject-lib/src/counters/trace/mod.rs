//! Thread trace: one dispatch at a time, whenever hsatop has asked for one more.

mod delivery;
mod packets;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tracer_common::counters::{GpuShape, ReadingHead};
use tracer_common::hsa::packet::Packet;
use tracer_common::record::TraceEndRecord;

use self::packets::TracePackets;
pub use self::packets::TraceParameters;
use super::bracketed::Bracketed;
use super::env::CounterEnv;
use super::gpu::GpuNode;
use super::producer::AddedPacket;
use super::signal::OwnSignal;
use crate::code_objects;
use crate::ffi::aqlprofile::{MarkedObject, Packets, TraceLibrary};
use crate::ffi::rocr::{Alive, Arena, RuntimeThread};

/// Start, and the marker of the kernel's code object.
const OPENING_SLOTS: u64 = 2;

pub struct TraceProgram {
    library: TraceLibrary,
    parameters: TraceParameters,
    arena: Arena,
    /// By agent. `None` where they could not be made.
    gpus: BTreeMap<u64, Option<TracePackets>>,
    stage: Stage,
    idle_signals: Vec<OwnSignal>,
}

/// A GPU's trace units have one buffer, so a process has one trace under way.
enum Stage {
    Idle,
    InQueue {
        agent: u64,
        object: MarkedObject,
    },
    Unread {
        agent: u64,
        end: TraceEndRecord,
    },
    Reading(RuntimeThread<()>),
    /// A GPU or a thread may still use the buffer, which is therefore never freed.
    Stuck,
}

impl TraceProgram {
    pub fn new(library: TraceLibrary, parameters: TraceParameters, arena: Arena) -> Self {
        Self {
            library,
            parameters,
            arena,
            gpus: BTreeMap::new(),
            stage: Stage::Idle,
            idle_signals: Vec::new(),
        }
    }

    /// Takes the GPU's memory for a buffer. An error is given only once.
    pub fn prepare(&mut self, alive: Alive, node: &GpuNode) -> Result<(), String> {
        if self.gpus.contains_key(&node.gpu.agent) {
            return Ok(());
        }
        let built =
            TracePackets::build(alive, node, &self.library, self.parameters, &mut self.arena);
        let place = self.gpus.entry(node.gpu.agent).or_default();
        *place = Some(built?);
        Ok(())
    }

    /// For the collector. It starts to read a trace that has ended, and says whether all is read.
    pub fn tend(&mut self, env: CounterEnv) -> bool {
        match &mut self.stage {
            &mut Stage::Unread { agent, end } => {
                let reader = self.packets(agent).map(|it| Arc::clone(&it.reader));
                let output = *env.output;
                let thread = reader.and_then(|reader| {
                    RuntimeThread::spawn(env.alive, move |alive, stop| {
                        delivery::send(alive, &output, &reader, end, stop)
                    })
                });
                if thread.is_none() {
                    self.lose(env);
                }
                self.stage = thread.map_or(Stage::Idle, Stage::Reading);
            }
            Stage::Reading(thread) => {
                if thread.outcome().is_some() {
                    self.stage = Stage::Idle;
                }
            }
            Stage::Idle | Stage::InQueue { .. } | Stage::Stuck => {}
        }
        !matches!(self.stage, Stage::Reading(_))
    }

    /// At the end, once no bracket is left.
    pub fn finish(&mut self, env: CounterEnv) {
        self.tend(env);
        match &mut self.stage {
            Stage::Reading(thread) => {
                self.stage = thread.finish().map_or(Stage::Stuck, |()| Stage::Idle)
            }
            Stage::InQueue { .. } => delivery::return_ticket(env.output),
            _ => {}
        }
    }

    /// No packet of it may be in flight.
    pub fn free(self, alive: Alive) {
        if !matches!(self.stage, Stage::Stuck) {
            (self.gpus.into_values().flatten()).for_each(|packets| packets.free(alive));
            drop(self.idle_signals);
            self.arena.free(alive);
        }
    }

    fn packets(&self, agent: u64) -> Option<&TracePackets> {
        self.gpus.get(&agent)?.as_ref()
    }

    fn in_queue(&self) -> Option<&TracePackets> {
        match self.stage {
            Stage::InQueue { agent, .. } => self.packets(agent),
            _ => None,
        }
    }
}

impl Bracketed for TraceProgram {
    fn opening_slots(&self, env: CounterEnv, gpu: &GpuShape) -> Option<u64> {
        let is_wanted = env.output.header.counters.trace_ticket.load(Relaxed) != 0;
        let is_ready = matches!(self.stage, Stage::Idle) && self.packets(gpu.agent).is_some();
        (is_wanted && is_ready).then_some(OPENING_SLOTS)
    }

    /// A trace does not say which kernel a wave is of.
    fn accepts(&self, head: &ReadingHead) -> bool {
        head.dispatches == 1
    }

    fn open(
        &mut self,
        env: CounterEnv,
        gpu: &GpuShape,
        _: usize,
        next: &Packet,
    ) -> Option<Vec<Packet>> {
        self.opening_slots(env, gpu)
            .filter(|_| next.is_dispatch())?;
        let (agent, object) = (gpu.agent, code_objects::at(next.kernel_object())?);
        let opening = self.packets(agent)?.opening(env.alive, object);
        env.output.header.counters.trace_ticket.store(0, Relaxed);
        self.stage = Stage::InQueue { agent, object };
        Some(opening.into())
    }

    fn take_packets(&mut self, _: Alive, _: usize) -> Option<Packets> {
        self.in_queue().map(|it| it.packets.clone())
    }

    fn stop_at_once(&self, _: usize) -> Option<AddedPacket> {
        self.in_queue()
            .map(|it| AddedPacket::at_once(it.stop_at_once))
    }

    fn ended(
        &mut self,
        env: CounterEnv,
        _: &GpuShape,
        _: usize,
        reading: Option<(ReadingHead, Packets)>,
    ) {
        let (Stage::InQueue { agent, object }, Some(packets)) = (&self.stage, self.in_queue())
        else {
            return;
        };
        let unread = reading.map(|(head, _)| Stage::Unread {
            agent: *agent,
            end: TraceEndRecord {
                agent: packets.agent_number,
                queue: head.queue,
                index: head.first_dispatch,
                kernel: head.kernel,
                object: object.id,
                base: object.base,
                cu: self.parameters.cu.into(),
                room: self.parameters.room(),
                overlapped: head.overlapped,
                ..TraceEndRecord::default()
            },
        });
        if unread.is_none() {
            delivery::return_ticket(env.output);
        }
        self.stage = unread.unwrap_or(Stage::Idle);
    }

    fn left_running(&mut self) {
        self.stage = Stage::Stuck;
    }

    fn lose(&self, env: CounterEnv) {
        env.output.header.totals.lost_traces.fetch_add(1, Relaxed);
    }

    fn take_signal(&mut self, alive: Alive) -> Option<OwnSignal> {
        (self.idle_signals.pop()).or_else(|| OwnSignal::new(alive, &mut self.arena))
    }

    fn return_signal(&mut self, signal: OwnSignal) {
        self.idle_signals.push(signal);
    }
}

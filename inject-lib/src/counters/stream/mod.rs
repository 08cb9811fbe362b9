//! Streaming counters: one short burst on each GPU, from a queue of our own.

mod layout;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tracer_common::hsa::packet::Packet;
use tracer_common::inside::StreamOptions;
use tracer_common::record::{RecordKind, StreamPartRecord};

use self::layout::{StreamLayout, XccStream};
use super::commands::{Commands, UNKNOWN_FORM, are_well_formed};
use super::gpu::GpuNode;
use super::producer::{self, AddedPacket};
use super::request::Section;
use crate::ffi::aqlprofile::{Aqlprofile, CounterEvent, TraceLibrary};
use crate::ffi::counter_stream::StreamReceiver;
use crate::ffi::rocr::{Alive, Arena, OwnQueue, RuntimeThread, StopRequest};
use crate::output::{CapturePhase, Output};

/// For each XCC, as much as the driver's own ring would hold in some milliseconds.
const PART_BYTES: usize = 1 << 20;
const SWAP_INTERVAL: Duration = Duration::from_millis(2);
const PACKET_PATIENCE: Duration = Duration::from_millis(300);
/// A burst ends early once so much of it is kept.
const MAX_KEPT_WORDS: usize = 8 << 20;
const SAMPLES_A_RECORD: usize = 2048;

/// It ends with why it failed, if it did.
pub type Burst = RuntimeThread<Result<(), &'static str>>;

pub struct StreamProgram {
    plan: Arc<Plan>,
    arena: Arena,
}

struct Plan {
    start: Packet,
    stop: Packet,
    layout: StreamLayout,
    duration: Duration,
}

impl StreamProgram {
    pub fn new(
        alive: Alive,
        (counters, tracing): (&Aqlprofile, &TraceLibrary),
        section: &Section,
        options: StreamOptions,
        mut arena: Arena,
    ) -> Result<Self, String> {
        let mut plan = || {
            // aqlprofile crashes on the events of some other blocks.
            let is_safe =
                (section.counters.iter()).all(|it| it.block == "SQ" && it.accumulate == 0);
            let block = counters.block(alive, "SQ").filter(|_| is_safe)?.id;
            let ids: Vec<_> = section.counters.iter().map(|it| it.event).collect();
            let event = |&id| CounterEvent {
                id,
                block,
                ..CounterEvent::default()
            };
            let events: Vec<_> = ids.iter().map(event).collect();
            let packets =
                tracing.build_stream(alive, &events, options.interval_cycles, &mut arena)?;
            let start = Commands::of(alive, packets.start, &packets.commands)?;
            Some(Plan {
                start: packets.start,
                stop: packets.stop,
                layout: StreamLayout::of(&start, &ids)
                    .filter(|_| are_well_formed(alive, &packets))?,
                duration: Duration::from_millis(options.milliseconds.into()),
            })
        };
        match plan().map(Arc::new) {
            Some(plan) => Ok(Self { plan, arena }),
            None => {
                arena.free(alive);
                Err(UNKNOWN_FORM.to_owned())
            }
        }
    }

    pub fn begin(&self, alive: Alive, output: Output, node: GpuNode) -> Option<Burst> {
        let plan = Arc::clone(&self.plan);
        RuntimeThread::spawn(alive, move |alive, stop| {
            let streams = plan.capture(alive, &output, &node, stop)?;
            plan.send(&output, &node, &streams, stop);
            Ok(())
        })
    }

    /// It is leaked if a burst is stuck.
    pub fn free(self, alive: Alive) {
        if Arc::into_inner(self.plan).is_some() {
            self.arena.free(alive);
        }
    }
}

impl Plan {
    fn capture(
        &self,
        alive: Alive,
        output: &Output,
        node: &GpuNode,
        stop: &StopRequest,
    ) -> Result<Vec<XccStream>, &'static str> {
        let xccs = node.gpu.xccs as usize;
        let mut receiver = StreamReceiver::acquire(alive, node.agent, (xccs * PART_BYTES) as u32)
            .ok_or(
            "the driver would not give its stream: it takes AMD's amdgpu-dkms 6.19 or later, a GPU \
             that is no virtual function, and no other process that streams",
        )?;
        let queue = OwnQueue::create(alive, node.agent).ok_or("no queue could be made on it")?;
        let run = |packet| {
            let packet = AddedPacket::in_turn(packet).signalling(queue.arm_signal(alive));
            producer::submit(alive, &queue, &[packet]);
            let deadline = Instant::now() + PACKET_PATIENCE;
            while !queue.has_signalled(alive) && Instant::now() < deadline {
                std::thread::sleep(Duration::from_micros(200));
            }
        };
        let mut streams = vec![XccStream::default(); xccs];
        // Gives how much came, and how much is kept in all.
        let mut receive = || {
            let parts = receiver
                .swap()?
                .chunks_exact_mut(PART_BYTES)
                .zip(&mut streams);
            let received = parts.map(|(part, stream)| stream.take(&self.layout, part));
            let received = received.sum::<Option<usize>>()?;
            Some((
                received,
                streams.iter().map(|it| it.samples.len()).sum::<usize>(),
            ))
        };
        run(self.start);
        let deadline = Instant::now() + self.duration;
        let mut progress = Some((0, 0));
        while progress.is_some_and(|(_, kept)| kept < MAX_KEPT_WORDS)
            && Instant::now() < deadline
            && output.phase() == CapturePhase::Open
            && !stop.comes_within(SWAP_INTERVAL)
        {
            progress = receive();
        }
        run(self.stop);
        queue.destroy(alive);
        // The driver's rings hold a few buffers, and its thread needs a moment to fill each.
        for _ in 0..16 {
            std::thread::sleep(SWAP_INTERVAL);
            progress = progress.and_then(|_| receive());
            if progress.is_none_or(|(received, _)| received == 0) {
                break;
            }
        }
        progress.ok_or(
            "the driver's stream is not of version 0.4: install amdgpu-dkms 6.19 or later",
        )?;
        match streams.iter().all(|it| it.samples.is_empty()) {
            true => Err("its stream was empty: make --stream-for longer"),
            false => Ok(streams),
        }
    }

    fn send(&self, output: &Output, node: &GpuNode, streams: &[XccStream], stop: &StopRequest) {
        let (width, burst, mut has_room) = (self.layout.kept_words(), output.now(), true);
        for (xcc, stream) in (0..).zip(streams) {
            let mut gaps = stream.gaps;
            for part in stream.samples.chunks(SAMPLES_A_RECORD * width) {
                let head = StreamPartRecord {
                    agent: node.number as u64,
                    burst,
                    xcc,
                    engines: self.layout.engines as u64,
                    compute_units: node.gpu.compute_units.div_ceil(node.gpu.shader_engines),
                    interval: self.layout.interval.into(),
                    gaps: std::mem::take(&mut gaps),
                };
                let words = [&head.words()[..], part].concat();
                has_room = has_room && output.send_patiently(RecordKind::StreamPart, &words, stop);
                let lost = if has_room { 0 } else { part.len() / width };
                (output.header.totals.lost_stream_samples).fetch_add(lost as u64, Relaxed);
            }
        }
    }
}

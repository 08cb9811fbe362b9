//! A request made ready for one model of GPU: its passes, their packets, and how to read them.

use std::collections::BTreeMap;

use tracer_common::counters::{GpuShape, ReadingHead};
use tracer_common::hsa::packet::Packet;

use super::bracketed::Bracketed;
use super::commands::{Commands, UNKNOWN_FORM, are_well_formed};
use super::env::CounterEnv;
use super::passes::{Demand, plan};
use super::producer::AddedPacket;
use super::request::{RequestedCounter, Section};
use super::signal::OwnSignal;
use super::template::PacketTemplate;
use super::units::Units;
use crate::ffi::aqlprofile::{Aqlprofile, Block, CounterEvent, Packets, SampleLayout};
use crate::ffi::rocr::{Alive, Arena};

/// gfx1201 claims 16, and its library aborts at the ninth.
const MAX_SQ_COUNTERS: u32 = 8;
/// Keeps a reading well within a record.
const MAX_SAMPLES: usize = 16_384;

pub struct CounterProgram {
    request: u64,
    arena: Arena,
    passes: Vec<Pass>,
    enable: Packet,
    /// By agent; empty if any GPU's are unknown.
    units: BTreeMap<u64, Units>,
    idle_signals: Vec<OwnSignal>,
}

struct Pass {
    template: PacketTemplate,
    counters: Vec<Placement>,
    /// These two refer to no output that is read, so all measurements share them.
    start: Packet,
    stop_at_once: Packet,
    idle: Vec<Packets>,
}

/// Where one counter's samples are.
#[derive(Debug, PartialEq)]
struct Placement {
    /// In the request.
    place: usize,
    is_of_sq: bool,
    extents: [usize; 5],
    /// Words of the output, in the order of a record.
    words: Vec<usize>,
}

impl CounterProgram {
    /// Builds every pass once, so that whatever is wrong shows before a packet is sent.
    pub fn new(
        alive: Alive,
        request: u64,
        section: &Section,
        library: &Aqlprofile,
        mut arena: Arena,
        gpu: &GpuShape,
        units: BTreeMap<u64, Units>,
    ) -> Result<Self, String> {
        let l2_channels = units.values().map(|it| it.l2_channels).max().unwrap_or(0);
        let built = build_passes(alive, section, library, &mut arena, gpu, l2_channels).and_then(
            |passes| {
                let span = units.values().map(Units::wgp_span).max();
                for counter in passes.iter().flat_map(|pass| &pass.counters) {
                    counter.check(gpu, span)?;
                }
                let enable = Commands::of(alive, passes[0].start, &passes[0].idle[0].commands)
                    .and_then(|start| start.only_enabling(alive, &mut arena));
                Ok((enable.ok_or(UNKNOWN_FORM)?, passes))
            },
        );
        match built {
            Ok((enable, passes)) => Ok(Self {
                request,
                arena,
                passes,
                enable,
                units,
                idle_signals: Vec::new(),
            }),
            Err(reason) => {
                arena.free(alive);
                Err(reason)
            }
        }
    }

    pub fn passes(&self) -> usize {
        self.passes.len()
    }

    pub fn start(&self, pass: usize) -> Packet {
        self.passes[pass].start
    }

    /// Has the SQ block count the kernels that follow it in a queue, as a start packet does.
    pub fn enable(&self) -> AddedPacket {
        AddedPacket::at_once(self.enable)
    }

    pub fn return_packets(&mut self, alive: Alive, pass: usize, packets: Packets) {
        // gfx11 writes only the low half of some results.
        packets.output.clear(alive);
        self.passes[pass].idle.push(packets);
    }

    /// The record of what a pass wrote to its output.
    pub fn record(
        &self,
        head: ReadingHead,
        gpu: &GpuShape,
        pass: usize,
        output: &[u64],
        with_sq: bool,
    ) -> Vec<u64> {
        let head = ReadingHead {
            request: self.request,
            pass: pass as u64,
            passes: self.passes.len() as u64,
            ..head
        };
        let mut record: Vec<_> = head.words().chain(gpu.words()).collect();
        let units = self.units.get(&gpu.agent);
        let counters = self.passes[pass].counters.iter();
        for counter in counters.filter(|counter| with_sq || !counter.is_of_sq) {
            record.push(counter.place as u64);
            record.extend(counter.extents.map(|extent| extent as u64));
            record.extend(counter.samples(output, units));
        }
        record
    }

    /// No packet of it may be in flight.
    pub fn free(self, alive: Alive) {
        drop((self.passes, self.idle_signals));
        self.arena.free(alive);
    }
}

impl Bracketed for CounterProgram {
    fn opening_slots(&self, _: CounterEnv, _: &GpuShape) -> Option<u64> {
        Some(1)
    }

    fn open(
        &mut self,
        _: CounterEnv,
        _: &GpuShape,
        pass: usize,
        _: &Packet,
    ) -> Option<Vec<Packet>> {
        Some(vec![self.start(pass)])
    }

    /// `None` once too many are in flight.
    fn take_packets(&mut self, alive: Alive, pass: usize) -> Option<Packets> {
        let pass = &mut self.passes[pass];
        // Signals come from the same arena, and a bracket cannot be closed without one.
        let has_room = !self.arena.is_nearly_full();
        (pass.idle.pop())
            .or_else(|| has_room.then(|| pass.template.copy(alive, &mut self.arena))?)
    }

    fn stop_at_once(&self, pass: usize) -> Option<AddedPacket> {
        Some(AddedPacket::at_once(self.passes[pass].stop_at_once))
    }

    fn ended(
        &mut self,
        env: CounterEnv,
        gpu: &GpuShape,
        pass: usize,
        reading: Option<(ReadingHead, Packets)>,
    ) {
        if let Some((head, packets)) = reading {
            let output = packets.output.values(env.alive);
            env.report(&self.record(head, gpu, pass, &output, true));
            self.return_packets(env.alive, pass, packets);
        }
    }

    fn lose(&self, env: CounterEnv) {
        env.lose_reading();
    }

    fn take_signal(&mut self, alive: Alive) -> Option<OwnSignal> {
        (self.idle_signals.pop()).or_else(|| OwnSignal::new(alive, &mut self.arena))
    }

    fn return_signal(&mut self, signal: OwnSignal) {
        self.idle_signals.push(signal);
    }
}

fn build_passes(
    alive: Alive,
    section: &Section,
    library: &Aqlprofile,
    arena: &mut Arena,
    gpu: &GpuShape,
    l2_channels: u32,
) -> Result<Vec<Pass>, String> {
    if library.block(alive, "GRBM").is_none() {
        return Err(format!(
            "this aqlprofile does not support {}; a newer one may",
            gpu.gfx()
        ));
    }
    let blocks = section
        .counters
        .iter()
        .map(|counter| block_of(alive, counter, library, gpu, l2_channels));
    let blocks = blocks.collect::<Result<Vec<_>, _>>()?;
    let counters: Vec<_> = section.counters.iter().zip(&blocks).collect();
    let demands: Vec<_> = counters
        .iter()
        .map(|(counter, block)| Demand {
            block: block.id,
            registers: registers(counter),
            limit: block.limit,
        })
        .collect();
    let event = |place: usize| {
        let (counter, block) = counters[place];
        CounterEvent {
            instance: 0,
            id: counter.event,
            accumulate: counter.accumulate,
            block: block.id,
        }
    };
    let unbuilt = || {
        format!(
            "aqlprofile could not build packets for these counters on {}",
            gpu.gfx()
        )
    };
    let build = |places: Vec<usize>| -> Result<Pass, String> {
        // Two names may stand for one event.
        let mut events = Vec::new();
        for &place in &places {
            if !events.contains(&event(place)) {
                events.extend((0..blocks[place].instances).map(|instance| CounterEvent {
                    instance,
                    ..event(place)
                }));
            }
        }
        let mut layout = SampleLayout::new();
        let packets = library
            .build(alive, &events, arena, Some(&mut layout))
            .ok_or_else(unbuilt)?;
        if layout.len() > MAX_SAMPLES {
            return Err("these counters have too many samples: ask for fewer at a time".to_owned());
        }
        let in_output = |&(_, word): &(_, usize)| word < packets.output.words(alive).len();
        let is_sound = are_well_formed(alive, &packets) && layout.iter().all(in_output);
        let locate = |place| {
            let placement =
                Placement::new(place, event(place), blocks[place].instances, &layout, gpu);
            let is_of_sq = section.counters[place].block.starts_with("SQ");
            Some(Placement {
                is_of_sq,
                ..placement?
            })
        };
        let counters: Option<_> = places.into_iter().map(locate).collect();
        // Where stopping also reads, it must not write to an output that is in use.
        let spare = library
            .build(alive, &events, arena, None)
            .ok_or_else(unbuilt)?;
        let template = PacketTemplate::of(alive, &packets, &spare).ok_or(UNKNOWN_FORM)?;
        let stop_at_once = Commands::of(alive, spare.stop, &spare.commands)
            .and_then(|stop| stop.without_waiting(alive, arena));
        let (counters, stop_at_once) = counters
            .zip(stop_at_once)
            .filter(|_| is_sound)
            .ok_or(UNKNOWN_FORM)?;
        Ok(Pass {
            template,
            counters,
            start: packets.start,
            stop_at_once,
            idle: vec![packets],
        })
    };
    plan(&demands, &section.groups)
        .into_iter()
        .map(build)
        .collect()
}

/// An accumulated counter is counted in one register and added up in the next.
fn registers(counter: &RequestedCounter) -> u32 {
    if counter.accumulate == 0 { 1 } else { 2 }
}

fn block_of(
    alive: Alive,
    counter: &RequestedCounter,
    library: &Aqlprofile,
    gpu: &GpuShape,
    l2_channels: u32,
) -> Result<Block, String> {
    if counter.accumulate != 0 && !library.can_accumulate() {
        return Err("accumulate() needs the aqlprofile of ROCm 6.2 or later".to_owned());
    }
    let block = library
        .block(alive, &counter.block)
        .filter(|block| block.instances > 0 && block.limit >= registers(counter));
    let mut block = block.ok_or_else(|| {
        format!(
            "aqlprofile knows no block {} on {}",
            counter.block,
            gpu.gfx()
        )
    })?;
    match counter.block.as_str() {
        "SQ" => block.limit = block.limit.min(MAX_SQ_COUNTERS),
        "GL2C" => block.instances = block.instances.max(l2_channels),
        _ => {}
    }
    Ok(block)
}

impl Placement {
    /// The library gives an instance's samples by XCC, SE, SA and WGP, the last varying fastest.
    /// Its own function for their coordinates has them wrong on gfx11 and gfx12.
    fn new(
        place: usize,
        event: CounterEvent,
        instances: u32,
        layout: &SampleLayout,
        gpu: &GpuShape,
    ) -> Option<Self> {
        let words_of = |instance| {
            let samples = layout
                .iter()
                .filter(|sample| sample.0 == CounterEvent { instance, ..event });
            samples.map(|sample| sample.1).collect::<Vec<_>>()
        };
        let by_instance: Vec<_> = (0..instances).map(words_of).collect();
        let count = by_instance.first()?.len();
        (count > 0 && by_instance.iter().all(|words| words.len() == count)).then_some(())?;
        let mut rest = count;
        let mut split = |extent: u64| {
            let extent = Some(extent as usize)
                .filter(|&extent| extent > 0 && rest.is_multiple_of(extent))
                .unwrap_or(1);
            rest /= extent;
            extent
        };
        // It reads two arrays of each engine, however many there are.
        let [xccs, engines, arrays] = [gpu.xccs, gpu.shader_engines / gpu.xccs, 2].map(&mut split);
        let words = (0..count)
            .flat_map(|sample| by_instance.iter().map(move |words| words[sample]))
            .collect();
        Some(Self {
            place,
            is_of_sq: false,
            extents: [xccs, engines, arrays, rest, by_instance.len()],
            words,
        })
    }

    /// Refuses samples that leave out a part of the GPU. The library may have been set up for
    /// another model by another tool, and its older interface cannot be told of fused-off WGPs.
    fn check(&self, gpu: &GpuShape, wgp_span: Option<usize>) -> Result<(), String> {
        let [xccs, engines, arrays, wgps, _] = self.extents;
        let has_engines = (xccs * engines) as u64 == gpu.shader_engines;
        let is_whole = match (arrays, wgps) {
            (1, 1) => has_engines || !self.is_of_sq,
            (_, 1) => has_engines,
            _ => has_engines && arrays == 2 && wgp_span.is_some_and(|span| span <= wgps),
        };
        is_whole.then_some(()).ok_or_else(|| {
            format!(
                "this aqlprofile reads other units than this {} has, so its sums would be wrong; \
                 a newer one may not",
                gpu.gfx()
            )
        })
    }

    fn samples(&self, output: &[u64], units: Option<&Units>) -> impl Iterator<Item = u64> {
        let [_, _, arrays, wgps, instances] = self.extents;
        let units = units.filter(|_| wgps > 1);
        self.words.iter().enumerate().map(move |(sample, &word)| {
            let (array, wgp) = (sample / instances / wgps, sample / instances % wgps);
            let is_live = units.is_none_or(|it| it.has_wgp(array / arrays, array % arrays, wgp));
            if is_live { output[word] } else { 0 }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn placed(xccs: u64, shader_engines: u64, instances: u32, each: usize) -> Placement {
        let event = |instance| CounterEvent {
            instance,
            ..CounterEvent::default()
        };
        let of_xcc = (0..instances).flat_map(|instance| std::iter::repeat_n(event(instance), each));
        let layout = (0..xccs).flat_map(|_| of_xcc.clone()).zip(0..).collect();
        Placement::new(
            0,
            event(0),
            instances,
            &layout,
            &GpuShape {
                xccs,
                shader_engines,
                ..GpuShape::default()
            },
        )
        .unwrap()
    }

    #[test]
    fn samples_get_the_coordinates_that_they_were_read_at() {
        assert_eq!(placed(1, 6, 1, 48).extents, [1, 6, 2, 4, 1]);
        assert_eq!(placed(8, 32, 16, 1).extents, [8, 1, 1, 1, 16]);
        let by_engine_and_instance = placed(2, 4, 3, 2);
        assert_eq!(by_engine_and_instance.extents, [2, 2, 1, 1, 3]);
        assert_eq!(
            by_engine_and_instance.words,
            [0, 2, 4, 1, 3, 5, 6, 8, 10, 7, 9, 11]
        );
    }
}

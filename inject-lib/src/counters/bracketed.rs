//! What is measured between two packets in an application's queue: counters, or a thread trace.

use tracer_common::counters::{GpuShape, ReadingHead};
use tracer_common::hsa::packet::Packet;

use super::env::CounterEnv;
use super::producer::AddedPacket;
use super::signal::OwnSignal;
use crate::ffi::aqlprofile::Packets;
use crate::ffi::rocr::Alive;

pub trait Bracketed {
    /// How many slots [`Self::open`] needs; `None` if nothing is to be measured now.
    fn opening_slots(&self, env: CounterEnv, gpu: &GpuShape) -> Option<u64>;

    /// Whether a batch with wanted kernels is of any use.
    fn accepts(&self, _head: &ReadingHead) -> bool {
        true
    }

    /// The packets to go ahead of `next`, unless that is not to be measured after all.
    fn open(
        &mut self,
        env: CounterEnv,
        gpu: &GpuShape,
        pass: usize,
        next: &Packet,
    ) -> Option<Vec<Packet>>;

    /// The packets that end a measurement which is to be read.
    fn take_packets(&mut self, alive: Alive, pass: usize) -> Option<Packets>;

    /// Ends one that nobody will read.
    fn stop_at_once(&self, pass: usize) -> Option<AddedPacket>;

    /// Our last packet of a measurement has run.
    fn ended(
        &mut self,
        env: CounterEnv,
        gpu: &GpuShape,
        pass: usize,
        reading: Option<(ReadingHead, Packets)>,
    );

    /// No stop packet could be put behind a start.
    fn left_running(&mut self) {}

    /// A measurement was to be read, and will not be.
    fn lose(&self, env: CounterEnv);

    fn take_signal(&mut self, alive: Alive) -> Option<OwnSignal>;

    fn return_signal(&mut self, signal: OwnSignal);
}

//! From the records of GPU work to events. Any word of a record may be a lie.

mod closed;
mod ranges;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tracer_common::record::{self, Closed, Limit, NONE, RecordKind, SCRATCH_OPERATIONS};
use tracer_common::ring::text_bytes;

use super::collectives::Collectives;
use super::config::{CaptureConfig, TimingLevel};
use super::submits::Submits;
use super::{RecordContext, registers, wording};
use crate::counters::DispatchLookup;
use hsatop_event::{
    Barrier, Engine, Event, Fault, Kernel, Kind, Loss, Notice, QueueInfo, SECOND_NS, Scratch,
};
use hsatop_target::Target;

const MAX_QUEUES: usize = 1 << 16;
/// A record that is both in the ring and in its cell is among the last in the ring.
const RECENT: usize = 1024;

pub struct WorkDecoder {
    pub context: RecordContext,
    /// No event is later than this.
    pub now_ns: u64,
    pub submits_only: bool,
    pub is_sampled: bool,
    pub is_filtered: bool,
    /// How many dispatches have been reported without a stream, and with one.
    pub by_stream: [u64; 2],
    pub collectives: Collectives,
    /// Each queue's agent.
    queues: FxHashMap<u64, u64>,
    submits: Submits,
    system_ticks_per_second: u64,
    /// The text that stands for each topic.
    notices: BTreeMap<String, String>,
    /// The queue and index of the latest cells closed.
    recent: Box<[(u64, u64); RECENT]>,
    closed: usize,
    swept: BTreeMap<(u64, u64), Closed>,
    has_unfinished_copies: bool,
}

impl WorkDecoder {
    pub fn new(target: &Target, args: &CaptureConfig) -> Self {
        Self {
            context: RecordContext::new(target, args),
            now_ns: 0,
            submits_only: args.timing == TimingLevel::Submits,
            is_sampled: args.is_sampled(),
            is_filtered: args.kernels.is_some()
                || args.range.is_some()
                || args.skip > Some(0)
                || args.dispatch_count().is_some(),
            by_stream: [0; 2],
            collectives: Collectives::new(target),
            queues: FxHashMap::default(),
            submits: Submits::default(),
            system_ticks_per_second: SECOND_NS,
            notices: BTreeMap::new(),
            recent: Box::new([(NONE, NONE); RECENT]),
            closed: 0,
            swept: BTreeMap::new(),
            has_unfinished_copies: false,
        }
    }

    /// `None` for a record that makes no sense. `ignore` is told of kernels that are not wanted.
    #[inline]
    pub fn decode(
        &mut self,
        kind: RecordKind,
        words: &[u64],
        ignore: impl FnOnce(u32),
        out: &mut Vec<Event>,
    ) -> Option<()> {
        match kind {
            RecordKind::Closed => self.closed(&Closed::parse(words)?, out),
            RecordKind::Submit => {
                let whole = self
                    .submits
                    .add_record(record::SubmitRecord::parse(words)?.0);
                self.submit(whole, out);
            }
            RecordKind::Submitted => {
                let (record, _) = record::SubmittedRecord::parse(words)?;
                self.context.submitted(&record);
            }
            RecordKind::RangeBegin => self.range_begin(words, out)?,
            RecordKind::RangePop => self.range_pop(record::RangePopRecord::parse(words)?.0, out),
            RecordKind::RangeStop => self.range_stop(record::RangeStopRecord::parse(words)?.0, out),
            RecordKind::Mark => self.mark(words, out)?,
            RecordKind::RangesInterrupted => {
                self.give_up_ranges(record::RangesInterruptedRecord::parse(words)?.0, out)
            }
            RecordKind::RcclCounters => self.collectives.counters(words)?,
            RecordKind::Barrier => self.barrier(words, out)?,
            RecordKind::Kernel => self.kernel(words, ignore)?,
            RecordKind::Clock => {
                let (pair, _) = record::ClockRecord::parse(words)?;
                let ns = self.system_ns(pair.system_tick);
                let agent = self.context.agents.get_mut(pair.agent)?;
                agent.clock.add(pair.tick, ns);
            }
            RecordKind::Agent => {
                let (agent, name) = record::AgentRecord::parse(words)?;
                let name = text(name).filter(|name| name.len() <= 256)?;
                self.context.agents.add(agent, name);
            }
            RecordKind::Pool => self
                .context
                .agents
                .add_pool(record::PoolRecord::parse(words)?.0),
            RecordKind::Opened => self.opened(record::OpenedRecord::parse(words)?.0, out),
            RecordKind::Queue => self.queue(record::QueueRecord::parse(words)?.0, out)?,
            RecordKind::Scratch => self.scratch(record::ScratchRecord::parse(words)?.0, out)?,
            RecordKind::Fault => self.fault(record::GpuFaultRecord::parse(words)?.0, out),
            RecordKind::Limit => {
                let (limited, _) = record::LimitRecord::parse(words)?;
                self.post(
                    wording::limit(Limit::from_code(limited.limit)?, limited.queue),
                    out,
                );
            }
            RecordKind::BatchCopy => {
                out.push(self.event(self.now_ns, Kind::Loss(Loss::new("batch_copies", 1))));
                self.post(wording::limit(Limit::BatchCopy, NONE), out);
            }
            RecordKind::CounterNotice => {
                let notice = Notice::new("counters", text(words)?);
                out.push(self.event(self.now_ns, Kind::Notice(notice)));
            }
            // An attach begins only once, and `Attachment` gives these to other decoders.
            RecordKind::Begin
            | RecordKind::Call
            | RecordKind::HipCall
            | RecordKind::RcclCall
            | RecordKind::PythonCode
            | RecordKind::Site
            | RecordKind::LongWait
            | RecordKind::CodeLoad
            | RecordKind::CodeUnload
            | RecordKind::CodePart
            | RecordKind::PcSampling
            | RecordKind::PcSamples
            | RecordKind::Doorbell
            | RecordKind::TracePart
            | RecordKind::TraceEnd
            | RecordKind::StreamPart
            | RecordKind::CounterReading => return None,
        }
        Some(())
    }

    #[inline]
    pub fn event(&self, time_ns: u64, kind: Kind) -> Event {
        Event::of_process(time_ns.min(self.now_ns), self.context.pid, kind)
    }

    pub fn system_ns(&self, ticks: u64) -> u64 {
        let scaled = u128::from(ticks) * u128::from(SECOND_NS);
        (scaled / u128::from(self.system_ticks_per_second)) as u64
    }

    fn opened(&mut self, opened: record::OpenedRecord, out: &mut Vec<Event>) {
        self.system_ticks_per_second = opened.ticks_per_second.max(1);
        self.notices.remove(wording::NOT_INITIALISED);
        let withdrawn = Kind::Notice(Notice::new(wording::NOT_INITIALISED, ""));
        for kind in self
            .context
            .agents
            .describe()
            .into_iter()
            .chain([withdrawn])
        {
            out.push(match kind {
                Kind::Gpu(_) => Event::of_machine(self.now_ns, kind),
                _ => self.event(self.now_ns, kind),
            });
        }
    }

    fn kernel(&mut self, words: &[u64], ignore: impl FnOnce(u32)) -> Option<()> {
        let (record, symbol) = record::KernelRecord::parse(words)?;
        let (id, symbol) = (u32::try_from(record.id).ok()?, text(symbol)?);
        let agent = self.context.agents.get(record.agent);
        let registers = agent.and_then(|agent| registers::decode(&record, &agent.name));
        let code = record.code.try_into().ok();
        let kernel = || Kernel::from_symbol(&symbol, registers).with_code(code);
        self.context.name(id, kernel);
        if self.context.captured(id).is_none() {
            ignore(id);
        }
        Some(())
    }

    /// Unless the same notice was the last on its topic: many queues have the same to say.
    pub(super) fn post(&mut self, notice: Notice, out: &mut Vec<Event>) {
        let earlier = self
            .notices
            .insert(notice.topic.clone(), notice.text.clone());
        if earlier.as_ref() != Some(&notice.text) {
            out.push(self.event(self.now_ns, Kind::Notice(notice)));
        }
    }

    fn queue(&mut self, queue: record::QueueRecord, out: &mut Vec<Event>) -> Option<()> {
        let timing = wording::queue_timing(&queue)?;
        if let Some(notice) = wording::about_timing(timing).filter(|_| queue.destroyed == 0) {
            self.post(notice, out);
        }
        if queue.destroyed != 0 {
            self.queues.remove(&queue.id);
        } else if self.queues.len() < MAX_QUEUES {
            self.queues.insert(queue.id, queue.agent);
        }
        let info = QueueInfo {
            queue: queue.id,
            gpu: self.context.agents.gpu(queue.agent),
            engine: Engine::Compute,
            slots: queue.slots as u32,
            destroyed: queue.destroyed != 0,
            timing,
        };
        out.push(self.event(self.now_ns, Kind::Queue(info)));
        Some(())
    }

    fn barrier(&mut self, words: &[u64], out: &mut Vec<Event>) -> Option<()> {
        let (record, waits_for) =
            record::BarrierRecord::parse(words).filter(|it| it.1.len() <= 5)?;
        if self
            .context
            .is_in_window(record.queue, record.index, record.submit)
        {
            let barrier = Barrier {
                queue: record.queue,
                index: record.index,
                submit_ns: self.context.host_ns(record.submit),
                any: record.any != 0,
                waits_for: waits_for.to_vec(),
                signal: nonzero(record.signal),
            };
            out.push(self.event(barrier.submit_ns, Kind::Barrier(barrier)));
        }
        Some(())
    }

    fn scratch(&self, record: record::ScratchRecord, out: &mut Vec<Event>) -> Option<()> {
        let start_ns = self.context.host_ns(record.start);
        let scratch = Scratch {
            queue: record.queue,
            operation: (*SCRATCH_OPERATIONS.get(record.operation as usize)?).to_owned(),
            index: known(record.index),
            bytes: known(record.bytes),
            start_ns,
            end_ns: self.context.host_ns(record.end).max(start_ns),
        };
        out.push(self.event(scratch.end_ns, Kind::Scratch(scratch)));
        Some(())
    }

    fn fault(&self, record: record::GpuFaultRecord, out: &mut Vec<Event>) {
        let (kind, reason) = crate::fault_reasons::describe_fault(&record);
        let name = |id| self.context.kernel(id as u32).name.clone();
        let fault = Fault {
            fault: kind,
            gpu: self.context.agents.gpu(record.agent),
            address: known(record.address),
            reason,
            queue: known(record.queue),
            kernel: known(record.kernel).map(name),
            scratch_bytes: known(record.scratch_bytes).map(|bytes| bytes as u32),
        };
        let time_ns = self.context.host_ns(record.time);
        out.push(self.event(time_ns, Kind::Fault(fault.into())));
    }
}

fn text(words: &[u64]) -> Option<String> {
    let bytes: Vec<u8> = text_bytes(words)?.collect();
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn known(word: u64) -> Option<u64> {
    (word != NONE).then_some(word)
}

fn nonzero(word: u64) -> Option<u64> {
    (word != 0).then_some(word)
}

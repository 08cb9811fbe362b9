//! The three formats of AMD's rocprofv3, which share their ids and their vocabulary.
//!
//! Each needs a start and an end for all that it lists. An untimed dispatch is kept apart from the
//! timed ones, as a duration of zero would mislead.

mod csv;
mod json;
mod rocpd;
mod samples;

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;
use tracer_common::catalogue::{self, ApiTable};

use super::{Exporter, Metadata, Output};
use hsatop_event::{
    Call, CodeObject, CounterReading, CounterScope, Direction, Dispatch, Event, GpuIndex, GpuInfo,
    KernelCounters, Kind, KindId, MemoryChange, MemoryCopy, Origin, Payload, Pid, RoctxRange,
    SampledWave, Scratch, is_hip, is_rccl,
};

/// How far apart a dispatch and its counters may lie in a queue's stream and still be joined.
const JOIN_DEPTH: usize = 1 << 12;

pub fn csv(directory: &Path, overwrite: bool) -> Result<Box<dyn Exporter>> {
    Ok(Rocprof::boxed(csv::Csv::new(directory, overwrite)?))
}

pub fn json(out: Output) -> Result<Box<dyn Exporter>> {
    Ok(Rocprof::boxed(json::Json::new(out)?))
}

pub fn rocpd(path: &Path, overwrite: bool) -> Result<Box<dyn Exporter>> {
    Ok(Rocprof::boxed(rocpd::Rocpd::new(path, overwrite)?))
}

/// A dispatch with rocprofv3's ids.
struct Launch {
    id: u64,
    kernel_id: u64,
    agent: Agent,
    pid: Pid,
    dispatch: Dispatch,
}

/// A node of the driver's topology.
type Agent = i64;
const HOST: Agent = 0;
const UNKNOWN_GPU: Agent = -1;

fn agent(gpu: Option<GpuIndex>, metadata: &Metadata) -> Agent {
    let node = |gpu| {
        metadata
            .gpus
            .get(&gpu)
            .map(|info| info.node)
            .filter(|&node| node > 0)
    };
    // Without the topology, one CPU node is taken to precede the GPUs.
    gpu.map_or(UNKNOWN_GPU, |gpu| {
        node(gpu).map_or(Agent::from(gpu) + 1, Agent::from)
    })
}

/// The agents that events have named, each with its GPU.
type Agents = BTreeMap<Agent, Option<GpuIndex>>;

struct AgentInfo<'a> {
    id: Agent,
    kind: &'static str,
    /// Among the agents of its kind.
    index: Option<GpuIndex>,
    name: &'a str,
    product: &'a str,
    gpu: Option<&'a GpuInfo>,
}

/// A timed copy.
struct Transfer<'a> {
    pid: Pid,
    copy: &'a MemoryCopy,
    source: Agent,
    destination: Agent,
    span: (u64, u64),
}

/// The operations of rocprofv3's `MEMORY_COPY` kind, by their numbers.
const COPY_OPERATIONS: [&str; 5] = [
    "MEMORY_COPY_NONE",
    "MEMORY_COPY_HOST_TO_HOST",
    "MEMORY_COPY_HOST_TO_DEVICE",
    "MEMORY_COPY_DEVICE_TO_HOST",
    "MEMORY_COPY_DEVICE_TO_DEVICE",
];

impl Transfer<'_> {
    fn operation(&self) -> usize {
        match self.copy.direction {
            Direction::Unknown => 0,
            Direction::HostToHost => 1,
            Direction::HostToDevice => 2,
            Direction::DeviceToHost => 3,
            Direction::DeviceToDevice => 4,
        }
    }
}

/// rocprofv3's kinds of call, each with its number in `rocprofiler_buffer_tracing_kind_t`.
const CALL_DOMAINS: [(&str, usize); 6] = [
    ("HSA_CORE_API", 1),
    ("HSA_AMD_EXT_API", 2),
    ("HSA_IMAGE_EXT_API", 3),
    ("HSA_FINALIZE_EXT_API", 4),
    ("HIP_RUNTIME_API", 5),
    ("MARKER_CORE_API", 7),
];
const HIP_DOMAIN: usize = 4;
const MARKER_DOMAIN: usize = 5;

/// An index into [`CALL_DOMAINS`].
fn domain(function: &str) -> usize {
    match catalogue::find(function).map(|function| function.table) {
        _ if is_hip(function) => HIP_DOMAIN,
        Some(ApiTable::Core) => 0,
        Some(ApiTable::Image) => 2,
        Some(ApiTable::Finalizer) => 3,
        _ => 1,
    }
}

/// rocprofv3 links work to the outermost call that caused it.
fn cause(origin: &Origin, correlation: Option<u64>) -> Option<u64> {
    origin.hip_correlation.map(u64::from).or(correlation)
}

/// Zero if it is not known.
fn stream_id(origin: &Origin) -> u32 {
    origin.stream.map_or(0, u32::from)
}

/// A roctx range, or a mark, which starts and ends at once.
struct Marker<'a> {
    pid: Pid,
    tid: Pid,
    /// The roctx function that began it.
    function: &'static str,
    message: &'a str,
    id: Option<u64>,
    span: (u64, u64),
}

trait Dialect {
    /// Where it keeps untimed dispatches.
    const UNTIMED_PLACE: &str;
    const HAS_SAMPLES: bool = false;

    /// Called before the first launch of each kernel.
    fn kernel(&mut self, _first: &Launch) -> Result<()> {
        Ok(())
    }
    fn launch(&mut self, launch: &Launch, span: (u64, u64)) -> Result<()>;
    fn untimed(&mut self, launch: &Launch) -> Result<()>;
    fn counters(
        &mut self,
        launch: &Launch,
        span: (u64, u64),
        reading: &CounterReading,
    ) -> Result<()>;
    fn copy(&mut self, transfer: &Transfer) -> Result<()>;
    fn call(&mut self, pid: Pid, call: &Call, domain: usize, end_ns: u64) -> Result<()>;
    fn marker(&mut self, marker: &Marker) -> Result<()>;
    /// With its dispatch's id, and its instruction's text and line.
    fn sample(
        &mut self,
        _pid: Pid,
        _: &SampledWave,
        _id: Option<u64>,
        _: [String; 2],
    ) -> Result<()> {
        Ok(())
    }
    // Only the database has a place for these three.
    fn memory(&mut self, _pid: Pid, _time_ns: u64, _: &MemoryChange, _: &Metadata) -> Result<()> {
        Ok(())
    }
    fn scratch(&mut self, _pid: Pid, _: &Scratch) -> Result<()> {
        Ok(())
    }
    fn code_object(&mut self, _pid: Pid, _: &CodeObject, _: &Metadata) -> Result<()> {
        Ok(())
    }
    fn finish(self, agents: &[AgentInfo], metadata: &Metadata) -> Result<()>;
}

/// Dispatches and counters come in either order.
#[derive(Default)]
struct Join {
    launches: VecDeque<Launch>,
    counters: VecDeque<KernelCounters>,
}

#[derive(Default)]
struct LeftOut {
    of_rccl: u64,
    untimed: u64,
    copies: u64,
    calls: u64,
    ranges: u64,
    readings: u64,
    device_readings: u64,
    /// Of readings that are written: their marks.
    doubts: u64,
    samples: u64,
    traces: u64,
}

struct Rocprof<D> {
    dialect: D,
    launches: u64,
    kernel_ids: FxHashMap<(Pid, u64), u64>,
    domains: FxHashMap<Arc<str>, usize>,
    agents: Agents,
    joins: FxHashMap<(Pid, u64), Join>,
    samples: samples::SampleJoin,
    left_out: LeftOut,
}

impl<D: Dialect + 'static> Rocprof<D> {
    fn boxed(dialect: D) -> Box<dyn Exporter> {
        Box::new(Self {
            dialect,
            launches: 0,
            kernel_ids: FxHashMap::default(),
            domains: FxHashMap::default(),
            agents: Agents::from([(HOST, None)]),
            joins: FxHashMap::default(),
            samples: Default::default(),
            left_out: LeftOut::default(),
        })
    }

    fn agent(&mut self, gpu: Option<GpuIndex>, metadata: &Metadata) -> Agent {
        let agent = agent(gpu, metadata);
        self.agents.insert(agent, gpu);
        agent
    }

    fn dispatch(&mut self, pid: Pid, dispatch: &Dispatch, metadata: &Metadata) -> Result<()> {
        let id =
            (self.samples).dispatch_id((pid, dispatch.queue, dispatch.index), &mut self.launches);
        let agent = self.agent(dispatch.gpu, metadata);
        let new_id = self.kernel_ids.len() as u64 + 1;
        let key = (pid, dispatch.kernel.key());
        let kernel_id = *self.kernel_ids.entry(key).or_insert(new_id);
        let launch = Launch {
            id,
            kernel_id,
            agent,
            pid,
            dispatch: dispatch.clone(),
        };
        if kernel_id == new_id {
            self.dialect.kernel(&launch)?;
        }
        let Some(span) = dispatch.span() else {
            self.left_out.untimed += 1;
            return self.dialect.untimed(&launch);
        };
        self.dialect.launch(&launch, span)?;

        let join = self.joins.entry((pid, dispatch.queue)).or_default();
        while let Some(early) = join.counters.pop_front_if(|it| it.index <= dispatch.index) {
            if early.index == dispatch.index {
                self.left_out.readings -= 1;
                self.left_out.doubts += u64::from(is_doubtful(&early));
                self.dialect.counters(&launch, span, &early.reading)?;
            }
        }
        push_bounded(&mut join.launches, launch);
        Ok(())
    }

    fn counters(&mut self, pid: Pid, counters: &KernelCounters) -> Result<()> {
        let is_of_one = counters.scope == CounterScope::Dispatch || counters.dispatches == 1;
        let join = self.joins.entry((pid, counters.queue)).or_default();
        let launch = join
            .launches
            .iter()
            .rfind(|it| is_of_one && it.dispatch.index == counters.index);
        if let Some((launch, span)) = launch.and_then(|it| Some((it, it.dispatch.span()?))) {
            self.left_out.doubts += u64::from(is_doubtful(counters));
            return self.dialect.counters(launch, span, &counters.reading);
        }
        self.left_out.readings += 1;
        if is_of_one {
            push_bounded(&mut join.counters, counters.clone());
        }
        Ok(())
    }

    fn copy(&mut self, pid: Pid, copy: &MemoryCopy, metadata: &Metadata) -> Result<()> {
        let Some(span) = copy.start_ns.zip(copy.end_ns) else {
            self.left_out.copies += 1;
            return Ok(());
        };
        let [source, destination] = [copy.source_gpu, copy.destination_gpu]
            .map(|gpu| gpu.map_or(HOST, |_| self.agent(gpu, metadata)));
        self.dialect.copy(&Transfer {
            pid,
            copy,
            source,
            destination,
            span,
        })
    }

    fn call(&mut self, pid: Pid, call: &Call) -> Result<()> {
        let Some(end_ns) = call.end_ns else {
            self.left_out.calls += 1;
            return Ok(());
        };
        let domain = *self
            .domains
            .entry(call.function.clone())
            .or_insert_with(|| domain(&call.function));
        self.dialect.call(pid, call, domain, end_ns)
    }

    fn range(&mut self, pid: Pid, range: &RoctxRange) -> Result<()> {
        let Some(span) = range.span() else {
            self.left_out.ranges += 1;
            return Ok(());
        };
        self.dialect.marker(&Marker {
            pid,
            tid: range.tid,
            function: if range.pushed {
                "roctxRangePushA"
            } else {
                "roctxRangeStartA"
            },
            message: range.title(),
            id: Some(range.id),
            span,
        })
    }
}

fn is_doubtful(counters: &KernelCounters) -> bool {
    counters.overlapped || counters.reading.suspect.is_some()
}

fn push_bounded<T>(queue: &mut VecDeque<T>, item: T) {
    if queue.len() == JOIN_DEPTH {
        queue.pop_front();
    }
    queue.push_back(item);
}

impl<D: Dialect + 'static> Exporter for Rocprof<D> {
    fn event(&mut self, event: &Event, metadata: &Metadata) -> Result<()> {
        let Some(pid) = event.pid else {
            if let Some(gpu) = GpuInfo::of(&event.kind) {
                self.agent(Some(gpu.index), metadata);
            }
            self.left_out.device_readings += u64::from(event.kind.id() == KindId::DeviceCounters);
            return Ok(());
        };
        // AMD's formats fix a record for each kind that they know, so no description can fill them.
        match &event.kind {
            Kind::Dispatch(dispatch) => self.dispatch(pid, dispatch, metadata)?,
            Kind::KernelCounters(counters) => self.counters(pid, counters)?,
            Kind::Copy(copy) => self.copy(pid, copy, metadata)?,
            Kind::Call(call) if is_rccl(&call.function) => self.left_out.of_rccl += 1,
            Kind::Collective(_) => self.left_out.of_rccl += 1,
            Kind::Call(call) => self.call(pid, call)?,
            Kind::Range(range) => self.range(pid, range)?,
            Kind::Mark(mark) => self.dialect.marker(&Marker {
                pid,
                tid: mark.tid,
                function: "roctxMarkA",
                message: &mark.name,
                id: None,
                span: (mark.at_ns, mark.at_ns),
            })?,
            Kind::DeviceCounters(_) | Kind::CounterStream(_) => self.left_out.device_readings += 1,
            Kind::PcSampling(_) => self.samples.is_wanted = true,
            Kind::CodeListing(part) => self.samples.list(part),
            Kind::PcSample(wave) if wave.valid && D::HAS_SAMPLES => {
                let dispatch = wave.queue.zip(wave.index);
                let id = dispatch.map(|(queue, index)| {
                    self.samples
                        .dispatch_id((pid, queue, index), &mut self.launches)
                });
                self.dialect
                    .sample(pid, wave, id, self.samples.instruction(wave))?;
            }
            Kind::PcSample(_) => self.left_out.samples += 1,
            Kind::TraceProfile(_) => self.left_out.traces += 1,
            Kind::ProcessExit(_) => self.joins.retain(|(owner, _), _| *owner != pid),
            Kind::Memory(change) => {
                if change.gpu.is_some() {
                    self.agent(change.gpu, metadata);
                }
                self.dialect.memory(pid, event.time_ns, change, metadata)?;
            }
            Kind::Scratch(scratch) => self.dialect.scratch(pid, scratch)?,
            Kind::CodeObject(object) if object.unloaded => {}
            Kind::CodeObject(object) => self.dialect.code_object(pid, object, metadata)?,
            // These reach the export through the metadata.
            Kind::Host(_)
            | Kind::Clocks(_)
            | Kind::ClockOffset(_)
            | Kind::Gpu(_)
            | Kind::ProcessStart(_)
            | Kind::Loss(_) => {}
            // The formats have no record for these.
            Kind::Tick(_)
            | Kind::Notice(_)
            | Kind::Runtime(_)
            | Kind::Coverage(_)
            | Kind::Overhead(_)
            | Kind::Attach(_)
            | Kind::CallCounts(_)
            | Kind::Waits(_)
            | Kind::UnfinishedCopies(_)
            | Kind::RefusedAllocation(_)
            | Kind::HipWaits(_)
            | Kind::Hooked(_)
            | Kind::Site(_)
            | Kind::SiteWaits(_)
            | Kind::HostSample(_)
            | Kind::Agent(_)
            | Kind::Queue(_)
            | Kind::Submit(_)
            | Kind::Barrier(_)
            | Kind::Fault(_)
            | Kind::CodeObjectBinary(_)
            | Kind::ThreadTrace(_)
            | Kind::Wave(_)
            | Kind::Queues(_)
            | Kind::HeadSamples(_)
            | Kind::Threads(_)
            | Kind::Communicators(_)
            | Kind::GpuSample(_)
            | Kind::GpuUse(_)
            | Kind::Driver(_) => {}
        }
        Ok(())
    }

    fn finish(self: Box<Self>, metadata: &Metadata) -> Result<Vec<String>> {
        let describe = |(&id, &gpu): (&Agent, &Option<GpuIndex>)| {
            let info = gpu.and_then(|gpu| metadata.gpus.get(&gpu));
            AgentInfo {
                id,
                kind: if id == HOST { "CPU" } else { "GPU" },
                index: gpu.or((id == HOST).then_some(0)),
                name: info.map_or(if id == HOST { "host" } else { "unknown" }, |info| {
                    &info.gfx
                }),
                product: info
                    .and_then(|info| info.name.as_deref())
                    .unwrap_or_default(),
                gpu: info,
            }
        };
        self.dialect.finish(
            &self.agents.iter().map(describe).collect::<Vec<_>>(),
            metadata,
        )?;
        let left_out = self.left_out;
        let apart = format!(
            "dispatches have no GPU times, and are listed apart in {}",
            D::UNTIMED_PLACE
        );
        let remarks = [
            (left_out.untimed, apart.as_str()),
            (
                left_out.copies,
                "copies have no GPU times, and are left out",
            ),
            (
                left_out.of_rccl,
                "calls and collectives of RCCL's are left out, but for their kernels; perfetto has them",
            ),
            (
                left_out.samples,
                "PC samples are left out; rocprofv3-csv has the valid ones, and jsonl all",
            ),
            (
                left_out.traces,
                "thread traces are left out; --format att has them",
            ),
            (left_out.calls, "calls have no end time, and are left out"),
            (
                left_out.ranges,
                "ranges were not seen from beginning to end, and are left out",
            ),
            (
                left_out.readings,
                "counter readings belong to no single timed dispatch, and are left out",
            ),
            (
                left_out.doubts,
                "counter readings overlapped other work or are suspect, which this format cannot mark; `hsatop dump` shows which",
            ),
            (
                left_out.device_readings,
                "counter readings of whole GPUs have no place in this format; perfetto has them",
            ),
        ];
        let remarks = remarks.iter().filter(|(count, _)| *count > 0);
        Ok(remarks
            .map(|(count, words)| format!("{count} {words}"))
            .collect())
    }
}

/// A kernel's name without its return type, scopes, template arguments and parameters.
fn truncated_name(name: &str) -> String {
    let name = name.replace("(anonymous namespace)::", "");
    let head = name.split(['<', '(']).next().unwrap_or_default();
    let last = head
        .rsplit([' ', ':'])
        .next()
        .filter(|last| !last.is_empty());
    last.unwrap_or(&name).to_owned()
}

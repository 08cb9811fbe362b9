//! From a request to a collection, or to the reason why there can be none.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::{Arc, OnceLock};

use tracer_common::counters::{GpuShape, family};
use tracer_common::inside::{DeepCapture, MAX_STREAMED, has_counter_stream, has_thread_trace};

use super::collection::Collection;
use super::env::CounterEnv;
use super::find_library::{self, other_profiler};
use super::gpu::GpuNode;
use super::program::CounterProgram;
use super::request::ParsedRequest;
use super::stream::StreamProgram;
use super::trace::{TraceParameters, TraceProgram};
use super::units::Units;
use super::work::CounterWork;
use crate::ffi::aqlprofile::{UncheckedAqlprofile, UncheckedTracing};
use crate::ffi::rocr::{Arena, Rocr};

/// aqlprofile gives every GPU the tables of the first that it was told of, until the process ends.
static MODEL: OnceLock<GpuShape> = OnceLock::new();

#[derive(Clone)]
pub struct Setup {
    request: Arc<ParsedRequest>,
    runtime_path: CString,
    /// The GPU that packets are built for.
    node: GpuNode,
    /// Of the GPUs of that model, by agent.
    units: BTreeMap<u64, Units>,
    library: Option<Result<Library, String>>,
}

#[derive(Clone)]
struct Library {
    counters: UncheckedAqlprofile,
    /// For a thread trace or a stream.
    tracing: Option<UncheckedTracing>,
}

pub fn gpus(rocr: &Rocr) -> impl Iterator<Item = GpuNode> {
    let gpus = rocr
        .agents
        .iter()
        .enumerate()
        .filter(|(_, agent)| agent.is_gpu);
    gpus.map(|(number, agent)| GpuNode::describe(number, agent))
}

impl Setup {
    pub fn new(env: CounterEnv, rocr: &Rocr, request: ParsedRequest) -> Result<Self, String> {
        // Of different models: the one chosen before, else one that is in use, else the largest.
        let merit = |node: &GpuNode| {
            (
                MODEL.get() == Some(&node.model()),
                family(node.gpu.gfx()).is_some(),
                env.has_queue_on(node) || node.has_doorbells(),
                node.gpu.compute_units,
            )
        };
        // Most machines have one model, and then the process's mappings need not be read.
        let mut nodes: Vec<_> = gpus(rocr).collect();
        if nodes.iter().any(|node| node.model() != nodes[0].model()) {
            nodes.sort_by_cached_key(merit);
        }
        let node = *nodes.last().ok_or("the process sees no GPU")?;
        check_model(&request, node.gpu.gfx())?;
        Ok(Self {
            request: request.into(),
            runtime_path: rocr.tables.path().into(),
            node,
            units: (nodes.iter().filter(|other| other.model() == node.model()))
                .filter_map(|other| Some((other.gpu.agent, Units::of(other)?)))
                .collect(),
            library: None,
        })
    }

    pub fn is_loaded(&self) -> bool {
        self.library.is_some()
    }

    /// As it would be with no WGP fused off, so that aqlprofile reads every one.
    fn uncut_gpu(&self) -> GpuShape {
        let arrays = self.node.gpu.shader_engines * self.node.gpu.arrays_per_engine;
        let span = self.units.values().map(Units::wgp_span).max();
        GpuShape {
            compute_units: span
                .map_or(self.node.gpu.compute_units, |wgps| 2 * wgps as u64 * arrays),
            ..self.node.gpu
        }
    }

    /// It does not call the runtime.
    pub fn load(&mut self) {
        self.library = Some(match other_profiler() {
            Some(other) => Err(format!(
                "another profiler ({other}) is in the process, and the two would spoil each other's counts"
            )),
            None => {
                let (node, gpu) = (&self.node, self.uncut_gpu());
                let bind = |file| {
                    let tracing = (self.request.capture)
                        .map(|_| UncheckedTracing::bind(&file, node.agent, &gpu));
                    Ok(Library {
                        counters: UncheckedAqlprofile::bind(
                            &file,
                            node.agent,
                            &gpu,
                            node.pci_address,
                        )?,
                        tracing: tracing.transpose()?,
                    })
                };
                find_library::load(self.request.library.as_deref(), &self.runtime_path)
                    .and_then(bind)
            }
        });
        if matches!(self.library, Some(Ok(_))) {
            MODEL.get_or_init(|| self.node.model());
        }
    }

    pub fn finish(self, rocr: &Rocr) -> Result<Collection, String> {
        let Self {
            request,
            node,
            library,
            units,
            ..
        } = self;
        let library = library.ok_or("aqlprofile was not loaded")??;
        if MODEL.get() != Some(&node.model()) {
            return Err("aqlprofile has served another model of GPU in this process".to_owned());
        }
        let alive = rocr.alive();
        let counters = library.counters.check(alive)?;
        let tracing = library.tracing.map(|it| it.check(alive)).transpose()?;
        let alike: Vec<_> = gpus(rocr).filter(|it| it.model() == node.model()).collect();
        let arena = || Arena::new(rocr, alike.iter().map(|it| &rocr.agents[it.number]));
        let is_mapped = alike.iter().all(|it| units.contains_key(&it.gpu.agent));
        let units = if is_mapped { units } else { BTreeMap::new() };
        let section = || {
            request
                .section(node.gpu.gfx())
                .ok_or("no counter is asked for")
        };
        let program = || {
            CounterProgram::new(
                alive,
                request.id,
                section()?,
                &counters,
                arena(),
                &node.gpu,
                units,
            )
        };
        let work = match (request.capture.zip(tracing), request.interval) {
            (Some((DeepCapture::ThreadTrace(options), tracing)), _) => {
                if !tracing.has_thread_trace() {
                    return Err(
                        "it takes the aqlprofile of ROCm 7 or later; name one with --aqlprofile"
                            .to_owned(),
                    );
                }
                let parameters = TraceParameters::new(options, &node.gpu)?;
                CounterWork::Trace(TraceProgram::new(tracing, parameters, arena()))
            }
            (Some((DeepCapture::Stream(options), tracing)), _) => {
                let program = program()?;
                match StreamProgram::new(alive, (&counters, &tracing), section()?, options, arena())
                {
                    Ok(stream) => CounterWork::Stream(program, stream),
                    Err(why) => {
                        program.free(alive);
                        return Err(why);
                    }
                }
            }
            (_, Some(interval)) => CounterWork::WholeGpus(program()?, interval),
            (_, None) => CounterWork::Kernels(program()?),
        };
        Ok(Collection::new(&request, work, alike))
    }
}

/// Before aqlprofile is asked anything, as it crashes on some of what it cannot do.
fn check_model(request: &ParsedRequest, gfx: &str) -> Result<(), String> {
    let count = request.section(gfx).map(|section| section.counters.len());
    Err(match (request.capture, count) {
        (Some(DeepCapture::ThreadTrace(_)), _) if has_thread_trace(gfx) => return Ok(()),
        (Some(DeepCapture::ThreadTrace(_)), _) => format!("hsatop knows no thread trace of {gfx}"),
        (Some(DeepCapture::Stream(_)), _) if !has_counter_stream(gfx) => format!(
            "only gfx942 and gfx950 can stream safely, and this is {gfx}; --device-counters samples any GPU every 10 ms"
        ),
        (Some(DeepCapture::Stream(_)), Some(count)) if count > MAX_STREAMED => {
            "too many counters are asked for".to_owned()
        }
        (_, None) => format!("hsatop knows no counters of {gfx}"),
        (_, Some(0)) => format!(
            "{gfx} has none of these counters; `hsatop counters --gfx {gfx}` lists those that it has"
        ),
        (_, Some(_)) => return Ok(()),
    })
}

//! From a request to a collection, or to the reason why there can be none.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::{Arc, OnceLock};

use tracer_common::counters::{GpuShape, family};

use super::collection::Collection;
use super::env::CounterEnv;
use super::find_library::{self, other_profiler};
use super::gpu::GpuNode;
use super::program::CounterProgram;
use super::request::ParsedRequest;
use super::units::Units;
use crate::ffi::aqlprofile::UncheckedAqlprofile;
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
    library: Option<Result<UncheckedAqlprofile, String>>,
}

fn gpus(rocr: &Rocr) -> impl Iterator<Item = GpuNode> {
    let gpus = rocr
        .agents
        .iter()
        .enumerate()
        .filter(|(_, agent)| agent.is_gpu);
    gpus.map(|(number, agent)| GpuNode::describe(number, agent))
}

impl Setup {
    /// `None` if no counter is wanted.
    pub fn new(env: CounterEnv, rocr: &Rocr, request: &[u8]) -> Result<Option<Self>, String> {
        if request.is_empty() {
            return Ok(None);
        }
        let request = str::from_utf8(request)
            .ok()
            .and_then(ParsedRequest::parse)
            .ok_or("the request is damaged")?;
        // Of different models: the one chosen before, else one that is in use, else the largest.
        let merit = |node: &GpuNode| {
            let has_queue = env
                .queues
                .followed()
                .any(|it| it.agent() == Some(node.number));
            (
                MODEL.get() == Some(&node.model()),
                family(node.gpu.gfx()).is_some(),
                has_queue || node.has_doorbells(),
                node.gpu.compute_units,
            )
        };
        // Most machines have one model, and then the process's mappings need not be read.
        let mut nodes: Vec<_> = gpus(rocr).collect();
        if nodes.iter().any(|node| node.model() != nodes[0].model()) {
            nodes.sort_by_cached_key(merit);
        }
        let node = *nodes.last().ok_or("the process sees no GPU")?;
        let gpu = node.gpu;
        match request.section(gpu.gfx()) {
            None => Err(format!("hsatop knows no counters of {}", gpu.gfx())),
            Some(section) if section.counters.is_empty() => Err(format!(
                "{0} has none of these counters; `hsatop counters --gfx {0}` lists those that it has",
                gpu.gfx()
            )),
            Some(_) => Ok(Some(Self {
                request: request.into(),
                runtime_path: rocr.tables.path().into(),
                node,
                units: (nodes.iter().filter(|other| other.model() == node.model()))
                    .filter_map(|other| Some((other.gpu.agent, Units::of(other)?)))
                    .collect(),
                library: None,
            })),
        }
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
                let bind =
                    |file| UncheckedAqlprofile::bind(&file, node.agent, &gpu, node.pci_address);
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
        let (library, section) = library
            .zip(request.section(node.gpu.gfx()))
            .ok_or("aqlprofile was not loaded")?;
        let library = library?;
        if MODEL.get() != Some(&node.model()) {
            return Err("aqlprofile has served another model of GPU in this process".to_owned());
        }
        let library = library.check(rocr.alive())?;
        let alike: Vec<_> = gpus(rocr).filter(|it| it.model() == node.model()).collect();
        let arena = Arena::new(rocr, alike.iter().map(|it| &rocr.agents[it.number]));
        let is_mapped = alike.iter().all(|it| units.contains_key(&it.gpu.agent));
        let units = if is_mapped { units } else { BTreeMap::new() };
        let program = CounterProgram::new(
            rocr.alive(),
            request.id,
            section,
            &library,
            arena,
            &node.gpu,
            units,
        )?;
        Ok(Collection::new(&request, program, alike))
    }
}

//! From a request to a collection, or to the reason why there can be none.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::{Arc, OnceLock};

use tracer_common::counters::{Gpu, family};

use super::aqlprofile::{Library, other_profiler};
use super::collection::Collection;
use super::gpu;
use super::memory::Arena;
use super::program::Program;
use super::request::Request;
use super::units::Units;
use crate::process::Process;
use crate::runtime::Runtime;

/// aqlprofile gives every GPU the tables of the first that it was told of, until the process ends.
static MODEL: OnceLock<Gpu> = OnceLock::new();

#[derive(Clone)]
pub struct Setup {
    request: Arc<Request>,
    runtime_path: CString,
    /// The GPU that packets are built for, and its PCI domain and location.
    gpu: Gpu,
    pci_address: [u32; 2],
    /// Of the GPUs of that model, by agent.
    units: BTreeMap<u64, Units>,
    library: Option<Result<Library, String>>,
}

fn model_of(gpu: &Gpu) -> Gpu {
    Gpu { agent: 0, ..*gpu }
}

fn gpus(runtime: &Runtime) -> impl Iterator<Item = (usize, Gpu)> {
    let agents = runtime.agents.iter().enumerate();
    agents
        .filter(|(_, agent)| agent.is_gpu)
        .map(|(number, agent)| (number, gpu::describe(agent)))
}

impl Setup {
    /// `None` if no counter is wanted.
    pub fn new(
        process: &Process,
        runtime: &Runtime,
        request: &[u8],
    ) -> Result<Option<Self>, String> {
        if request.is_empty() {
            return Ok(None);
        }
        let request = str::from_utf8(request)
            .ok()
            .and_then(Request::parse)
            .ok_or("the request is damaged")?;
        // Of different models: the one chosen before, else one that is in use, else the largest.
        let merit = |(number, gpu): &(usize, Gpu)| {
            let is_used = process
                .queues
                .live()
                .any(|queue| queue.agent() == Some(*number))
                || gpu::has_doorbells(gpu.agent);
            (
                MODEL.get() == Some(&model_of(gpu)),
                family(gpu.gfx()).is_some(),
                is_used,
                gpu.compute_units,
            )
        };
        // Most machines have one model, and then the process's mappings need not be read.
        let mut models: Vec<_> = gpus(runtime).collect();
        let is_mixed = models
            .iter()
            .any(|(_, gpu)| model_of(gpu) != model_of(&models[0].1));
        if is_mixed {
            models.sort_by_cached_key(merit);
        }
        let (_, gpu) = models.pop().ok_or("the process sees no GPU")?;
        match request.section(gpu.gfx()) {
            None => Err(format!("hsatop knows no counters of {}", gpu.gfx())),
            Some(section) if section.counters.is_empty() => Err(format!(
                "{0} has none of these counters; `hsatop counters --gfx {0}` lists those that it has",
                gpu.gfx()
            )),
            Some(_) => Ok(Some(Self {
                request: request.into(),
                runtime_path: runtime.path.clone(),
                gpu,
                pci_address: gpu::pci_address(gpu.agent),
                units: gpus(runtime)
                    .filter(|(_, other)| model_of(other) == model_of(&gpu))
                    .filter_map(|(_, gpu)| Some((gpu.agent, Units::of(&gpu)?)))
                    .collect(),
                library: None,
            })),
        }
    }

    pub fn is_loaded(&self) -> bool {
        self.library.is_some()
    }

    /// As it would be with no WGP fused off, so that aqlprofile reads every one.
    fn uncut_gpu(&self) -> Gpu {
        let arrays = self.gpu.shader_engines * self.gpu.arrays_per_engine;
        let span = self.units.values().map(Units::wgp_span).max();
        Gpu {
            compute_units: span.map_or(self.gpu.compute_units, |wgps| 2 * wgps as u64 * arrays),
            ..self.gpu
        }
    }

    /// It does not call the runtime.
    pub fn load(&mut self) {
        self.library = Some(match other_profiler() {
            Some(other) => Err(format!(
                "another profiler ({other}) is in the process, and the two would spoil each other's counts"
            )),
            None => Library::open(
                self.request.library.as_deref(),
                &self.runtime_path,
                &self.uncut_gpu(),
                self.pci_address,
            ),
        });
        if matches!(self.library, Some(Ok(_))) {
            MODEL.get_or_init(|| model_of(&self.gpu));
        }
    }

    pub fn finish(self, runtime: &Runtime) -> Result<Collection, String> {
        let Self {
            request,
            gpu,
            library,
            units,
            ..
        } = self;
        let (library, section) = library
            .zip(request.section(gpu.gfx()))
            .ok_or("aqlprofile was not loaded")?;
        let library = library?;
        if MODEL.get() != Some(&model_of(&gpu)) {
            return Err("aqlprofile has served another model of GPU in this process".to_owned());
        }
        library.check_is_safe()?;
        let alike: Vec<_> = gpus(runtime)
            .filter(|(_, other)| model_of(other) == model_of(&gpu))
            .collect();
        let arena = Arena::new(runtime, alike.iter().map(|(_, gpu)| gpu.agent).collect());
        let is_mapped = alike.iter().all(|(_, gpu)| units.contains_key(&gpu.agent));
        let units = if is_mapped { units } else { BTreeMap::new() };
        let program = Program::new(request.id, section, library, arena, &gpu, units)?;
        Ok(Collection::new(&request, program, alike))
    }
}

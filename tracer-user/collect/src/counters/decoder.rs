//! Turns inject-lib's counter records, which a target could have written, into events.

use std::collections::BTreeMap;
use std::sync::Arc;

use tracer_common::counters::{DEVICE, GpuShape, KERNEL, ReadingHead, is_rdna3_or_later};

use super::CounterRequest;
use super::selection::{Counter, Selection};
use hsatop_event::counter_text::explain;
use hsatop_event::formula::{Expression, Grid};
use hsatop_event::{
    CounterReading, CounterScope, DeviceCounters, Event, GpuIndex, Kernel, KernelCounters, Kind,
    Loss, Metric, Notice, Pid, Samples, Suspicion,
};

/// What the rest of an attachment knows.
pub trait DispatchLookup {
    fn kernel(&self, id: u32) -> Arc<Kernel>;
    fn gpu_by_handle(&self, agent: u64) -> Option<GpuIndex>;
    /// Whether the dispatch is in the capture window.
    fn wanted(&self, queue: u64, index: u64, kernel: Option<&Kernel>) -> bool;
}

#[derive(Debug)]
pub struct CounterDecoder {
    request: CounterRequest,
    /// For the GPU of the latest reading.
    formulas: Option<Formulas>,
    warned: Vec<Suspicion>,
}

#[derive(Debug)]
struct Formulas {
    gpu: GpuShape,

    selection: Selection,
    names: Vec<Arc<str>>,
    expressions: Vec<Expression>,
    metrics: Arc<[Metric]>,
}

impl CounterDecoder {
    pub fn new(request: CounterRequest) -> Self {
        Self {
            request,
            formulas: None,
            warned: Vec::new(),
        }
    }

    pub fn decode(
        &mut self,
        now_ns: u64,
        pid: Pid,
        record: &[u64],
        lookup: &impl DispatchLookup,
        events: &mut Vec<Event>,
    ) {
        let mut emit = |kind| events.push(Event::of_process(now_ns, pid, kind));
        if self.reading(record, lookup, &mut emit).is_none() {
            emit(Kind::Loss(Loss::new("counter_readings", 1)));
        }
    }

    fn reading(
        &mut self,
        record: &[u64],
        lookup: &impl DispatchLookup,
        emit: &mut impl FnMut(Kind),
    ) -> Option<()> {
        let mut words = record.iter().copied();
        let (head, gpu) = (ReadingHead::read(&mut words)?, GpuShape::read(&mut words)?);
        if head.request != self.request.id() {
            // It was under way when other counters were asked for.
            return Some(());
        }
        let model = GpuShape { agent: 0, ..gpu };
        if self
            .formulas
            .as_ref()
            .is_none_or(|formulas| formulas.gpu != model)
        {
            let formulas = Formulas::new(&self.request, model)?;
            if let Some(notice) = formulas.omissions(&self.request) {
                emit(Kind::Notice(notice));
            }
            self.formulas = Some(formulas);
        }
        let formulas = self.formulas.as_ref()?;
        let reading = formulas.read(&head, words)?;
        let gpu = lookup.gpu_by_handle(gpu.agent);
        let suspect = reading.suspect;
        match head.kind {
            DEVICE => {
                let counters = DeviceCounters {
                    gpu: gpu?,
                    duration_ns: head.elapsed_ns,
                    reading,
                };
                emit(Kind::DeviceCounters(counters.into()));
            }
            KERNEL => {
                let kernel = head.kernel.try_into().ok().map(|id| lookup.kernel(id));
                if !lookup.wanted(head.queue, head.first_dispatch, kernel.as_deref()) {
                    return Some(());
                }
                emit(Kind::KernelCounters(
                    of_kernel(&head, gpu, kernel, reading)?.into(),
                ));
            }
            _ => return None,
        }
        if let Some(suspect) = suspect.filter(|suspect| !self.warned.contains(suspect)) {
            self.warned.push(suspect);
            emit(Kind::Notice(Notice::new(
                "suspect counters",
                explain(suspect, model.gfx(), None),
            )));
        }
        Some(())
    }
}

fn of_kernel(
    head: &ReadingHead,
    gpu: Option<GpuIndex>,
    kernel: Option<Arc<Kernel>>,
    reading: CounterReading,
) -> Option<KernelCounters> {
    // The one sign of work that inject-lib cannot see, such as another process's.
    let foreign_waves = reading
        .counters
        .get("SQ_WAVES")
        .is_some_and(|&waves| waves > head.max_waves as f64);
    Some(KernelCounters {
        gpu,
        queue: head.queue,
        index: head.first_dispatch,
        kernel,
        dispatches: head.dispatches.try_into().ok()?,
        scope: if head.dispatches == 1 {
            CounterScope::Dispatch
        } else {
            CounterScope::Submit
        },
        overlapped: head.overlapped != 0 || foreign_waves,
        reading,
    })
}

impl Formulas {
    fn new(request: &CounterRequest, gpu: GpuShape) -> Option<Self> {
        let selection = request.selection(gpu.gfx())?.clone();
        let expressions: Vec<_> = selection
            .metrics
            .iter()
            .map(|metric| metric.formula_on(&gpu))
            .collect();
        let metrics = selection
            .metrics
            .iter()
            .zip(&expressions)
            .map(|(metric, formula)| Metric {
                name: metric.name.as_str().into(),
                formula: formula.to_string(),
                unit: metric.unit.clone(),
            });
        Some(Self {
            gpu,
            names: selection
                .counters
                .iter()
                .map(|counter| counter.name.as_str().into())
                .collect(),
            metrics: metrics.collect(),
            expressions,
            selection,
        })
    }

    fn omissions(&self, request: &CounterRequest) -> Option<Notice> {
        let lacks = self.selection.missing.iter().map(|(name, reason)| {
            let reason = reason.as_deref().unwrap_or("it is not defined");
            format!("{name} is not collected on {}: {reason}", self.gpu.gfx())
        });
        let all: Vec<_> = lacks.chain(request.warnings().iter().cloned()).collect();
        (!all.is_empty()).then(|| Notice::new("counter definitions", all.join("; ")))
    }

    fn read(
        &self,
        head: &ReadingHead,
        mut words: impl Iterator<Item = u64>,
    ) -> Option<CounterReading> {
        let mut reading = CounterReading {
            pass: head.pass.try_into().ok()?,
            passes: head.passes.try_into().ok()?,
            metrics: self.metrics.clone(),
            ..CounterReading::default()
        };
        let mut grids = BTreeMap::new();
        let mut read = Vec::new();
        while let Some(place) = words.next() {
            let place = usize::try_from(place).ok()?;
            let name = self.names.get(place)?;
            let samples = samples(&mut words)?;
            let grid = Grid::of(&samples)?;
            read.push(&self.selection.counters[place]);
            reading.counters.insert(name.clone(), grid.total());
            reading.samples.insert(name.clone(), samples);
            grids.insert(&**name, grid);
        }
        reading.suspect = self.suspicion(head, &read, &grids);
        for (metric, formula) in self.metrics.iter().zip(&self.expressions) {
            let value = formula.evaluate(&|name| grids.get(name));
            reading
                .counters
                .extend(value.map(|value| (metric.name.clone(), value)));
        }
        Some(reading)
    }

    fn suspicion(
        &self,
        head: &ReadingHead,
        read: &[&Counter],
        grids: &BTreeMap<&str, Grid>,
    ) -> Option<Suspicion> {
        let is_zero = |name: &str| grids.get(name).is_some_and(|grid| grid.total() == 0.0);
        let narrow = is_rdna3_or_later(self.gpu.gfx());
        let silent = ["SQ_WAVES", "SQ_WAVE_CYCLES", "GRBM_GUI_ACTIVE"]
            .into_iter()
            .any(is_zero)
            || narrow
                && (grids.keys().all(|name| is_zero(name))
                    || is_zero("GL2C_HIT") && is_zero("GL2C_MISS"));
        if is_zero("GRBM_COUNT") || head.kind == KERNEL && head.max_waves > 0 && silent {
            return Some(Suspicion::Zero);
        }
        let waves = grids.get("SQ_WAVES").map(Grid::total);
        if waves.is_some_and(|waves| waves < head.min_waves as f64) {
            return Some(Suspicion::Short);
        }
        // No shader clock reaches 3.5 GHz.
        let cycles = grids
            .get("GRBM_GUI_ACTIVE")
            .map_or(head.elapsed_ns as f64 * 3.5, Grid::total);
        let may_wrap = |counter: &&Counter| cycles * max_per_cycle(counter) > f64::from(u32::MAX);
        (narrow && read.iter().any(may_wrap)).then_some(Suspicion::Wrapped)
    }
}

/// How fast a 32-bit counter of one WGP can grow: it has four SIMDs, with 16 waves each.
fn max_per_cycle(counter: &Counter) -> f64 {
    let adds_up_waves = ["WAVE_CYCLES", "WAIT", "LEVEL"]
        .iter()
        .any(|part| counter.name.contains(part));
    match counter.block.as_str() {
        "SQ" if adds_up_waves => 64.0,
        "SQ" if counter.name == "SQ_WAVES" => 0.25,
        "SQ" => 4.0,
        _ => 0.0,
    }
}

fn samples(words: &mut impl Iterator<Item = u64>) -> Option<Samples> {
    let mut extents = [0_u16; 5];
    let mut count = 1_usize;
    for extent in &mut extents {
        *extent = words.next()?.try_into().ok()?;
        count = count.checked_mul((*extent).into())?;
    }
    Some(Samples {
        shape: extents.into(),
        values: words.take(count).collect(),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::counters::request::tests::request;

    struct Everything;

    impl DispatchLookup for Everything {
        fn kernel(&self, _: u32) -> Arc<Kernel> {
            Arc::new(Kernel::from_symbol("k", None))
        }
        fn gpu_by_handle(&self, _: u64) -> Option<GpuIndex> {
            Some(0)
        }
        fn wanted(&self, _: u64, _: u64, _: Option<&Kernel>) -> bool {
            true
        }
    }

    /// Of a kernel of 50 to 100 waves on gfx1100; the counters are those of `occupancy_pct`
    /// (wave cycles, active cycles) and `SQ_WAVES`.
    fn decode(body: &[u64]) -> Vec<Kind> {
        let request = request("occupancy_pct SQ_WAVES").unwrap().unwrap();
        let head = ReadingHead {
            kind: KERNEL,
            request: request.id(),
            dispatches: 1,
            min_waves: 50,
            max_waves: 100,
            ..ReadingHead::default()
        };
        let gpu = GpuShape {
            name: "gfx1100".into(),
            compute_units: 2,
            ..GpuShape::default()
        };
        let words = head.words().chain(gpu.words()).chain(body.iter().copied());
        let record: Vec<_> = words.collect();
        let mut events = Vec::new();
        CounterDecoder::new(request).decode(0, 1, &record, &Everything, &mut events);
        events.into_iter().map(|event| event.kind).collect()
    }

    fn measured(values: [u64; 3]) -> KernelCounters {
        let body: Vec<_> = (0..)
            .zip(values)
            .flat_map(|(place, value)| [place, 1, 1, 1, 1, 1, value])
            .collect();
        match decode(&body).swap_remove(0) {
            Kind::KernelCounters(counters) => *counters,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_reading_is_derived_from_and_survives_a_recording() {
        let counters = measured([1600, 100, 100]);
        assert_eq!(counters.reading.counters["occupancy_pct"], 25.0);
        assert_eq!(
            (counters.overlapped, counters.reading.suspect),
            (false, None)
        );
        for kernel in [counters.kernel.clone(), None] {
            let event = Event::of_process(
                1,
                2,
                Kind::KernelCounters(
                    KernelCounters {
                        kernel,
                        ..counters.clone()
                    }
                    .into(),
                ),
            );
            let json = serde_json::to_string(&event).unwrap();
            assert_eq!(serde_json::from_str::<Event>(&json).unwrap(), event);
        }
    }

    #[test]
    fn values_that_cannot_be_the_kernels_are_marked() {
        assert!(measured([1600, 100, 101]).overlapped);
        assert_eq!(measured([0, 100, 0]).reading.suspect, Some(Suspicion::Zero));
        assert_eq!(
            measured([800, 100, 49]).reading.suspect,
            Some(Suspicion::Short)
        );
        assert_eq!(
            measured([1600, 1 << 27, 100]).reading.suspect,
            Some(Suspicion::Wrapped)
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            cases: 64,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_record_is_a_reading_or_a_loss(
            body in prop::collection::vec(prop_oneof![9 => 0..3_u64, 1 => any::<u64>()], 0..24)
        ) {
            prop_assert!(matches!(decode(&body)[0], Kind::KernelCounters(_) | Kind::Loss(_)));
        }
    }
}

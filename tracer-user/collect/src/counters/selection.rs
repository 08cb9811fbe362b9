//! From the names that a user gives to the hardware counters of one GPU.

use std::convert::Infallible;

use anyhow::{Context, Result, bail, ensure};
use tracer_common::counters::GpuShape;

use super::definitions::{Definition, Meaning, Names, find, find_implied};
use super::presets;
use hsatop_event::formula::{Expression, Resolution, parse};

/// How many definitions one metric may draw on, counting each use.
const MAX_EXPANSIONS: usize = 128;

#[derive(Clone, Debug, PartialEq)]
pub struct Counter {
    /// As formulas refer to it.
    pub name: String,
    pub block: String,
    pub event: u32,
    pub accumulate: Option<Resolution>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Derived {
    pub name: String,
    pub unit: String,
    /// In terms of counters and properties of the GPU.
    pub formula: Expression,
    /// Places in [`Selection::counters`].
    pub inputs: Vec<usize>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    pub counters: Vec<Counter>,
    pub metrics: Vec<Derived>,
    /// The names that this GPU cannot provide, each with the reason if it is defined at all.
    pub missing: Vec<(String, Option<String>)>,
}

impl Selection {
    pub fn new(wanted: &[&str], names: &Names) -> Self {
        let mut selection = Self::default();
        for &name in wanted {
            let outcome = match (presets::find(name), find(names, name)) {
                (Some(preset), _) => preset
                    .members
                    .iter()
                    .filter_map(|member| find(names, member))
                    .try_for_each(|member| selection.add(member, names))
                    .map_err(Some),
                (None, Some(definition)) => selection.add(definition, names).map_err(Some),
                (None, None) => match find_implied(names, name) {
                    Some(definition) => selection.add(&definition, names).map_err(Some),
                    None => Err(None),
                },
            };
            if let Err(reason) = outcome {
                selection
                    .missing
                    .push((name.to_owned(), reason.map(|error| format!("{error:#}"))));
            }
        }
        selection
    }

    pub fn add(&mut self, definition: &Definition, names: &Names) -> Result<()> {
        let mut expansion = Expansion {
            names,
            counters: Vec::new(),
            within: Vec::new(),
            steps: 0,
        };
        let formula = expansion.definition(definition)?;
        // A recording holds the expanded formula as text, so it too must be within the limits.
        parse(&formula.to_string()).context("written out in full, it is too long")?;
        let mut inputs: Vec<_> = expansion
            .counters
            .into_iter()
            .map(|counter| self.place(counter))
            .collect();
        inputs.sort_unstable();
        inputs.dedup();
        let is_new = self
            .metrics
            .iter()
            .all(|metric| metric.name != definition.name);
        if matches!(definition.meaning, Meaning::Formula(_)) && is_new {
            let (name, unit) = (definition.name.clone(), definition.unit.clone());
            self.metrics.push(Derived {
                name,
                unit,
                formula,
                inputs,
            });
        }
        Ok(())
    }

    fn place(&mut self, counter: Counter) -> usize {
        self.counters
            .iter()
            .position(|each| *each == counter)
            .unwrap_or_else(|| {
                self.counters.push(counter);
                self.counters.len() - 1
            })
    }
}

struct Expansion<'a> {
    names: &'a Names<'a>,
    counters: Vec<Counter>,
    within: Vec<String>,
    steps: usize,
}

impl Expansion<'_> {
    fn definition(&mut self, definition: &Definition) -> Result<Expression> {
        let name = &definition.name;
        self.steps += 1;
        ensure!(
            self.steps <= MAX_EXPANSIONS,
            "it uses more than {MAX_EXPANSIONS} other definitions"
        );
        ensure!(
            !self.within.contains(name),
            "{name} is defined in terms of itself"
        );
        match &definition.meaning {
            Meaning::Counter { block, event } => {
                Ok(self.counter(Expression::Name(name.clone()), block, *event, None))
            }
            Meaning::Formula(formula) => {
                let formula =
                    parse(formula).with_context(|| format!("in the formula of {name}"))?;
                self.within.push(name.clone());
                let expanded = formula.substitute(&mut |leaf| self.leaf(leaf))?;
                self.within.pop();
                ensure!(
                    expanded.leaves().len() <= 512,
                    "written out in full, it is too long"
                );
                Ok(expanded)
            }
        }
    }

    fn leaf(&mut self, leaf: &Expression) -> Result<Expression> {
        let names = self.names;
        let defined = |name| {
            find(names, name).with_context(|| format!("it needs {name}, which is not defined"))
        };
        match leaf {
            Expression::Name(name) if property(name, &GpuShape::default()).is_some() => {
                Ok(leaf.clone())
            }
            Expression::Name(name)
                if let (None, Some(implied)) = (find(names, name), find_implied(names, name)) =>
            {
                self.definition(&implied)
            }
            Expression::Name(name) => self.definition(defined(name)?),
            Expression::Accumulate(name, resolution) => match defined(name)? {
                Definition {
                    name,
                    meaning: Meaning::Counter { block, event },
                    ..
                } if block == "SQ" => {
                    let leaf = Expression::Accumulate(name.clone(), *resolution);
                    Ok(self.counter(leaf, block, *event, Some(*resolution)))
                }
                _ => bail!(
                    "only a counter of the SQ block can be accumulated, and {name} is not one"
                ),
            },
            _ => Ok(leaf.clone()),
        }
    }

    fn counter(
        &mut self,
        leaf: Expression,
        block: &str,
        event: u32,
        accumulate: Option<Resolution>,
    ) -> Expression {
        self.counters.push(Counter {
            name: leaf.to_string(),
            block: block.to_owned(),
            event,
            accumulate,
        });
        leaf
    }
}

impl Derived {
    /// The formula with the GPU's properties as numbers.
    pub fn formula_on(&self, gpu: &GpuShape) -> Expression {
        let Ok(formula) = self.formula.substitute(&mut |leaf| {
            let number = match leaf {
                Expression::Name(name) => property(name, gpu).map(Expression::Number),
                _ => None,
            };
            Ok::<_, Infallible>(number.unwrap_or_else(|| leaf.clone()))
        });
        formula
    }
}

/// The constants of formulas: properties of the driver's topology, and ROCm's names for some.
fn property(name: &str, gpu: &GpuShape) -> Option<f64> {
    let arrays = gpu.shader_engines.saturating_mul(gpu.arrays_per_engine);
    let value = match name.to_ascii_lowercase().as_str() {
        "cu_num" => gpu.compute_units,
        "simd_num" | "simd_count" => gpu.compute_units.saturating_mul(gpu.simds_per_cu),
        "se_num" => gpu.shader_engines,
        "max_wave_size" | "wave_front_size" => gpu.wave_lanes,
        "xcc_num" | "num_xcc" => gpu.xccs,
        "simd_per_cu" => gpu.simds_per_cu,
        "array_count" => arrays,
        "simd_arrays_per_engine" => gpu.arrays_per_engine,
        "cu_per_simd_array" => gpu.compute_units.div_ceil(arrays.max(1)),
        "max_waves_per_simd" => gpu.waves_per_cu / gpu.simds_per_cu.max(1),
        _ => return None,
    };
    Some(value as f64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::counters::definitions::Definitions;

    fn select(wanted: &[&str], own: &str) -> Selection {
        let mut definitions = Definitions::built_in();
        definitions
            .add("mine", &format!("<gfx90a>{own}</gfx90a>"))
            .unwrap();
        Selection::new(wanted, &definitions.of("gfx90a"))
    }

    #[test]
    fn every_built_in_name_and_preset_works_wherever_it_is_defined() {
        let definitions = Definitions::built_in();
        for gfx in definitions.gpus() {
            let names = definitions.of(gfx);
            let presets = presets::PRESETS.iter().map(|preset| preset.name);
            for name in names.keys().copied().chain(presets) {
                let selection = Selection::new(&[name], &names);
                assert_eq!(selection.missing, [], "{gfx}");
                assert!(!selection.counters.is_empty(), "{name} on {gfx}");
            }
        }
    }

    #[test]
    fn a_metric_is_written_out_down_to_counters_and_numbers() {
        let own = "<metric name=mine expr=accumulate(sq_waves,LOW_RES)/active_cycles/CU_NUM/>";
        let selection = select(&["GRBM_GUI_ACTIVE", "MINE", "mine"], own);
        let [metric] = &selection.metrics[..] else {
            panic!("{selection:?}")
        };
        let gpu = GpuShape {
            compute_units: 104,
            ..GpuShape::default()
        };
        assert_eq!(
            metric.formula_on(&gpu).to_string(),
            "accumulate(SQ_WAVES,LOW_RES)/reduce(GRBM_GUI_ACTIVE,max)/104"
        );
        assert_eq!(
            (&metric.inputs[..], selection.counters.len()),
            (&[0, 1][..], 2)
        );
    }

    #[test]
    fn a_metric_that_cannot_be_written_out_says_why() {
        let doubling: String = (1..40)
            .map(|n| format!("<metric name=d{n} expr=d{m}+d{m}/>", m = n - 1))
            .collect();
        let own = format!(
            "<metric name=a expr=b/><metric name=b expr=a/><metric name=c expr=nope/>\
             <metric name=d0 expr=1/>{doubling}<metric name=e expr=accumulate(TCC_HIT,LOW_RES)/>"
        );
        let selection = select(&["a", "c", "d39", "e"], &own);
        let reasons: Vec<_> = selection
            .missing
            .into_iter()
            .filter_map(|each| each.1)
            .collect();
        assert_eq!(
            reasons,
            [
                "a is defined in terms of itself",
                "it needs nope, which is not defined",
                "it uses more than 128 other definitions",
                "only a counter of the SQ block can be accumulated, and TCC_HIT is not one",
            ]
        );
        assert_eq!(selection.counters, []);
    }
}

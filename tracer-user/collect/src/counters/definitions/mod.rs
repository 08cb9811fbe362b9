//! What counters and metrics are called on each GPU: built in, installed with ROCm, or the user's.

mod built_in;
pub(super) mod files;
mod xml;
pub(super) mod yaml;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use tracer_common::counters::family;

use super::presets::PRESETS;
use hsatop_event::text::printable;
use hsatop_target::Target;

#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub name: String,
    /// Models or families.
    gpus: Vec<String>,
    pub meaning: Meaning,
    pub unit: String,
    pub description: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Meaning {
    Counter { block: String, event: u32 },
    Formula(String),
}

/// What a file says of one name, not yet checked.
#[derive(Clone, Debug, Default)]
struct Entry {
    name: String,
    gpus: Vec<String>,
    block: Option<String>,
    event: Option<String>,
    formula: Option<String>,
    unit: Option<String>,
    description: String,
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.len() <= 128
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

impl Entry {
    fn check(self) -> Result<Definition> {
        let name = self.name.trim().to_owned();
        ensure!(
            is_name(&name),
            "`{}` is not a name: use letters, digits and `_`",
            printable(&name)
        );
        let meaning = self.meaning().with_context(|| name.clone())?;
        let gpus: Vec<_> = self
            .gpus
            .iter()
            .map(|gpu| gpu.trim().to_ascii_lowercase())
            .collect();
        ensure!(
            !gpus.is_empty(),
            "{name} names no architecture, such as gfx90a"
        );
        if let Some(odd) = gpus
            .iter()
            .find(|gpu| !gpu.starts_with("gfx") || !is_name(gpu))
        {
            bail!(
                "{name}: `{}` is not an architecture, such as gfx90a",
                printable(odd)
            );
        }
        let description = self
            .description
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        let unit = self
            .unit
            .unwrap_or_else(|| guess_unit(&name, &description, &meaning));
        Ok(Definition {
            name,
            gpus,
            meaning,
            unit,
            description,
        })
    }

    fn meaning(&self) -> Result<Meaning> {
        match (&self.formula, &self.block, &self.event) {
            (Some(formula), None, None) => Ok(Meaning::Formula(formula.trim().to_owned())),
            (None, Some(block), Some(event)) => {
                let block = block.trim().to_ascii_uppercase();
                ensure!(
                    is_name(&block),
                    "`{}` is not a block, such as SQ",
                    printable(&block)
                );
                let number = event.trim().to_ascii_lowercase();
                let parsed = match number.strip_prefix("0x") {
                    Some(hex) => u32::from_str_radix(hex, 16),
                    None => number.parse(),
                };
                let event = parsed.ok().with_context(|| {
                    format!("the event `{}` is not a whole number", printable(event))
                })?;
                Ok(Meaning::Counter { block, event })
            }
            _ => bail!("it needs either a block and an event, or an expression"),
        }
    }
}

/// ROCm's files have no field for the unit, but most descriptions give it.
fn guess_unit(name: &str, description: &str, meaning: &Meaning) -> String {
    let description = description.to_lowercase();
    let stated = description
        .split_once("unit: ")
        .and_then(|(_, rest)| rest.split([' ', '.', ',']).next());
    let is_counter = matches!(meaning, Meaning::Counter { .. });
    match stated {
        Some("percent") => "%",
        Some(unit) => unit,
        None if is_counter && name.contains("CYCLES") => "cycles",
        None if is_counter => "events",
        None if description.contains("percentage") => "%",
        None if description.contains("kilobytes") => "KiB",
        None => "",
    }
    .to_owned()
}

#[derive(Debug)]
struct Layer {
    source: String,
    definitions: Vec<Definition>,
}

/// Later layers override earlier ones.
#[derive(Debug)]
pub struct Definitions {
    layers: Vec<Layer>,
    /// Installed files that could not be read, and why.
    pub warnings: Vec<String>,
}

/// The names of one GPU, each with its definition and where that is from.
pub type Names<'a> = BTreeMap<&'a str, (&'a Definition, &'a str)>;

impl Definitions {
    pub fn built_in() -> Self {
        let layer = Layer {
            source: "built in".to_owned(),
            definitions: built_in::definitions(),
        };
        Self {
            layers: vec![layer],
            warnings: Vec::new(),
        }
    }

    /// The target's own ROCm, if it has definitions, is preferred to this machine's.
    pub fn load(own_files: &[PathBuf], target: Option<&Target>) -> Result<Self> {
        let mut all = Self::built_in();
        for (source, text) in files::installed(target) {
            match text.and_then(|text| parse(&text)) {
                Ok(definitions) => all.layers.push(Layer {
                    source,
                    definitions,
                }),
                Err(error) => all
                    .warnings
                    .push(format!("{source} is left out: {error:#}")),
            }
        }
        for path in own_files {
            let source = path.display().to_string();
            files::read(path)
                .and_then(|text| all.add(&source, &text))
                .with_context(|| format!("cannot read counter definitions from {source}"))?;
        }
        Ok(all)
    }

    /// A mistake in one's own formula is reported at once; one in ROCm's, only if it is used.
    pub fn add(&mut self, source: &str, text: &str) -> Result<()> {
        let definitions = parse(text)?;
        for definition in &definitions {
            if let Meaning::Formula(formula) = &definition.meaning {
                hsatop_event::formula::parse(formula).with_context(|| definition.name.clone())?;
            }
        }
        self.layers.push(Layer {
            source: source.to_owned(),
            definitions,
        });
        Ok(())
    }

    /// Every supported model and family that something is defined for.
    pub fn gpus(&self) -> BTreeSet<&str> {
        let named = self.all().flat_map(|definition| &definition.gpus);
        named
            .map(String::as_str)
            .filter(|gpu| family(gpu).is_some())
            .collect()
    }

    pub fn of(&self, gfx: &str) -> Names<'_> {
        let mut names = Names::new();
        for layer in &self.layers {
            for gpu in family(gfx).into_iter().chain([gfx]) {
                for definition in &layer.definitions {
                    if definition.gpus.iter().any(|each| each == gpu) {
                        names.insert(&definition.name, (definition, &layer.source));
                    }
                }
            }
        }
        names
    }

    /// The name on any GPU, or the preset, that is nearest to a misspelt one.
    pub fn suggest(&self, misspelt: &str) -> Option<&str> {
        let misspelt = misspelt.to_lowercase();
        let names = self.all().map(|definition| definition.name.as_str());
        let names: BTreeSet<_> = names
            .chain(PRESETS.iter().map(|preset| preset.name))
            .collect();
        let likeness =
            |name: &str| strsim::normalized_damerau_levenshtein(&misspelt, &name.to_lowercase());
        let scored = names.into_iter().map(|name| (likeness(name), name));
        let best = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
        (best.0 >= 0.5).then_some(best.1)
    }

    fn all(&self) -> impl Iterator<Item = &Definition> {
        self.layers.iter().flat_map(|layer| &layer.definitions)
    }
}

/// Letter case decides only between names that differ in nothing else, as some of ROCm's do.
pub fn find<'a>(names: &Names<'a>, name: &str) -> Option<&'a Definition> {
    let loosely = || {
        names
            .values()
            .find(|(each, _)| each.name.eq_ignore_ascii_case(name))
    };
    names
        .get(name)
        .or_else(loosely)
        .map(|&(definition, _)| definition)
}

/// rocprof's names for one instance of a counter, `TCC_MISS[0]`, and for all, `TCC_MISS_sum`.
pub fn find_implied(names: &Names, name: &str) -> Option<Definition> {
    let is_counter = |it: &&Definition| matches!(it.meaning, Meaning::Counter { .. });
    let counter = |name| find(names, name).filter(is_counter);
    let (counter, name, formula) = match name.strip_suffix(']') {
        Some(rest) => {
            let (base, instance) = rest.split_once('[')?;
            let (counter, instance) = (counter(base)?, instance.parse::<u16>().ok()?);
            let name = format!("{}[{instance}]", counter.name);
            (counter, name.clone(), name)
        }
        None => {
            let (base, operation) = name.rsplit_once('_')?;
            let operation = ["sum", "avr", "min", "max"]
                .into_iter()
                .find(|it| it.eq_ignore_ascii_case(operation))?;
            let counter = counter(base)?;
            let name = format!("{}_{operation}", counter.name);
            (
                counter,
                name,
                format!("reduce({},{operation})", counter.name),
            )
        }
    };
    Some(Definition {
        name,
        meaning: Meaning::Formula(formula),
        ..counter.clone()
    })
}

fn parse(text: &str) -> Result<Vec<Definition>> {
    let text = &files::plain(text);
    let mut lines = text.lines().map(str::trim);
    let first = lines.find(|line| !line.is_empty() && !line.starts_with('#'));
    let entries = match first {
        Some(line) if line.starts_with('<') => xml::entries(text)?,
        _ => yaml::entries(text)?,
    };
    ensure!(!entries.is_empty(), "it defines no counter");
    entries.into_iter().map(Entry::check).collect()
}

#[cfg(test)]
mod tests;

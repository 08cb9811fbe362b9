//! `hsatop counters`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use tracer_common::counters::family;

use crate::options::RootArgs;
use hsatop_collect::counters::definitions::{Definitions, Meaning};
use hsatop_collect::counters::presets::{PRESETS, Preset};
use hsatop_collect::counters::selection::Selection;
use hsatop_collect::source::driver::topology;
use hsatop_event::Pid;
use hsatop_event::text::printable;
use hsatop_target::Target;
use hsatop_view::json;

#[derive(Debug, clap::Args)]
pub struct CountersArgs {
    /// Show only what has each of these words in its name or description
    #[arg(value_name = "WORD")]
    search: Vec<String>,

    /// List for this model, such as gfx942, rather than for this machine's GPUs
    #[arg(long, value_name = "MODEL", value_delimiter = ',')]
    gfx: Vec<String>,

    /// Read the definitions of the ROCm that this process uses
    #[arg(short, long)]
    pid: Option<Pid>,

    /// Your own counter definitions, in ROCm's YAML or XML; may be repeated
    #[arg(long, value_name = "FILE")]
    counter_defs: Vec<PathBuf>,

    /// Print one JSON document
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    roots: RootArgs,
}

#[derive(Serialize)]
struct Listing<'a> {
    gfx: &'a BTreeSet<String>,
    presets: Vec<&'a Preset>,
    counters: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    offer: Offer<'a>,
    gfx: Vec<&'a str>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Offer<'a> {
    /// `counter` or `metric`.
    kind: &'static str,
    name: &'a str,
    unit: &'a str,
    description: &'a str,
    block: Option<&'a str>,
    event: Option<u32>,
    formula: Option<&'a str>,
    source: &'a str,
    /// Why a metric cannot be collected.
    unusable: Option<String>,
}

pub fn run(args: CountersArgs) -> Result<()> {
    let target = args
        .pid
        .map(|pid| Target::open(pid).with_context(|| format!("cannot open process {pid}")));
    let definitions = Definitions::load(&args.counter_defs, target.transpose()?.as_ref())?;
    for warning in &definitions.warnings {
        hsatop_system::warn!("warning: {}", printable(warning));
    }
    let models = models(&args, &definitions)?;
    let words: Vec<_> = args.search.iter().map(|word| word.to_lowercase()).collect();
    let matches = |name: &str, description: &str| {
        let text = format!("{name} {description}").to_lowercase();
        words.iter().all(|word| text.contains(word))
    };
    let listing = Listing {
        gfx: &models,
        presets: PRESETS
            .iter()
            .filter(|preset| matches(preset.name, preset.question))
            .collect(),
        counters: rows(&definitions, &models, matches),
    };
    if listing.presets.is_empty() && listing.counters.is_empty() {
        return Err(no_match(&args.search.join(" "), &definitions, &models));
    }
    let mut out = io::BufWriter::new(io::stdout().lock());
    if args.json {
        json::write(&mut out, &listing)?;
    } else {
        listing.write(&mut out)?;
    }
    Ok(out.flush()?)
}

fn no_match(search: &str, definitions: &Definitions, models: &BTreeSet<String>) -> anyhow::Error {
    let advice = match definitions.suggest(search) {
        Some(near) if near.eq_ignore_ascii_case(search) => ": only other models have it".to_owned(),
        Some(near) => format!(": did you mean `{near}`?"),
        None => String::new(),
    };
    anyhow::anyhow!(
        "nothing for {} matches `{}`{advice}",
        join(models),
        printable(search)
    )
}

fn models(args: &CountersArgs, definitions: &Definitions) -> Result<BTreeSet<String>> {
    const KNOWN: &str = "hsatop knows gfx900, gfx902, gfx906, gfx908, gfx90a, gfx94x, gfx95x, gfx10xx, gfx11xx and gfx120x";
    let asked: BTreeSet<_> = args
        .gfx
        .iter()
        .map(|gfx| gfx.trim().to_ascii_lowercase())
        .collect();
    if let Some(unknown) = asked.iter().find(|gfx| family(gfx).is_none()) {
        bail!(
            "no counters are known for `{}`: {KNOWN}",
            printable(unknown)
        );
    }
    if !asked.is_empty() {
        return Ok(asked);
    }
    let present: BTreeSet<_> = topology(&args.roots.roots())
        .into_iter()
        .map(|gpu| gpu.gfx)
        .collect();
    if present.is_empty() {
        hsatop_system::warn!(
            "no AMD GPU is visible, so this lists every family; choose a model with --gfx"
        );
        return Ok(definitions.gpus().into_iter().map(str::to_owned).collect());
    }
    let known: BTreeSet<_> = present
        .iter()
        .filter(|gfx| family(gfx).is_some())
        .cloned()
        .collect();
    ensure!(
        !known.is_empty(),
        "no counters are known for {}: {KNOWN}",
        join(&present)
    );
    Ok(known)
}

fn rows<'a>(
    definitions: &'a Definitions,
    models: &'a BTreeSet<String>,
    matches: impl Fn(&str, &str) -> bool,
) -> Vec<Row<'a>> {
    let mut offers = BTreeMap::<Offer, Vec<&str>>::new();
    for gfx in models {
        let names = definitions.of(gfx);
        for &(definition, source) in names
            .values()
            .filter(|(each, _)| matches(&each.name, &each.description))
        {
            let (kind, block, event, formula) = match &definition.meaning {
                Meaning::Counter { block, event } => {
                    ("counter", Some(&**block), Some(*event), None)
                }
                Meaning::Formula(formula) => ("metric", None, None, Some(&**formula)),
            };
            let unusable = Selection::default()
                .add(definition, &names)
                .err()
                .map(|error| format!("{error:#}"));
            let (name, unit, description) =
                (&definition.name, &definition.unit, &definition.description);
            let offer = Offer {
                kind,
                name,
                unit,
                description,
                block,
                event,
                formula,
                source,
                unusable,
            };
            offers.entry(offer).or_default().push(gfx);
        }
    }
    offers
        .into_iter()
        .map(|(offer, gfx)| Row { offer, gfx })
        .collect()
}

fn join<T: AsRef<str>>(words: impl IntoIterator<Item = T>) -> String {
    let words: Vec<_> = words
        .into_iter()
        .map(|word| word.as_ref().to_owned())
        .collect();
    words.join(", ")
}

impl Listing<'_> {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(
            out,
            "For {}. Collect any of these with --counters NAME,...",
            join(self.gfx)
        )?;
        if !self.presets.is_empty() {
            writeln!(out, "\nPresets")?;
        }
        for preset in &self.presets {
            writeln!(
                out,
                "  {:<10} {}\n      {}",
                preset.name,
                preset.question,
                join(preset.members)
            )?;
        }
        for (kind, title) in [("metric", "Metrics"), ("counter", "Hardware counters")] {
            let rows: Vec<_> = self
                .counters
                .iter()
                .filter(|row| row.offer.kind == kind)
                .collect();
            if !rows.is_empty() {
                writeln!(out, "\n{title}")?;
            }
            for variants in rows.chunk_by(|a, b| a.heading() == b.heading()) {
                writeln!(out, "  {}", printable(variants[0].heading().trim_end()))?;
                for row in variants {
                    writeln!(out, "      {}", printable(&row.meaning(self.gfx.len())))?;
                }
            }
        }
        Ok(())
    }
}

impl Row<'_> {
    fn heading(&self) -> String {
        let Offer {
            name,
            unit,
            description,
            ..
        } = self.offer;
        format!("{name:<26} {unit:<13} {description}")
    }

    fn meaning(&self, models: usize) -> String {
        let mut text = match self.offer {
            Offer {
                block: Some(block),
                event: Some(event),
                ..
            } => format!("block {block}, event {event}"),
            Offer { formula, .. } => format!("= {}", formula.unwrap_or_default()),
        };
        if self.gfx.len() < models {
            text += &format!("  on {}", join(&self.gfx));
        }
        if let Some(reason) = &self.offer.unusable {
            text += &format!("  (unusable: {reason})");
        }
        text
    }
}

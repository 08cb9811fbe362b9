//! What to ask of inject-lib, whichever GPU it finds.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::hash::BuildHasher;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use tracer_common::counters::{MAX_REQUEST_BYTES, family};
use tracer_common::inside::{DeepCapture, MAX_STREAMED};

use super::CounterConfig;
use super::definitions::Definitions;
use super::selection::Selection;
use hsatop_event::Pid;
use hsatop_event::text::printable;
use hsatop_target::Target;

const DEFAULT_INTERVAL_MS: u32 = 100;
const MAX_COUNTERS: usize = 128;

/// Every stream has it, as it shows where samples are missing.
pub const STREAM_CLOCK: &str = "SQ_CYCLES";

#[derive(Clone, Debug, PartialEq)]
pub struct CounterRequest(Arc<Resolved>);

#[derive(Debug, PartialEq)]
struct Resolved {
    id: u64,
    text: String,
    /// By model or family.
    selections: BTreeMap<String, Selection>,
    warnings: Vec<String>,
}

impl CounterRequest {
    /// With the definitions of the ROCm that the process uses. `None` if no counter is wanted.
    /// A name is wrong only if no GPU has it.
    pub fn for_process(args: &CounterConfig, pid: Option<Pid>) -> Result<Option<Self>> {
        let names = args
            .counters
            .iter()
            .flat_map(|names| names.split_whitespace());
        let mut wanted: Vec<_> = names.collect();
        if wanted.is_empty() && args.device_counters {
            wanted = vec!["limiter", "gpu_busy_pct"];
        }
        let is_stream = matches!(args.inside, Some(DeepCapture::Stream(_)));
        wanted.extend(is_stream.then_some(STREAM_CLOCK));
        if wanted.is_empty() && args.inside.is_none() {
            return Ok(None);
        }
        ensure!(
            wanted.len() <= MAX_COUNTERS,
            "ask for at most {MAX_COUNTERS} counters at a time"
        );
        let target = pid.and_then(|pid| Target::open(pid).ok());
        let definitions = Definitions::load(&args.counter_defs, target.as_ref())?;
        let select = |gfx: &str| {
            (
                gfx.to_owned(),
                Selection::new(&wanted, &definitions.of(gfx)),
            )
        };
        let selections: BTreeMap<_, _> = definitions.gpus().into_iter().map(select).collect();
        for name in &wanted {
            check_exists(name, &selections, &definitions)?;
        }
        if is_stream {
            let streaming =
                ["gfx942", "gfx950"].map(|gfx| Selection::new(&wanted, &definitions.of(gfx)));
            streaming.iter().try_for_each(check_streamable)?;
        }
        let body = encode(args, &selections)?;
        let id = rustc_hash::FxBuildHasher.hash_one(&body);
        let text = format!("id {id}\n{body}");
        let counters = selections
            .values()
            .map(|selection| selection.counters.len());
        ensure!(
            counters.max() <= Some(MAX_COUNTERS) && text.len() < MAX_REQUEST_BYTES,
            "these names need too many hardware counters: ask for fewer at a time"
        );
        let warnings = definitions.warnings;
        Ok(Some(Self(Arc::new(Resolved {
            id,
            text,
            selections,
            warnings,
        }))))
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.text.as_bytes()
    }

    pub(super) fn id(&self) -> u64 {
        self.0.id
    }

    pub(super) fn warnings(&self) -> &[String] {
        &self.0.warnings
    }

    /// In the order in which they are streamed.
    pub fn counter_names(&self, gfx: &str) -> Option<Vec<Arc<str>>> {
        Some(
            self.selection(gfx)?
                .counters
                .iter()
                .map(|it| it.name.as_str().into())
                .collect(),
        )
    }

    /// Chosen as inject-lib chooses.
    pub(super) fn selection(&self, gfx: &str) -> Option<&Selection> {
        let selections = &self.0.selections;
        selections.get(gfx).or_else(|| selections.get(family(gfx)?))
    }
}

fn check_exists(
    name: &str,
    selections: &BTreeMap<String, Selection>,
    definitions: &Definitions,
) -> Result<()> {
    let lacks = selections
        .values()
        .map(|selection| selection.missing.iter().find(|each| each.0 == name));
    let Some(lacks) = lacks.collect::<Option<Vec<_>>>() else {
        return Ok(());
    };
    let shown = printable(name);
    if let Some(reason) = lacks.iter().find_map(|each| each.1.as_ref()) {
        bail!("`{shown}` cannot be collected: {reason}");
    }
    match definitions.suggest(name) {
        Some(near) => bail!("no counter is called `{shown}`: did you mean `{near}`?"),
        None => bail!("no counter is called `{shown}`: `hsatop counters` lists them"),
    }
}

fn check_streamable(selection: &Selection) -> Result<()> {
    let of_other_block = selection.counters.iter().find(|it| it.block != "SQ");
    let missing = selection.missing.first().map(|it| &it.0);
    if let Some(name) = (selection.metrics.first().map(|it| &it.name))
        .or(of_other_block.map(|it| &it.name))
        .or(missing)
    {
        bail!(
            "`{}` cannot be streamed: name hardware counters of gfx942's SQ block, such as SQ_INSTS_VALU",
            printable(name)
        );
    }
    ensure!(
        selection.counters.len() <= MAX_STREAMED,
        "stream at most {} counters at a time, beside {STREAM_CLOCK}",
        MAX_STREAMED - 1
    );
    Ok(())
}

/// The format is described in [`tracer_common::counters`].
fn encode(args: &CounterConfig, selections: &BTreeMap<String, Selection>) -> Result<String> {
    let mut text = String::new();
    if args.device_counters {
        writeln!(
            text,
            "device {}",
            args.counter_interval.unwrap_or(DEFAULT_INTERVAL_MS)
        )?;
    }
    if let Some(capture) = args.inside {
        writeln!(text, "{capture}")?;
    }
    if args.counters_any_queue {
        text.push_str("any-queue\n");
    }
    if let Some(path) = &args.aqlprofile {
        let path = std::path::absolute(path)?;
        let path = path.to_str().filter(|path| !path.contains('\n'));
        writeln!(
            text,
            "library {}",
            path.context("--aqlprofile must be one line of UTF-8")?
        )?;
    }
    let mut sections = BTreeMap::<String, Vec<&str>>::new();
    for (gfx, selection) in selections
        .iter()
        .filter(|it| args.inside.is_none() || !it.1.counters.is_empty())
    {
        sections.entry(section(selection)?).or_default().push(gfx);
    }
    for (section, gpus) in sections {
        writeln!(text, "gpus {}\n{section}", gpus.join(" "))?;
    }
    Ok(text)
}

fn section(selection: &Selection) -> Result<String> {
    let mut text = String::from("count");
    for counter in &selection.counters {
        let accumulate = counter.accumulate.map_or(0, |resolution| resolution as u32);
        write!(text, " {}:{}:{accumulate}", counter.block, counter.event)?;
    }
    for metric in selection
        .metrics
        .iter()
        .filter(|metric| metric.inputs.len() > 1)
    {
        text.push_str("\ntogether");
        metric
            .inputs
            .iter()
            .try_for_each(|input| write!(text, " {input}"))?;
    }
    Ok(text)
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn request(names: &str) -> Result<Option<CounterRequest>> {
        CounterRequest::for_process(
            &CounterConfig {
                counters: vec![names.to_owned()],
                ..CounterConfig::default()
            },
            None,
        )
    }

    #[test]
    fn each_family_is_asked_for_its_own_events() {
        let request = request("sq_waves CACHE").unwrap().unwrap();
        let text = str::from_utf8(request.bytes()).unwrap();
        assert!(
            text.contains("gpus gfx950\ncount SQ:4:0 TCC:21:0 TCC:23:0\ntogether 1 2\n"),
            "{text}"
        );
        assert!(
            text.contains("gpus gfx12\ncount SQ:4:0 GL2C:41:0 GL2C:42:0\n"),
            "{text}"
        );
    }

    #[test]
    fn a_misspelt_name_gets_a_suggestion() {
        let error = |names| request(names).unwrap_err().to_string();
        assert_eq!(
            error("SQ_WAEVS"),
            "no counter is called `SQ_WAEVS`: did you mean `SQ_WAVES`?"
        );
        assert!(error("ocupancy").ends_with("`occupancy`?"));
        assert!(error("zzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzzz").ends_with("lists them"));
    }
}

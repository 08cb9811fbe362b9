//! rocprofiler-sdk's two layouts: a list under `rocprofiler-sdk`, and before it a map by name.

use anyhow::{Context, Result, bail, ensure};
use yaml_rust2::parser::Parser;
use yaml_rust2::{Event, Yaml, YamlLoader};

use super::Entry;
use hsatop_event::text::printable;

const MAX_DEPTH: usize = 32;
const MAX_NODES: usize = 1 << 20;

pub(super) fn entries(text: &str) -> Result<Vec<Entry>> {
    check_size(text)?;
    let mut entries = Vec::new();
    for document in YamlLoader::load_from_str(text)?
        .iter()
        .filter(|each| !each.is_null() && !each.is_badvalue())
    {
        let root = field(document, "rocprofiler-sdk").unwrap_or(document);
        match (field(root, "counters"), root) {
            (Some(Yaml::Array(counters)), _) => {
                for counter in counters {
                    entries.extend(listed(counter)?);
                }
            }
            (None, Yaml::Hash(counters)) if root == document => {
                for (name, counter) in counters {
                    entries.extend(named(name, counter)?);
                }
            }
            _ => bail!("expected a list of `counters` under `rocprofiler-sdk`"),
        }
    }
    Ok(entries)
}

/// The loader recurses, and copies what an alias stands for: a small file could take any memory.
pub fn check_size(text: &str) -> Result<()> {
    let mut parser = Parser::new_from_str(text);
    let mut anchors = std::collections::HashMap::new();
    let mut open = Vec::new();
    let mut nodes = 0;
    loop {
        nodes += 1;
        match parser.next_token()?.0 {
            Event::StreamEnd => return Ok(()),
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                open.push((anchor, nodes))
            }
            Event::SequenceEnd | Event::MappingEnd => {
                anchors.extend(open.pop().map(|(anchor, from)| (anchor, nodes - from)));
            }
            Event::Scalar(text, _, anchor, _) => {
                nodes += text.len() / 64;
                anchors.insert(anchor, text.len() / 64);
            }
            Event::Alias(anchor) => nodes += anchors.get(&anchor).unwrap_or(&0),
            _ => {}
        }
        ensure!(
            open.len() <= MAX_DEPTH,
            "it nests more than {MAX_DEPTH} deep"
        );
        ensure!(
            nodes <= MAX_NODES,
            "it has more than {MAX_NODES} values, with aliases expanded"
        );
    }
}

fn listed(counter: &Yaml) -> Result<Vec<Entry>> {
    let name = scalar(counter, "name").context("a counter has no `name`")?;
    let Some(Yaml::Array(definitions)) = field(counter, "definitions") else {
        bail!("{} has no list of `definitions`", printable(&name));
    };
    let gpus = |definition| match field(definition, "architectures") {
        Some(Yaml::Array(gpus)) => gpus.iter().flat_map(architectures).collect(),
        one => one.map(architectures).unwrap_or_default(),
    };
    Ok(definitions
        .iter()
        .map(|definition| entry(&name, counter, gpus(definition), definition))
        .collect())
}

fn named(name: &Yaml, counter: &Yaml) -> Result<Vec<Entry>> {
    let name = text_of(name).unwrap_or_default();
    let Some(Yaml::Hash(definitions)) = field(counter, "architectures") else {
        bail!("{} has no `architectures`", printable(&name));
    };
    Ok(definitions
        .iter()
        .map(|(gpus, definition)| entry(&name, counter, architectures(gpus), definition))
        .collect())
}

fn architectures(gpus: &Yaml) -> Vec<String> {
    text_of(gpus)
        .unwrap_or_default()
        .split(['/', ','])
        .map(str::to_owned)
        .collect()
}

fn entry(name: &str, counter: &Yaml, gpus: Vec<String>, definition: &Yaml) -> Entry {
    let either = |key| scalar(definition, key).or_else(|| scalar(counter, key));
    Entry {
        name: name.to_owned(),
        gpus,
        block: scalar(definition, "block"),
        event: scalar(definition, "event"),
        formula: scalar(definition, "expression"),
        unit: either("unit"),
        description: either("description").unwrap_or_default(),
    }
}

pub fn field<'a>(map: &'a Yaml, key: &str) -> Option<&'a Yaml> {
    let is_key = |each: &Yaml| {
        each.as_str()
            .is_some_and(|each| each.trim().eq_ignore_ascii_case(key))
    };
    map.as_hash()?
        .iter()
        .find_map(|(each, value)| is_key(each).then_some(value))
}

fn scalar(map: &Yaml, key: &str) -> Option<String> {
    text_of(field(map, key)?)
}

pub fn text_of(value: &Yaml) -> Option<String> {
    match value {
        Yaml::String(text) | Yaml::Real(text) => Some(text.clone()),
        Yaml::Integer(number) => Some(number.to_string()),
        _ => None,
    }
}

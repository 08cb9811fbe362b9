//! rocprofiler's XML, which no XML parser reads: values go unquoted, and `#` starts a comment.
//!
//! A section such as `<gfx906 base="gfx9">` holds metrics, and inherits those of its base.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};

use super::Entry;
use super::built_in::FAMILIES;
use hsatop_event::text::printable;

/// Inheritance multiplies a file's size.
const MAX_ENTRIES: usize = 100_000;

#[derive(Default)]
struct Section {
    base: Option<String>,
    entries: Vec<Entry>,
}

struct Tag {
    name: String,
    attributes: BTreeMap<String, String>,
}

pub fn entries(text: &str) -> Result<Vec<Entry>> {
    let sections = sections(text)?;
    check_all_apply(&sections)?;
    let mut entries = Vec::new();
    let mut add = |section: &Section, gpus: &[&str]| {
        let gpus: Vec<_> = gpus.iter().map(|&gpu| gpu.to_owned()).collect();
        entries.extend(section.entries.iter().map(|entry| Entry {
            gpus: gpus.clone(),
            ..entry.clone()
        }));
        ensure!(
            entries.len() <= MAX_ENTRIES,
            "it has more than {MAX_ENTRIES} definitions"
        );
        Ok(())
    };
    if let Some(global) = sections.get("global") {
        add(global, &FAMILIES)?;
    }
    for name in sections.keys().filter(|name| name.starts_with("gfx")) {
        let mut line = vec![name];
        while let Some(base) = line
            .last()
            .and_then(|last| sections.get(*last)?.base.as_ref())
        {
            // ROCm's own files have sections that are their own base.
            if line.contains(&base) || line.len() == 16 {
                break;
            }
            line.push(base);
        }
        for section in line.into_iter().rev().filter_map(|each| sections.get(each)) {
            add(section, &[name])?;
        }
    }
    Ok(entries)
}

/// Metrics under a heading such as `<MI250>` would otherwise be left out without a word.
fn check_all_apply(sections: &BTreeMap<String, Section>) -> Result<()> {
    let bases: BTreeSet<_> = sections
        .values()
        .flat_map(|section| &section.base)
        .collect();
    for (name, section) in sections {
        ensure!(
            section.entries.is_empty()
                || name == "global"
                || name.starts_with("gfx")
                || bases.contains(name),
            "<{}> is not an architecture, such as <gfx90a>, nor the base of one",
            printable(name)
        );
    }
    Ok(())
}

fn sections(text: &str) -> Result<BTreeMap<String, Section>> {
    let mut sections = BTreeMap::<String, Section>::new();
    let mut open = Vec::<String>::new();
    let mut rest = text;
    while let Some(start) = rest.find(['<', '#']) {
        rest = &rest[start..];
        let skipped = [("#", "\n"), ("<!--", "-->"), ("<?", "?>"), ("<!", ">")];
        if let Some((_, end)) = skipped
            .into_iter()
            .find(|(start, _)| rest.starts_with(start))
        {
            rest = rest.split_once(end).unwrap_or_default().1;
            continue;
        }
        let offset = text.len() - rest.len();
        let line = || format!("line {}", text[..offset].matches('\n').count() + 1);
        let (tag, is_empty) = tag(&mut rest).with_context(line)?;
        match tag.name.as_str() {
            "metric" => {
                let section = open.last().cloned().unwrap_or_else(|| "global".to_owned());
                let entry = metric(tag).with_context(line)?;
                sections.entry(section).or_default().entries.push(entry);
            }
            "/metric" => {}
            name if name.starts_with('/') => drop(open.pop()),
            _ => {
                let section = sections.entry(tag.name.clone()).or_default();
                let base = tag
                    .attributes
                    .get("base")
                    .map(|base| base.to_ascii_lowercase());
                section.base = base
                    .filter(|base| *base != tag.name)
                    .or(section.base.take());
                open.extend((!is_empty).then_some(tag.name));
            }
        }
    }
    if let Some(name) = open.pop() {
        bail!("<{}> is never closed", printable(&name));
    }
    Ok(sections)
}

fn metric(mut tag: Tag) -> Result<Entry> {
    let mut take = |key| tag.attributes.remove(key);
    Ok(Entry {
        name: take("name").context("a metric has no name")?,
        gpus: Vec::new(),
        block: take("block"),
        event: take("event"),
        formula: take("expr"),
        unit: take("unit"),
        description: take("descr").unwrap_or_default(),
    })
}

/// Reads from `<` to `>`, and says whether the tag closes itself.
fn tag(rest: &mut &str) -> Result<(Tag, bool)> {
    *rest = &rest[1..];
    let name = word(rest, "").to_ascii_lowercase();
    let mut tag = Tag {
        name,
        attributes: BTreeMap::new(),
    };
    loop {
        *rest = rest.trim_start();
        for (end, is_empty) in [("/>", true), (">", false)] {
            if let Some(after) = rest.strip_prefix(end) {
                *rest = after;
                return Ok((tag, is_empty));
            }
        }
        let key = word(rest, "=").to_ascii_lowercase();
        let assigned = rest.trim_start().strip_prefix('=');
        *rest = assigned
            .context("expected NAME=VALUE or `>`; quote a value that has spaces")?
            .trim_start();
        tag.attributes.insert(key, value(rest)?);
    }
}

fn value(rest: &mut &str) -> Result<String> {
    let Some(quote) = rest.chars().next().filter(|c| "\"'".contains(*c)) else {
        return Ok(word(rest, "").to_owned());
    };
    let (value, after) = rest[1..]
        .split_once(quote)
        .context("a quotation mark is never closed")?;
    *rest = after;
    let entities = [
        ("&lt;", "<"),
        ("&gt;", ">"),
        ("&quot;", "\""),
        ("&apos;", "'"),
        ("&amp;", "&"),
    ];
    Ok(entities
        .iter()
        .fold(value.to_owned(), |text, (entity, sign)| {
            text.replace(entity, sign)
        }))
}

fn word<'a>(rest: &mut &'a str, also_ended_by: &str) -> &'a str {
    let ends = |&(at, c): &(usize, char)| {
        c.is_whitespace() || c == '>' || also_ended_by.contains(c) || rest[at..].starts_with("/>")
    };
    let length = rest
        .char_indices()
        .find(ends)
        .map_or(rest.len(), |(at, _)| at);
    let (word, after) = rest.split_at(length);
    *rest = after;
    word
}

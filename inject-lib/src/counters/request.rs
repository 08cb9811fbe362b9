//! The request, as [`tracer_common::counters`] describes it.

use std::time::Duration;

use tracer_common::counters::family;
use tracer_common::inside::DeepCapture;

#[derive(Debug, Default, PartialEq)]
pub struct ParsedRequest {
    pub id: u64,
    /// Between samples of whole GPUs; `None` to measure kernels.
    pub interval: Option<Duration>,
    pub any_queue: bool,
    pub library: Option<String>,
    pub capture: Option<DeepCapture>,
    sections: Vec<Section>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Section {
    gpus: Vec<String>,
    pub counters: Vec<RequestedCounter>,
    /// Places in `counters`.
    pub groups: Vec<Vec<usize>>,
}

#[derive(Debug, PartialEq)]
pub struct RequestedCounter {
    pub block: String,
    pub event: u32,
    /// Zero, or aqlprofile's number for the resolution.
    pub accumulate: u32,
}

impl ParsedRequest {
    pub fn parse(text: &str) -> Option<Self> {
        let mut request = Self::default();
        for line in text.lines() {
            let (keyword, rest) = line.split_once(' ').unwrap_or((line, ""));
            let words = rest.split_whitespace();
            match keyword {
                "id" => request.id = rest.parse().ok()?,
                "device" => request.interval = Some(Duration::from_millis(rest.parse().ok()?)),
                "any-queue" => request.any_queue = true,
                "library" => request.library = Some(rest.to_owned()),
                "gpus" => request.sections.push(Section {
                    gpus: words.map(str::to_owned).collect(),
                    ..Section::default()
                }),
                "count" => request.sections.last_mut()?.counters.extend(
                    words
                        .map(RequestedCounter::parse)
                        .collect::<Option<Vec<_>>>()?,
                ),
                "together" => {
                    let section = request.sections.last_mut()?;
                    let place = |word: &str| {
                        word.parse()
                            .ok()
                            .filter(|&place| place < section.counters.len())
                    };
                    let group = words.map(place).collect::<Option<_>>()?;
                    section.groups.push(group);
                }
                _ => request.capture = Some(DeepCapture::parse(line)?),
            }
        }
        Some(request)
    }

    /// The model's own section, or else its family's.
    pub fn section(&self, gfx: &str) -> Option<&Section> {
        let named = |name| {
            self.sections
                .iter()
                .find(|section| section.gpus.iter().any(|gpu| gpu == name))
        };
        named(gfx).or_else(|| named(family(gfx)?))
    }
}

impl RequestedCounter {
    fn parse(word: &str) -> Option<Self> {
        let (block, rest) = word.split_once(':')?;
        let (event, accumulate) = rest.split_once(':')?;
        Some(Self {
            block: block.to_owned(),
            event: event.parse().ok()?,
            accumulate: accumulate.parse().ok()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_without_a_section_has_its_familys() {
        let request =
            ParsedRequest::parse("gpus gfx11\ncount SQ:1:0\ngpus gfx1100\ncount SQ:2:0").unwrap();
        let event = |gfx| Some(request.section(gfx)?.counters[0].event);
        assert_eq!(
            ["gfx1100", "gfx1151", "gfx90a"].map(event),
            [Some(2), Some(1), None]
        );
    }

    #[test]
    fn a_group_may_name_only_counters_that_exist() {
        assert_eq!(
            ParsedRequest::parse("gpus gfx11\ncount SQ:1:0\ntogether 0 1"),
            None
        );
    }
}

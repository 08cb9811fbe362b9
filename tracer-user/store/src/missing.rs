//! What a recording lacks.

use std::fmt;

use serde::Serialize;

use hsatop_event::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MissingCause {
    /// The oldest events made room for newer ones.
    Trimmed,
    Damaged,
    /// The file lacks its last chunk.
    Cut,
    /// Events of a type that this version does not know.
    Unknown,
    /// Reading began at a context that had no room for all allocations.
    PartialContext,
    /// The same, for all stacks and listings of code.
    PartialStacks,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Missing {
    pub cause: MissingCause,
    /// How many, where that is known.
    pub events: Option<u64>,
    pub dispatches: Option<u64>,
    /// Roughly between these times; `None` for the start or the end.
    pub from_ns: Option<u64>,
    pub to_ns: Option<u64>,
    pub detail: Option<String>,
}

impl Missing {
    pub(super) fn new(cause: MissingCause) -> Self {
        Self {
            cause,
            events: None,
            dispatches: None,
            from_ns: None,
            to_ns: None,
            detail: None,
        }
    }

    /// A sentence, with times counted from `start_ns`.
    pub fn describe(&self, start_ns: u64) -> impl fmt::Display {
        let at = move |time_ns: u64| text::duration(time_ns.saturating_sub(start_ns));
        fmt::from_fn(move |out| {
            out.write_str(match self.cause {
                MissingCause::Trimmed => "the recording was trimmed to its newest part",
                MissingCause::Damaged => "the recording is damaged",
                MissingCause::Cut => {
                    "the recording is cut short (truncated, still being written, or its recorder was killed \
                     or ran out of disk): whatever came later is missing"
                }
                MissingCause::Unknown => "the recording has events that this version of hsatop cannot read",
                MissingCause::PartialContext => {
                    "not all allocations made before this part of the recording are known: live memory is a lower bound"
                }
                MissingCause::PartialStacks => {
                    "not all stacks and listings of code from before this part of the recording are known: \
                     their work is under (no stack); a larger --max-size keeps more"
                }
            })?;
            if let Some(events) = self.events {
                write!(out, ": {events} events are missing")?;
            }
            if let Some(dispatches) = self.dispatches {
                write!(out, ", {dispatches} of them dispatches")?;
            }
            match (self.from_ns, self.to_ns) {
                (Some(from_ns), Some(to_ns)) => {
                    write!(out, ", from {} to {}", at(from_ns), at(to_ns))?
                }
                (Some(from_ns), None) => write!(out, ", from {} on", at(from_ns))?,
                (None, _) => {}
            }
            self.detail
                .iter()
                .try_for_each(|detail| write!(out, " ({detail})"))
        })
    }
}

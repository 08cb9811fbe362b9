//! One event a line, as JSON.

use std::io::Write;

use anyhow::Result;
use serde::Serialize;

use super::{Exporter, Metadata, Output};
use crate::json;
use hsatop_event::Event;

pub(super) struct Jsonl(pub Output);

/// An event as `dump --json` gives it, with what tells it from those of other machines.
#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    event: &'a Event,
    host: &'a str,
    realtime_ns: Option<i64>,
}

impl Exporter for Jsonl {
    fn event(&mut self, event: &Event, metadata: &Metadata) -> Result<()> {
        let line = Line {
            event,
            host: &metadata.host.hostname,
            realtime_ns: metadata.clock.realtime_ns(event.time_ns),
        };
        Ok(json::write(&mut self.0, &line)?)
    }

    fn finish(mut self: Box<Self>, _: &Metadata) -> Result<Vec<String>> {
        self.0.flush()?;
        Ok(Vec::new())
    }
}

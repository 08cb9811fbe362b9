//! Chrome's trace-event JSON.

use std::io::{self, Write};

use serde::Serializer;
use serde_json::{json, to_writer};

use super::tracks::{LaneContent, TrackLane};
use super::{Arrow, Canvas, Mark};
use crate::export::Output;

/// The format knows only processes and threads. Other tracks take ids above any that Linux gives.
const FIRST_UNUSED_ID: u64 = 1 << 22;

pub struct Chrome {
    out: Output,
    separator: &'static str,
}

impl Chrome {
    pub fn new(mut out: Output) -> io::Result<Self> {
        out.write_all(br#"{"displayTimeUnit":"ns","traceEvents":["#)?;
        Ok(Self {
            out,
            separator: "\n",
        })
    }

    /// Leaves the object open.
    fn begin(
        &mut self,
        phase: char,
        track: &TrackLane,
        name: &str,
        time_ns: u64,
    ) -> io::Result<()> {
        let pid = track.pid.unwrap_or(FIRST_UNUSED_ID);
        let tid = track.tid.unwrap_or(FIRST_UNUSED_ID + track.id);
        let separator = std::mem::replace(&mut self.separator, ",\n");
        let time = microseconds(time_ns);
        write!(
            self.out,
            r#"{separator}{{"ph":"{phase}","pid":{pid},"tid":{tid},"ts":{time},"name":"#
        )?;
        Ok(to_writer(&mut self.out, name)?)
    }
}

impl Canvas for Chrome {
    fn declare(&mut self, track: &TrackLane) -> io::Result<()> {
        let what = match track.place {
            LaneContent::Counter(_) => return Ok(()),
            LaneContent::Root => "process_name",
            _ => "thread_name",
        };
        self.begin('M', track, what, 0)?;
        write!(self.out, r#","args":{}}}"#, json!({ "name": track.name }))
    }

    fn mark(&mut self, track: &TrackLane, mark: Mark) -> io::Result<()> {
        // An arrow can leave only from a slice.
        let leaves = matches!(mark.arrow, Some(Arrow::From(_)));
        match mark.end_ns.or(leaves.then_some(mark.start_ns)) {
            Some(end_ns) => {
                self.begin('X', track, mark.name, mark.start_ns)?;
                write!(
                    self.out,
                    r#","dur":{}"#,
                    microseconds(end_ns - mark.start_ns)
                )?;
            }
            None => {
                self.begin('i', track, mark.name, mark.start_ns)?;
                self.out.write_all(br#","s":"t""#)?;
            }
        }
        write!(self.out, r#","cat":"{}","args":"#, mark.category)?;
        serde_json::Serializer::new(&mut self.out)
            .collect_map(mark.arguments.iter().map(|(name, it)| (name, it)))?;
        self.out.write_all(b"}")?;

        let (phase, id) = match mark.arrow {
            Some(Arrow::From(id)) => ('s', id),
            Some(Arrow::To(id)) => ('f', id),
            None => return Ok(()),
        };
        self.begin(phase, track, "launch", mark.start_ns)?;
        write!(self.out, r#","cat":"launch","id":{id},"bp":"e"}}"#)
    }

    fn value(&mut self, track: &TrackLane, time_ns: u64, value: f64) -> io::Result<()> {
        self.begin('C', track, &track.name, time_ns)?;
        write!(self.out, r#","args":{}}}"#, json!({ "value": value }))
    }

    fn finish(mut self) -> io::Result<()> {
        self.out.write_all(b"\n]}\n")?;
        self.out.flush()
    }
}

/// Exact, as a float would not be.
fn microseconds(ns: u64) -> impl std::fmt::Display {
    std::fmt::from_fn(move |out| write!(out, "{}.{:03}", ns / 1000, ns % 1000))
}

//! Perfetto's TrackEvent protobuf. Its default clock is CLOCK_BOOTTIME, as ours is.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use self::proto::*;
use super::tracks::{LaneContent, TrackLane};
use super::wire::Wire;
use super::{Arrow, Canvas, Mark};
use crate::export::Output;
use crate::export::write_behind::WriteBehind;
use hsatop_event::description::TraceArgument;

const BUFFERED_BYTES: usize = 1 << 18;

pub struct Perfetto {
    out: WriteBehind<Vec<u8>, io::Error>,
    wire: Wire,
    /// Interned names, with their ids from 1.
    event_names: FxHashMap<String, u64>,
    /// They are few, and each has its place plus one as its id.
    argument_names: Vec<&'static str>,
    categories: Vec<&'static str>,
    /// Those of the mark that is being written. It is kept for its room.
    argument_ids: Vec<u64>,
}

impl Perfetto {
    pub fn new(out: Output) -> io::Result<Self> {
        let mut perfetto = Self {
            out: WriteBehind::start(
                out,
                |out, bytes: &mut Vec<u8>| out.write_all(bytes).map(|()| bytes.clear()),
                |mut out| out.flush(),
            )?,
            wire: Wire::default(),
            event_names: FxHashMap::default(),
            argument_names: Vec::new(),
            categories: Vec::new(),
            argument_ids: Vec::new(),
        };
        packet(&mut perfetto.wire, |it| {
            it.number(packet::SEQUENCE_FLAGS, STATE_CLEARED)
        });
        Ok(perfetto)
    }

    fn event_name(&mut self, name: &str) -> u64 {
        self.event_names.get(name).copied().unwrap_or_else(|| {
            let id = self.event_names.len() as u64 + 1;
            self.event_names.insert(name.to_owned(), id);
            intern(&mut self.wire, interned::EVENT_NAMES, id, name);
            id
        })
    }

    fn pass_on(&mut self, least_bytes: usize) -> io::Result<()> {
        if self.wire.0.len() >= least_bytes {
            self.out.exchange(&mut self.wire.0)?;
        }
        Ok(())
    }
}

/// Traces concatenate, so each packet goes out as a trace of its own.
#[inline(always)]
fn packet(wire: &mut Wire, fill: impl FnOnce(&mut Wire)) {
    wire.nested(PACKET, |packet| {
        packet.number(packet::SEQUENCE_ID, 1);
        fill(packet);
    });
}

#[inline(always)]
fn event(
    wire: &mut Wire,
    track: &TrackLane,
    time_ns: u64,
    kind: u64,
    fill: impl FnOnce(&mut Wire),
) {
    packet(wire, |packet| {
        packet.number(packet::TIMESTAMP, time_ns);
        packet.number(packet::SEQUENCE_FLAGS, NEEDS_STATE);
        packet.nested(packet::TRACK_EVENT, |event| {
            event.number(event::TYPE, kind);
            event.number(event::TRACK_UUID, track.id);
            fill(event);
        });
    });
}

fn intern(wire: &mut Wire, table: u64, id: u64, name: &str) {
    packet(wire, |packet| {
        packet.number(packet::SEQUENCE_FLAGS, NEEDS_STATE);
        packet.nested(packet::INTERNED_DATA, |data| {
            data.nested(table, |entry| {
                entry.number(interned::IID, id);
                entry.text(interned::NAME, name);
            });
        });
    });
}

/// The id of one of a table's few names, which is interned at its first use.
fn id_of(wire: &mut Wire, table: u64, names: &mut Vec<&'static str>, name: &'static str) -> u64 {
    // A name is nearly always the very string that was seen before.
    let same = names.iter().position(|known| std::ptr::eq(*known, name));
    let place = same.or_else(|| names.iter().position(|known| *known == name));
    let id = place.unwrap_or(names.len()) as u64 + 1;
    if place.is_none() {
        names.push(name);
        intern(wire, table, id, name);
    }
    id
}

#[inline(always)]
fn annotate(annotation: &mut Wire, value: &TraceArgument) {
    match value {
        TraceArgument::Number(number) => annotation.number(annotation::UINT, *number),
        TraceArgument::Text(text) => annotation.text(annotation::STRING, text),
        TraceArgument::Sizes(sizes) => annotation.nested(annotation::STRING, |text| {
            for size in sizes {
                match *size {
                    digit @ ..10 => text.0.push(b'0' + digit as u8),
                    size => text.0.extend(itoa::Buffer::new().format(size).as_bytes()),
                }
                text.0.push(b'x');
            }
            text.0.pop();
        }),
    }
}

fn describe(descriptor: &mut Wire, lane: &TrackLane) {
    descriptor.number(track::UUID, lane.id);
    match (&lane.place, lane.pid, lane.tid) {
        (LaneContent::Root, Some(pid), _) => descriptor.nested(track::PROCESS, |process| {
            process.number(track::PID, pid);
            process.text(track::PROCESS_NAME, &lane.name);
        }),
        (_, Some(pid), Some(tid)) => descriptor.nested(track::THREAD, |thread| {
            thread.number(track::PID, pid);
            thread.number(track::TID, tid);
            thread.text(track::THREAD_NAME, &lane.name);
        }),
        (place, ..) => {
            descriptor.text(track::NAME, &lane.name);
            if let Some(parent) = lane.parent_id {
                descriptor.number(track::PARENT_UUID, parent);
            }
            if matches!(place, LaneContent::Counter(_)) {
                descriptor.nested(track::COUNTER, |_| ());
            }
        }
    }
}

impl Canvas for Perfetto {
    fn declare(&mut self, track: &TrackLane) -> io::Result<()> {
        packet(&mut self.wire, |it| {
            it.nested(packet::TRACK_DESCRIPTOR, |it| describe(it, track))
        });
        self.pass_on(BUFFERED_BYTES)
    }

    fn mark(&mut self, track: &TrackLane, mark: Mark) -> io::Result<()> {
        let name = self.event_name(mark.name);
        let (wire, names) = (&mut self.wire, &mut self.argument_names);
        let category = id_of(
            wire,
            interned::CATEGORIES,
            &mut self.categories,
            mark.category,
        );
        self.argument_ids.clear();
        let ids =
            (mark.arguments.iter()).map(|it| id_of(wire, interned::ANNOTATION_NAMES, names, it.0));
        self.argument_ids.extend(ids);
        let kind = mark.end_ns.map_or(INSTANT, |_| SLICE_BEGIN);
        event(wire, track, mark.start_ns, kind, |event| {
            event.number(event::NAME_IID, name);
            event.number(event::CATEGORY_IIDS, category);
            for (&id, (_, value)) in self.argument_ids.iter().zip(mark.arguments) {
                event.nested(event::ANNOTATIONS, |annotation| {
                    annotation.number(annotation::NAME_IID, id);
                    annotate(annotation, value);
                });
            }
            match mark.arrow {
                Some(Arrow::From(id)) => event.fixed(event::FLOW_IDS, id),
                Some(Arrow::To(id)) => event.fixed(event::TERMINATING_FLOW_IDS, id),
                None => {}
            }
        });
        if let Some(end_ns) = mark.end_ns {
            event(wire, track, end_ns, SLICE_END, |_| ());
        }
        self.pass_on(BUFFERED_BYTES)
    }

    fn value(&mut self, track: &TrackLane, time_ns: u64, value: f64) -> io::Result<()> {
        let fill = |event: &mut Wire| event.fixed(event::DOUBLE_VALUE, value.to_bits());
        event(&mut self.wire, track, time_ns, COUNTER, fill);
        self.pass_on(BUFFERED_BYTES)
    }

    fn finish(mut self) -> io::Result<()> {
        self.pass_on(0)?;
        self.out.finish()
    }
}

/// The numbers in `perfetto_trace.proto` of what we write.
mod proto {
    pub const PACKET: u64 = 1;

    pub const STATE_CLEARED: u64 = 1;
    pub const NEEDS_STATE: u64 = 2;

    pub const SLICE_BEGIN: u64 = 1;
    pub const SLICE_END: u64 = 2;
    pub const INSTANT: u64 = 3;
    pub const COUNTER: u64 = 4;

    pub mod packet {
        pub const TIMESTAMP: u64 = 8;
        pub const SEQUENCE_ID: u64 = 10;
        pub const TRACK_EVENT: u64 = 11;
        pub const INTERNED_DATA: u64 = 12;
        pub const SEQUENCE_FLAGS: u64 = 13;
        pub const TRACK_DESCRIPTOR: u64 = 60;
    }

    pub mod event {
        pub const CATEGORY_IIDS: u64 = 3;
        pub const ANNOTATIONS: u64 = 4;
        pub const TYPE: u64 = 9;
        pub const NAME_IID: u64 = 10;
        pub const TRACK_UUID: u64 = 11;
        pub const DOUBLE_VALUE: u64 = 44;
        pub const FLOW_IDS: u64 = 47;
        pub const TERMINATING_FLOW_IDS: u64 = 48;
    }

    pub mod annotation {
        pub const NAME_IID: u64 = 1;
        pub const UINT: u64 = 3;
        pub const STRING: u64 = 6;
    }

    /// Its tables, and then the fields of an entry.
    pub mod interned {
        pub const CATEGORIES: u64 = 1;
        pub const EVENT_NAMES: u64 = 2;
        pub const ANNOTATION_NAMES: u64 = 3;
        pub const IID: u64 = 1;
        pub const NAME: u64 = 2;
    }

    /// Its own fields, and then those of its process or thread.
    pub mod track {
        pub const UUID: u64 = 1;
        pub const NAME: u64 = 2;
        pub const PROCESS: u64 = 3;
        pub const THREAD: u64 = 4;
        pub const PARENT_UUID: u64 = 5;
        pub const COUNTER: u64 = 8;
        pub const PID: u64 = 1;
        pub const TID: u64 = 2;
        pub const THREAD_NAME: u64 = 5;
        pub const PROCESS_NAME: u64 = 6;
    }
}

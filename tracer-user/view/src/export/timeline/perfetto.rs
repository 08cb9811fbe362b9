//! Perfetto's TrackEvent protobuf. Its default clock is CLOCK_BOOTTIME, as ours is.

use std::io::{self, Write};

use prost::Message;
use rustc_hash::FxHashMap;

use self::proto::*;
use super::tracks::{LaneContent, TrackLane};
use super::{Arrow, Canvas, Mark};
use crate::export::Output;
use hsatop_event::description::TraceArgument;

/// Interned names, by their ids from 1.
#[derive(Default)]
struct Names(FxHashMap<String, u64>);

impl Names {
    /// A name that is new is also put in `new`.
    fn id(&mut self, name: &str, new: &mut Vec<InternedName>) -> u64 {
        self.0.get(name).copied().unwrap_or_else(|| {
            let iid = self.0.len() as u64 + 1;
            self.0.insert(name.to_owned(), iid);
            new.push(InternedName {
                iid,
                name: name.to_owned(),
            });
            iid
        })
    }
}

pub struct Perfetto {
    out: Output,
    buffer: Vec<u8>,
    event_names: Names,
    argument_names: Names,
}

impl Perfetto {
    pub fn new(out: Output) -> io::Result<Self> {
        let mut perfetto = Self {
            out,
            buffer: Vec::new(),
            event_names: Names::default(),
            argument_names: Names::default(),
        };
        perfetto.write(TracePacket {
            sequence_flags: STATE_CLEARED,
            ..TracePacket::default()
        })?;
        Ok(perfetto)
    }

    /// Traces concatenate, so each packet goes out as a trace of its own.
    fn write(&mut self, packet: TracePacket) -> io::Result<()> {
        let packet = Some(TracePacket {
            trusted_packet_sequence_id: 1,
            ..packet
        });
        self.buffer.clear();
        Trace { packet }.encode(&mut self.buffer)?;
        self.out.write_all(&self.buffer)
    }

    fn event(
        &mut self,
        track: &TrackLane,
        time_ns: u64,
        event: TrackEvent,
        new: InternedData,
    ) -> io::Result<()> {
        self.write(TracePacket {
            timestamp: Some(time_ns),
            track_event: Some(TrackEvent {
                track_uuid: track.id,
                ..event
            }),
            interned_data: Some(new).filter(|new| *new != InternedData::default()),
            sequence_flags: NEEDS_STATE,
            ..TracePacket::default()
        })
    }
}

impl Canvas for Perfetto {
    fn declare(&mut self, track: &TrackLane) -> io::Result<()> {
        let mut descriptor = TrackDescriptor {
            uuid: track.id,
            ..TrackDescriptor::default()
        };
        let name = track.name.clone();
        match (&track.place, track.pid, track.tid) {
            (LaneContent::Root, Some(pid), _) => {
                descriptor.process = Some(ProcessDescriptor {
                    pid: pid as i32,
                    process_name: name,
                });
            }
            (_, Some(pid), Some(tid)) => {
                descriptor.thread = Some(ThreadDescriptor {
                    pid: pid as i32,
                    tid: tid as i64,
                    thread_name: name,
                });
            }
            (place, ..) => {
                (descriptor.name, descriptor.parent_uuid) = (name, track.parent_id);
                descriptor.counter =
                    matches!(place, LaneContent::Counter(_)).then_some(CounterDescriptor {});
            }
        }
        self.write(TracePacket {
            track_descriptor: Some(descriptor),
            ..TracePacket::default()
        })
    }

    fn mark(&mut self, track: &TrackLane, mark: Mark) -> io::Result<()> {
        let mut new = InternedData::default();
        let mut event = TrackEvent {
            kind: if mark.end_ns.is_some() {
                SLICE_BEGIN
            } else {
                INSTANT
            },
            name_iid: self.event_names.id(mark.name, &mut new.event_names),
            categories: vec![mark.category.to_owned()],
            ..TrackEvent::default()
        };
        for (name, value) in mark.arguments {
            let name_iid = self
                .argument_names
                .id(name, &mut new.debug_annotation_names);
            let (uint_value, string_value) = match value {
                &TraceArgument::Number(number) => (Some(number), None),
                TraceArgument::Text(text) => (None, Some(text.to_owned())),
            };
            event.debug_annotations.push(DebugAnnotation {
                name_iid,
                uint_value,
                string_value,
            });
        }
        match mark.arrow {
            Some(Arrow::From(id)) => event.flow_id = Some(id),
            Some(Arrow::To(id)) => event.terminating_flow_id = Some(id),
            None => {}
        }
        self.event(track, mark.start_ns, event, new)?;
        let end = TrackEvent {
            kind: SLICE_END,
            ..TrackEvent::default()
        };
        mark.end_ns.map_or(Ok(()), |end_ns| {
            self.event(track, end_ns, end, InternedData::default())
        })
    }

    fn value(&mut self, track: &TrackLane, time_ns: u64, value: f64) -> io::Result<()> {
        let event = TrackEvent {
            kind: COUNTER,
            double_counter_value: Some(value),
            ..TrackEvent::default()
        };
        self.event(track, time_ns, event, InternedData::default())
    }

    fn finish(mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// The fields of `perfetto_trace.proto` that we write. A repeated field of which we write at most
/// one element is declared optional, which is the same on the wire.
mod proto {
    use prost::Message;

    pub const STATE_CLEARED: u32 = 1;
    pub const NEEDS_STATE: u32 = 2;

    pub const SLICE_BEGIN: i32 = 1;
    pub const SLICE_END: i32 = 2;
    pub const INSTANT: i32 = 3;
    pub const COUNTER: i32 = 4;

    #[derive(Message)]
    pub struct Trace {
        #[prost(message, optional, tag = "1")]
        pub packet: Option<TracePacket>,
    }

    #[derive(Message)]
    pub struct TracePacket {
        #[prost(uint64, optional, tag = "8")]
        pub timestamp: Option<u64>,
        #[prost(uint32, tag = "10")]
        pub trusted_packet_sequence_id: u32,
        #[prost(message, optional, tag = "11")]
        pub track_event: Option<TrackEvent>,
        #[prost(message, optional, tag = "12")]
        pub interned_data: Option<InternedData>,
        #[prost(uint32, tag = "13")]
        pub sequence_flags: u32,
        #[prost(message, optional, tag = "60")]
        pub track_descriptor: Option<TrackDescriptor>,
    }

    #[derive(Message)]
    pub struct TrackEvent {
        #[prost(message, repeated, tag = "4")]
        pub debug_annotations: Vec<DebugAnnotation>,
        #[prost(int32, tag = "9")]
        pub kind: i32,
        #[prost(uint64, tag = "10")]
        pub name_iid: u64,
        #[prost(uint64, tag = "11")]
        pub track_uuid: u64,
        #[prost(string, repeated, tag = "22")]
        pub categories: Vec<String>,
        #[prost(double, optional, tag = "44")]
        pub double_counter_value: Option<f64>,
        #[prost(fixed64, optional, tag = "47")]
        pub flow_id: Option<u64>,
        #[prost(fixed64, optional, tag = "48")]
        pub terminating_flow_id: Option<u64>,
    }

    #[derive(Message)]
    pub struct DebugAnnotation {
        #[prost(uint64, tag = "1")]
        pub name_iid: u64,
        #[prost(uint64, optional, tag = "3")]
        pub uint_value: Option<u64>,
        #[prost(string, optional, tag = "6")]
        pub string_value: Option<String>,
    }

    #[derive(Message, PartialEq)]
    pub struct InternedData {
        #[prost(message, repeated, tag = "2")]
        pub event_names: Vec<InternedName>,
        #[prost(message, repeated, tag = "3")]
        pub debug_annotation_names: Vec<InternedName>,
    }

    #[derive(Message, PartialEq)]
    pub struct InternedName {
        #[prost(uint64, tag = "1")]
        pub iid: u64,
        #[prost(string, tag = "2")]
        pub name: String,
    }

    #[derive(Message)]
    pub struct TrackDescriptor {
        #[prost(uint64, tag = "1")]
        pub uuid: u64,
        #[prost(string, tag = "2")]
        pub name: String,
        #[prost(message, optional, tag = "3")]
        pub process: Option<ProcessDescriptor>,
        #[prost(message, optional, tag = "4")]
        pub thread: Option<ThreadDescriptor>,
        #[prost(uint64, optional, tag = "5")]
        pub parent_uuid: Option<u64>,
        #[prost(message, optional, tag = "8")]
        pub counter: Option<CounterDescriptor>,
    }

    #[derive(Message)]
    pub struct ProcessDescriptor {
        #[prost(int32, tag = "1")]
        pub pid: i32,
        #[prost(string, tag = "6")]
        pub process_name: String,
    }

    #[derive(Message)]
    pub struct ThreadDescriptor {
        #[prost(int32, tag = "1")]
        pub pid: i32,
        #[prost(int64, tag = "2")]
        pub tid: i64,
        #[prost(string, tag = "5")]
        pub thread_name: String,
    }

    #[derive(Message)]
    pub struct CounterDescriptor {}
}

//! Reads one host's stream into its model and its file, on a thread of that host's own.

use std::io::{BufRead, BufReader, Read};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crate::clock::{RoundTrips, time_of_day_ns};
use crate::protocol::{self, FromHost, StreamLine};
use hsatop_event::{Dispatch, Event, Pid, ProcessStacks, Submit};
use hsatop_model::Model;
use hsatop_store::{ChunkWriter, EventSink, StreamDecoder};

/// What a login may print before hsatop starts.
const LONGEST_GREETING: usize = 64 << 10;
/// No real host has more, and each takes memory.
const MAX_PROCESSES: usize = 8192;
/// So many pings follow each other at the start, as the first have to wait for it.
const FIRST_PINGS: usize = 6;

#[derive(Default)]
pub(crate) struct Received {
    pub(crate) has_greeted: bool,
    pub(crate) model: Model,
    /// Whether single dispatches are kept, as a timeline needs.
    pub(crate) keeps_dispatches: bool,
    pub(crate) last_chunk: Option<Instant>,
    pub(crate) round_trips: RoundTrips,
    pub(crate) stacks: Option<Vec<ProcessStacks>>,
    pub(crate) end: Option<StreamEnd>,
    /// The last that the command has said on its standard error.
    pub(crate) complaint: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum StreamEnd {
    /// With its last chunk, or with the stacks.
    Whole,
    Cut,
    Garbled,
    /// Its file could not be written.
    Failed(String),
}

#[derive(Default)]
pub(crate) struct Shared(Mutex<Received>);

impl Shared {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Received> {
        self.0.lock().unwrap_or_else(|poisoned: PoisonError<_>| {
            let mut received: MutexGuard<Received> = poisoned.into_inner();
            (received.model, received.end) = (Model::default(), Some(StreamEnd::Garbled));
            received
        })
    }
}

impl EventSink for Received {
    fn event(&mut self, event: Event) {
        if self.model.process_count() <= MAX_PROCESSES {
            self.model.fold(event);
        }
    }

    fn dispatch(&mut self, time_ns: u64, pid: Pid, dispatch: &Dispatch) {
        match self.keeps_dispatches || self.model.process_count() > MAX_PROCESSES {
            true => (|event| self.event(event)).dispatch(time_ns, pid, dispatch),
            false => self.model.tally_dispatch(time_ns, pid, dispatch),
        }
    }

    fn submit(&mut self, time_ns: u64, pid: Pid, submit: &Submit) {
        match self.keeps_dispatches || self.model.process_count() > MAX_PROCESSES {
            true => (|event| self.event(event)).submit(time_ns, pid, submit),
            false => self.model.tally_submit(time_ns, pid, submit),
        }
    }
}

pub(crate) struct Receiver<'a, F> {
    pub(crate) shared: &'a Shared,
    /// Makes the file, once the host has something to put in it.
    pub(crate) create_file: Option<F>,
    pub(crate) ping: &'a dyn Fn(),
}

impl<F: FnOnce() -> anyhow::Result<ChunkWriter>> Receiver<'_, F> {
    pub(crate) fn run(mut self, input: impl Read) {
        let mut file = None;
        let end = self.receive(&mut BufReader::new(input), &mut file);
        let written = file.as_mut().map_or(Ok(()), ChunkWriter::finish);
        let end = written
            .and(end)
            .unwrap_or_else(|error| StreamEnd::Failed(format!("{error:#}")));
        self.shared.lock().end.get_or_insert(end);
    }

    fn receive(
        &mut self,
        input: &mut impl BufRead,
        file: &mut Option<ChunkWriter>,
    ) -> anyhow::Result<StreamEnd> {
        let (mut decoder, mut greeting) = (StreamDecoder::default(), 0);
        loop {
            let line = protocol::read(input).unwrap_or(StreamLine::End);
            let (returned_ns, mut received) = (time_of_day_ns(), self.shared.lock());
            let message = match line {
                StreamLine::Message(message) => message,
                StreamLine::End => return Ok(StreamEnd::Cut),
                StreamLine::Other(length)
                    if !received.has_greeted && greeting + length <= LONGEST_GREETING =>
                {
                    greeting += length;
                    continue;
                }
                StreamLine::Other(_) => return Ok(StreamEnd::Garbled),
            };
            match message {
                FromHost::Hello => received.has_greeted = true,
                FromHost::Pong {
                    sent_ns,
                    answered_ns,
                } => {
                    received.round_trips.add(sent_ns, answered_ns, returned_ns);
                    if received.round_trips.count() < FIRST_PINGS {
                        drop(received);
                        (self.ping)();
                    }
                }
                FromHost::Stacks(stacks) => {
                    received.stacks = Some(stacks);
                    return Ok(StreamEnd::Whole);
                }
                FromHost::Chunk(text) => {
                    let chunk = protocol::chunk_bytes(&text)
                        .and_then(|it| decoder.take(&it, &mut *received));
                    let Some(chunk) =
                        chunk.filter(|_| received.model.process_count() <= MAX_PROCESSES)
                    else {
                        return Ok(StreamEnd::Garbled);
                    };
                    received.last_chunk = Some(Instant::now());
                    drop(received);
                    if let Some(create) = self.create_file.take() {
                        *file = Some(create()?);
                    }
                    let is_last = chunk.is_last();
                    file.as_mut().map(|file| file.write(chunk)).transpose()?;
                    if is_last {
                        return Ok(StreamEnd::Whole);
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use hsatop_event::{Kind, Tick};
    use hsatop_store::{Options, StreamEncoder};
    use test_support::seeded;

    fn stream_of(events: &[Event]) -> Vec<u8> {
        let mut encoder = StreamEncoder::new(Options::default());
        let chunks = [
            encoder.push(events, true).unwrap(),
            encoder.finish().unwrap(),
        ]
        .concat();
        let messages =
            std::iter::once(FromHost::Hello).chain(chunks.iter().map(|it| FromHost::chunk(it)));
        messages.flat_map(|it| protocol::encode(&it)).collect()
    }

    fn end_of(stream: &[u8]) -> StreamEnd {
        let shared = Shared::default();
        let create_file = None::<fn() -> _>;
        Receiver {
            shared: &shared,
            create_file,
            ping: &|| {},
        }
        .run(stream);
        shared.lock().end.clone().unwrap()
    }

    fn usual() -> Vec<u8> {
        stream_of(&[Event::of_machine(5, Kind::Tick(Tick::default()))])
    }

    #[test]
    fn a_greeting_and_a_terminals_line_ends_do_no_harm() {
        let stream = format!("Welcome\n\n{}", String::from_utf8(usual()).unwrap());
        assert_eq!(
            end_of(stream.replace('\n', "\r\n").as_bytes()),
            StreamEnd::Whole
        );
    }

    #[test]
    fn endless_noise_or_processes_end_the_stream() {
        assert_eq!(end_of(&b"y\n".repeat(LONGEST_GREETING)), StreamEnd::Garbled);
        let exit = |pid| Event::of_process(1, pid, Kind::Overhead(Default::default()));
        assert_eq!(
            end_of(&stream_of(&Vec::from_iter((1..9000).map(exit)))),
            StreamEnd::Garbled
        );
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_stream_that_is_cut_or_changed_never_passes_for_whole(place in any::<prop::sample::Index>(), cuts in any::<bool>()) {
            let (mut stream, hello) = (usual(), protocol::encode(&FromHost::Hello).len());
            let place = hello + place.index(stream.len() - hello - 1);
            match cuts {
                true => stream.truncate(place),
                false => stream[place] ^= 0x10,
            }
            prop_assert_ne!(end_of(&stream), StreamEnd::Whole);
        }
    }
}

//! Where each counter is in a streamed sample, by the tables that the start packet programs.

use crate::counters::commands::Commands;

const INTERVAL: u32 = 0xdc80;
const RING_BASE: u32 = 0xdc81;
const SEGMENT_SIZE: u32 = 0xdc84;
const ENGINE_TABLE: u32 = 0xdc86;
const GLOBAL_TABLE: u32 = 0xdc9c;
const FIRST_SQ_SELECT: u32 = 0xd9c0;
const SQ_SELECTS: u32 = 16;

/// Entries of the tables.
const TIME: u16 = 0xf0f0;
const SQ_BLOCK: u16 = 9 << 6;

const LINE_BYTES: usize = 32;
const HEADER_BYTES: usize = 32;
/// Major 0 and minor 4.
const DRIVER_VERSION: u32 = 4;

#[derive(Debug)]
pub struct StreamLayout {
    pub interval: u32,
    pub engines: usize,
    global_bytes: usize,
    engine_bytes: usize,
    /// For each counter, where its 16 bits are among an engine's.
    offsets: Vec<usize>,
}

impl StreamLayout {
    /// `None` unless the samples go to the driver's ring, begin with a time and hold every event.
    pub fn of(start: &Commands, events: &[u32]) -> Option<Self> {
        let last = |register| start.values_for(register).pop();
        let table = |register| {
            let words = start.values_for(register).into_iter();
            Vec::from_iter(words.flat_map(|word| [word as u16, (word >> 16) as u16]))
        };
        let size = last(SEGMENT_SIZE)? as usize;
        let (all, global, each) = (size & 0xff, size >> 11 & 0x1f, size >> 16 & 0x1f);
        let engines = all.checked_sub(global)?.checked_div(each)?;
        let has_time = global > 0 && table(GLOBAL_TABLE).starts_with(&[TIME; 4]);
        (last(RING_BASE).is_none() && has_time && global + engines * each == all).then_some(())?;
        let entries = table(ENGINE_TABLE);
        let offset_of = |&event: &u32| {
            let selects =
                |&it: &u32| last(FIRST_SQ_SELECT + it).map(|it| it & 0x1ff) == Some(event);
            let entry = SQ_BLOCK | (2 * (0..SQ_SELECTS).find(selects)? as u16);
            let offset = 2 * entries.iter().position(|&it| it == entry)?;
            (offset < each * LINE_BYTES).then_some(offset)
        };
        Some(Self {
            interval: last(INTERVAL)? >> 16,
            engines,
            global_bytes: global * LINE_BYTES,
            engine_bytes: each * LINE_BYTES,
            offsets: events.iter().map(offset_of).collect::<Option<_>>()?,
        })
    }

    fn sample_bytes(&self) -> usize {
        self.global_bytes + self.engines * self.engine_bytes
    }

    /// Of each sample: its time, and the counters two to a word.
    pub fn kept_words(&self) -> usize {
        1 + self.offsets.len().div_ceil(2)
    }

    fn keep(&self, sample: &[u8], kept: &mut Vec<u64>) {
        let sum = |&offset: &usize| {
            let engines = sample[self.global_bytes..].chunks_exact(self.engine_bytes);
            let values = engines.map(|it| u16::from_le_bytes([it[offset], it[offset + 1]]));
            values.map(u64::from).sum::<u64>()
        };
        kept.extend(sample.first_chunk().copied().map(u64::from_le_bytes));
        let pair = |pair: &[usize]| sum(&pair[0]) | pair.get(1).map_or(0, sum) << 32;
        kept.extend(self.offsets.chunks(2).map(pair));
    }
}

/// What has come from one XCC.
#[derive(Clone, Default)]
pub struct XccStream {
    pub samples: Vec<u64>,
    /// How often the driver said that its ring had overflowed.
    pub gaps: u64,
    /// A buffer may end within a sample.
    unfinished: Vec<u8>,
}

impl XccStream {
    /// Empties its part of a buffer, and gives how many bytes that had. `None` for a form that is
    /// not known.
    pub fn take(&mut self, layout: &StreamLayout, part: &mut [u8]) -> Option<usize> {
        let (header, data) = part.split_first_chunk_mut::<HEADER_BYTES>()?;
        let header = std::mem::replace(header, [0; _]);
        let [version, bytes, has_loss] =
            [0, 1, 2].map(|at| u32::from_le_bytes(header.as_chunks().0[at]));
        (version == DRIVER_VERSION || header == [0; _]).then_some(())?;
        self.gaps += u64::from(has_loss != 0);
        self.unfinished
            .extend_from_slice(data.get(..bytes as usize)?);
        let samples = self.unfinished.chunks_exact(layout.sample_bytes());
        let whole_bytes = self.unfinished.len() - samples.remainder().len();
        samples.for_each(|sample| layout.keep(sample, &mut self.samples));
        self.unfinished.drain(..whole_bytes);
        Some(bytes as usize)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn layout() -> StreamLayout {
        StreamLayout {
            interval: 4096,
            engines: 2,
            global_bytes: 32,
            engine_bytes: 32,
            offsets: vec![4, 0, 30],
        }
    }

    fn part(data: &[u8]) -> Vec<u8> {
        let header = [DRIVER_VERSION, data.len() as u32, 0, 0, 0, 0, 0, 0];
        [header.map(u32::to_le_bytes).as_flattened(), data].concat()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn samples_are_the_same_wherever_the_buffers_end(
            data in prop::collection::vec(any::<u8>(), 96..600),
            part_bytes in 1..200_usize,
        ) {
            let (mut whole, mut pieced) = (XccStream::default(), XccStream::default());
            whole.take(&layout(), &mut part(&data));
            data.chunks(part_bytes).for_each(|it| _ = pieced.take(&layout(), &mut part(it)));
            prop_assert_eq!(&whole.samples, &pieced.samples);
            prop_assert_eq!(whole.samples.len(), data.len() / 96 * 3);
            let word = |at: usize| u64::from(u16::from_le_bytes([data[at], data[at + 1]]));
            prop_assert_eq!(whole.samples[2], word(62) + word(94));
        }

        #[test]
        fn any_part_is_taken_or_refused(mut bytes in prop::collection::vec(0..6_u8, 0..200)) {
            let length = bytes.len();
            prop_assert!(XccStream::default().take(&layout(), &mut bytes) < Some(length.max(1)));
        }
    }
}

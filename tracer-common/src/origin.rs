//! What in the application a packet, a copy or a call came from. Zero means unknown throughout.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::coded::coded;

coded! {
    /// How a launch came by its site.
    pub enum SiteSource {
        /// Its own thread's stack was read.
        Walked,
        /// It was passed over, and has the site of the last launch that was like it.
        Inferred,
        /// The stack is that of the thread on whose behalf it was made.
        OtherThread,
    }
}

/// A site's id, which has at most 62 bits, and its source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SiteWord(pub u64);

impl SiteWord {
    pub const UNKNOWN: Self = Self(0);

    #[inline(always)]
    pub const fn new(id: u64, source: SiteSource) -> Self {
        Self(id << 2 | source as u64)
    }

    #[inline(always)]
    pub const fn id(self) -> u64 {
        self.0 >> 2
    }

    #[inline]
    pub fn source(self) -> Option<SiteSource> {
        SiteSource::from_code(self.0 & 3).filter(|_| self.id() != 0)
    }
}

/// What a piece of work is in a sample. Zero until anything has been passed over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SampleMark(pub u32);

impl SampleMark {
    /// It stands for so many, and its neighbours may have been passed over.
    #[inline(always)]
    pub const fn of_weight(weight: u16) -> Self {
        Self(weight as u32)
    }

    /// It is in a period in which all work was timed.
    pub const fn of_period(number: u16) -> Self {
        Self((number as u32) << 16)
    }

    /// Zero in a whole period.
    #[inline(always)]
    pub const fn weight(self) -> u16 {
        self.0 as u16
    }

    #[inline(always)]
    pub const fn period(self) -> u16 {
        (self.0 >> 16) as u16
    }

    #[inline(always)]
    pub const fn is_whole(self) -> bool {
        self.weight() == 0
    }
}

pub const ORIGIN_WORDS: usize = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RawOrigin {
    pub site: SiteWord,
    /// The id of the outermost HIP call.
    pub hip_correlation: u64,
    pub stream: u32,
    /// The executable graph that is being launched.
    pub graph: u32,
    /// The id of the innermost open range.
    pub range: u64,
    /// One more than the dispatch's place among those of the graph's launch.
    pub graph_node: u32,
    pub sample: SampleMark,
}

impl RawOrigin {
    #[inline(always)]
    pub fn words(&self) -> [u64; ORIGIN_WORDS] {
        [
            self.site.0,
            self.hip_correlation,
            u64::from(self.stream) | u64::from(self.graph) << 32,
            self.range,
            u64::from(self.graph_node) | u64::from(self.sample.0) << 32,
        ]
    }

    /// Words that are left off the end are zero.
    #[inline(always)]
    pub fn parse(words: &[u64]) -> Self {
        let word = |index: usize| words.get(index).copied().unwrap_or(0);
        Self {
            site: SiteWord(word(0)),
            hip_correlation: word(1),
            stream: word(2) as u32,
            graph: (word(2) >> 32) as u32,
            range: word(3),
            graph_node: word(4) as u32,
            sample: SampleMark((word(4) >> 32) as u32),
        }
    }
}

/// The origin of the work in one cell. It is written while the cell is claimed and read while it
/// is being closed, so the cell's state guards it. No GPU needs it, so it is not pinned.
#[derive(Default)]
#[repr(C, align(64))]
pub struct OriginCell([AtomicU64; ORIGIN_WORDS]);

impl OriginCell {
    #[inline(always)]
    pub fn store(&self, origin: &RawOrigin) {
        for (place, word) in self.0.iter().zip(origin.words()) {
            place.store(word, Relaxed);
        }
    }

    #[inline(always)]
    pub fn load(&self) -> RawOrigin {
        RawOrigin::parse(&self.0.each_ref().map(|word| word.load(Relaxed)))
    }
}

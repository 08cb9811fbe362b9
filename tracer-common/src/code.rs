//! The ring's records about code objects.

/// The time in host ticks, a [`Load`], then the URI as text.
pub const LOAD_TAG: u8 = 80;
/// The time, and an executable all of whose code objects are about to be unloaded.
pub const UNLOAD_TAG: u8 = 81;
/// The next part of the binary of the load that follows: its offset, then the bytes as text.
pub const PART_TAG: u8 = 82;

/// A binary up to this size is sent at once, since its memory may soon be freed. hsatop reads a
/// larger one by its URI.
pub const MAX_SENT_BYTES: u64 = 1 << 20;

pub const HEAD_WORDS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Load {
    pub executable: u64,
    pub agent: u64,
    pub base: u64,
    pub bytes: u64,
    /// The start of the loaded image, which is also the start of the binary. It shows whether the
    /// URI still leads to what was loaded.
    pub head: [u64; HEAD_WORDS],
}

impl Load {
    pub fn words(&self) -> impl Iterator<Item = u64> {
        [self.executable, self.agent, self.base, self.bytes]
            .into_iter()
            .chain(self.head)
    }

    /// The load, and the words after it.
    pub fn parse(words: &[u64]) -> Option<(Self, &[u64])> {
        let (&[executable, agent, base, bytes], words) = words.split_first_chunk()?;
        let (&head, words) = words.split_first_chunk()?;
        let load = Self {
            executable,
            agent,
            base,
            bytes,
            head,
        };
        Some((load, words))
    }
}

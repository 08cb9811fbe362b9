//! What the library says of a code object that is loaded.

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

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

/// How much of a kernel's code goes into its [`fingerprint`].
pub const FINGERPRINTED_BYTES: u64 = 4096;

/// The sizes in which to try to read a kernel's code, as its code object may end soon after it.
pub fn code_lengths() -> impl Iterator<Item = u64> {
    (0..5).map(|halvings| FINGERPRINTED_BYTES >> halvings)
}

/// Where the code of the kernel with this descriptor, at this address, begins.
pub fn entry_address(address: u64, descriptor: &[u32; 16]) -> u64 {
    address.wrapping_add(u64::from(descriptor[4]) | u64::from(descriptor[5]) << 32)
}

/// Tells apart kernels that share a symbol, and is the same wherever one is loaded.
pub fn fingerprint(descriptor: &[u32; 16], code: &[u32]) -> u32 {
    /// `s_endpgm` up to gfx10, and from gfx11. What follows it may be another kernel.
    const ENDS: [u32; 2] = [0xbf81_0000, 0xbfb0_0000];
    let code = code.iter().take_while(|word| !ENDS.contains(word));
    let words = descriptor[..4].iter().chain(&descriptor[6..]).chain(code);
    words.fold(0x811c_9dc5, |hash, word| {
        (hash.rotate_left(5) ^ word).wrapping_mul(0x9e37_79b9)
    })
}

//! What hsatop asks of inject-lib's counters, and what comes back.
//!
//! hsatop cannot know a target's GPUs before its first kernel, so a request answers for every
//! model. It is text, one statement a line:
//!
//! ```text
//! id 7                      returned in each reading
//! device 100                sample whole GPUs every 100 ms; without it, measure kernels
//! any-queue                 append behind any producer
//! library /opt/rocm/lib
//! pc-sampling 0 0           or another way of looking inside a kernel, in place of counting
//! gpus gfx908 gfx90a        the lines below are for these models or families
//! count SQ:4:0 TCC:17:0     block, event and accumulation of each counter
//! together 0 1              the inputs of one metric, best read in one pass
//! ```
//!
//! A reading is 64-bit words: a [`ReadingHead`], a [`GpuShape`], and then for each counter its
//! place in `count`, five extents and that many samples.

use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering};

pub const MAX_REQUEST_BYTES: usize = 32 << 10;

/// Values of [`ReadingHead::kind`].
pub const KERNEL: u64 = 1;
pub const DEVICE: u64 = 2;

#[repr(C)]
pub struct CounterControl {
    /// Odd while the request is being written.
    generation: AtomicU32,
    /// The generation that inject-lib has set up or refused.
    answered: AtomicU32,
    /// Readings that the bulk ring had no room for, that were spoilt, or that a detach cut short.
    pub lost: AtomicU64,
    /// Nonzero while hsatop wants one more thread trace. inject-lib takes it as it starts one.
    pub trace_ticket: AtomicU32,
    /// Ends at the first zero.
    request: [AtomicU8; MAX_REQUEST_BYTES],
}

impl CounterControl {
    /// An empty request turns counters off.
    pub fn ask(&self, request: &[u8]) {
        let writing = self.generation.fetch_or(1, Ordering::SeqCst) | 1;
        for (place, &byte) in self.request.iter().zip(request.iter().chain(&[0])) {
            place.store(byte, Ordering::SeqCst);
        }
        self.generation
            .store(writing.wrapping_add(1), Ordering::SeqCst);
    }

    /// Bytes that were read between two equal, even generations are one whole request.
    pub fn generation(&self) -> u32 {
        self.generation.load(Ordering::SeqCst)
    }

    pub fn request(&self) -> impl Iterator<Item = u8> {
        let bytes = self.request.iter().map(|byte| byte.load(Ordering::SeqCst));
        bytes.take_while(|&byte| byte != 0)
    }

    pub fn answer(&self, generation: u32) {
        self.answered.store(generation, Ordering::SeqCst);
    }

    pub fn is_answered(&self) -> bool {
        self.answered.load(Ordering::SeqCst) == self.generation()
    }
}

/// The name under which ROCm defines the counters that a model shares with its relatives, or
/// `None` for a model whose counters are not known.
pub fn family(gfx: &str) -> Option<&'static str> {
    Some(match gfx.strip_prefix("gfx")?.as_bytes() {
        b"9" | b"900" | b"902" | b"906" => "gfx9",
        b"908" => "gfx908",
        b"90a" => "gfx90a",
        [b'9', b'4', _] => "gfx940",
        [b'9', b'5', _] => "gfx950",
        b"10" | [b'1', b'0', _, _] => "gfx10",
        b"11" | [b'1', b'1', _, _] => "gfx11",
        b"12" | [b'1', b'2', b'0', _] => "gfx12",
        _ => return None,
    })
}

/// Whether the model's SQ counters are read as 32 bits, and count only at a stable clock.
pub fn is_rdna3_or_later(gfx: &str) -> bool {
    matches!(family(gfx), Some("gfx11" | "gfx12"))
}

macro_rules! words {
    ($(#[$meta:meta])* pub struct $name:ident { $($(#[$doc:meta])* pub $field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name { $($(#[$doc])* pub $field: $type,)* }

        impl $name {
            pub fn words(&self) -> impl Iterator<Item = u64> + use<> {
                [$(u64::from(self.$field)),*].into_iter()
            }

            pub fn read(words: &mut impl Iterator<Item = u64>) -> Option<Self> {
                Some(Self { $($field: words.next()?.into(),)* })
            }
        }
    };
}

words! {
    /// What starts a reading.
    pub struct ReadingHead {
        pub kind: u64,
        pub request: u64,
        pub pass: u64,
        pub passes: u64,
        /// How long the counters ran; for a kernel, an upper bound.
        pub elapsed_ns: u64,
        /// The rest is zero for a whole GPU.
        pub queue: u64,
        pub first_dispatch: u64,
        pub dispatches: u64,
        /// The kernel's id, or `u64::MAX` if the dispatches were of different kernels.
        pub kernel: u64,
        /// How many waves the dispatches launch at the least, and at the most.
        pub min_waves: u64,
        pub max_waves: u64,
        pub overlapped: u64,
    }
}

words! {
    /// A GPU as the target's runtime describes it.
    pub struct GpuShape {
        pub agent: u64,
        pub name: GfxName,
        pub xccs: u64,
        /// Of all XCCs together, as are the compute units.
        pub shader_engines: u64,
        pub arrays_per_engine: u64,
        pub compute_units: u64,
        pub simds_per_cu: u64,
        pub waves_per_cu: u64,
        pub wave_lanes: u64,
    }
}

impl GpuShape {
    /// Such as `gfx1100`.
    pub fn gfx(&self) -> &str {
        str::from_utf8(&self.name.0)
            .unwrap_or_default()
            .trim_end_matches('\0')
    }
}

/// The first eight bytes of a text, padded with zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GfxName([u8; 8]);

impl From<&str> for GfxName {
    fn from(text: &str) -> Self {
        Self(core::array::from_fn(|at| {
            text.as_bytes().get(at).copied().unwrap_or(0)
        }))
    }
}

impl From<u64> for GfxName {
    fn from(word: u64) -> Self {
        Self(word.to_le_bytes())
    }
}

impl From<GfxName> for u64 {
    fn from(name: GfxName) -> Self {
        Self::from_le_bytes(name.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn models_with_similar_names_are_of_different_families() {
        let models = ["gfx902", "gfx90a", "gfx90c", "gfx942", "gfx1151", "gfx1250"];
        assert_eq!(
            models.map(family),
            [
                Some("gfx9"),
                Some("gfx90a"),
                None,
                Some("gfx940"),
                Some("gfx11"),
                None
            ]
        );
    }
}

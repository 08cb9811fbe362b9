//! AQL packets.

pub const BYTES: usize = 64;
/// Every known kind of packet has its completion signal in this word.
pub const SIGNAL_WORD: usize = 7;

/// Header types.
pub const VENDOR: u8 = 0;
pub const INVALID: u8 = 1;
pub const DISPATCH: u8 = 2;
pub const BARRIER_AND: u8 = 3;
pub const BARRIER_OR: u8 = 5;

/// The header bit that holds a packet back until all earlier ones of its queue have ended.
pub const BARRIER_BIT: u16 = 1 << 8;
/// Acquire and release at system scope, so that the host sees results when it sees the signal.
pub const SYSTEM_FENCES: u16 = 2 << 9 | 2 << 11;

/// Formats of AMD's vendor packets, in byte 2.
const FORMAT_PM4: u8 = 1;
const FORMAT_BARRIER_VALUE: u8 = 2;
const FORMAT_EXTENDED_DISPATCH: u8 = 3;
/// The same, with a launch descriptor in place of the signal that it waits for.
const FORMAT_DESCRIBED_DISPATCH: u8 = 4;

/// A copy of one slot of a queue's ring.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Packet(pub [u64; 8]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PacketKind {
    /// Not written yet, or already taken: the GPU changes only the header.
    Invalid,
    Dispatch,
    /// A dispatch by clusters, on gfx12.5 and later.
    ExtendedDispatch,
    BarrierAnd,
    BarrierOr,
    /// Waits for one signal to compare with a value. HIP's graphs use it.
    BarrierValue,
    /// Commands for the command processor, such as a cache flush or a counter read.
    Pm4,
    Unknown,
}

impl Packet {
    pub fn from_bytes(bytes: &[u8; BYTES]) -> Self {
        Self(core::array::from_fn(|index| super::word(bytes, 8 * index)))
    }

    #[inline]
    pub const fn header(&self) -> u16 {
        self.0[0] as u16
    }

    #[inline]
    pub const fn kind(&self) -> PacketKind {
        match (self.0[0] as u8, (self.0[0] >> 16) as u8) {
            (DISPATCH, _) => PacketKind::Dispatch,
            (INVALID, _) => PacketKind::Invalid,
            (BARRIER_AND, _) => PacketKind::BarrierAnd,
            (BARRIER_OR, _) => PacketKind::BarrierOr,
            (VENDOR, FORMAT_PM4) => PacketKind::Pm4,
            (VENDOR, FORMAT_BARRIER_VALUE) => PacketKind::BarrierValue,
            (VENDOR, FORMAT_EXTENDED_DISPATCH | FORMAT_DESCRIBED_DISPATCH) => {
                PacketKind::ExtendedDispatch
            }
            _ => PacketKind::Unknown,
        }
    }

    #[inline]
    pub const fn is_dispatch(&self) -> bool {
        matches!(
            self.kind(),
            PacketKind::Dispatch | PacketKind::ExtendedDispatch
        )
    }

    /// Whether it is a dispatch, or could have been one before the GPU cleared its header. Barriers
    /// have zeros where a dispatch has its workgroup.
    #[inline]
    pub const fn has_dispatch_body(&self) -> bool {
        (self.is_dispatch() || matches!(self.kind(), PacketKind::Invalid))
            && self.workgroup()[0] != 0
            && self.kernel_object() >= crate::PAGE_BYTES
    }

    /// The words that hold a dispatch's header, sizes and segments.
    #[inline]
    pub const fn shape(&self) -> [u64; 4] {
        [self.0[0], self.0[1], self.0[2], self.0[3]]
    }

    #[inline]
    pub const fn has_barrier_bit(&self) -> bool {
        self.header() & BARRIER_BIT != 0
    }

    /// Zero for none. The newest runtimes put hints for the GPU in the bits that a signal's
    /// alignment leaves free: six, or ten if the lowest is set.
    #[inline]
    pub const fn completion_signal(&self) -> u64 {
        let handle = self.0[SIGNAL_WORD];
        handle & if handle & 1 == 0 { !0x3f } else { !0x3ff }
    }

    /// Of a dispatch of either kind: the address of the kernel's descriptor.
    #[inline]
    pub const fn kernel_object(&self) -> u64 {
        self.0[4]
    }

    /// Of a dispatch, the address of its arguments.
    pub const fn kernarg(&self) -> u64 {
        self.0[5]
    }

    /// Of a dispatch, in work-items.
    pub const fn workgroup(&self) -> [u16; 3] {
        [
            (self.0[0] >> 32) as u16,
            (self.0[0] >> 48) as u16,
            self.0[1] as u16,
        ]
    }

    /// Of a plain dispatch, in work-items.
    pub const fn grid(&self) -> [u32; 3] {
        [
            (self.0[1] >> 32) as u32,
            self.0[2] as u32,
            (self.0[2] >> 32) as u32,
        ]
    }

    /// Of an extended dispatch, in work-items: it counts clusters of workgroups.
    #[inline(always)]
    pub fn clustered_grid(&self) -> [u32; 3] {
        let clusters = [
            self.0[1] >> 32,
            self.0[2] & 0xffff,
            self.0[2] >> 16 & 0xffff,
        ];
        core::array::from_fn(|axis| {
            let workgroups = clusters[axis] * (self.0[2] >> (32 + 8 * axis) & 0xff);
            let items = workgroups * u64::from(self.workgroup()[axis]);
            items.try_into().unwrap_or(u32::MAX)
        })
    }

    /// Of a dispatch: scratch bytes for each work-item.
    pub const fn private_segment_bytes(&self) -> u32 {
        self.0[3] as u32
    }

    /// Of a dispatch: LDS bytes for each workgroup.
    pub const fn group_segment_bytes(&self) -> u32 {
        (self.0[3] >> 32) as u32
    }

    /// The signals that the packet waits for before it runs.
    pub fn awaited_signals(&self) -> impl Iterator<Item = u64> + '_ {
        let words = match self.kind() {
            PacketKind::BarrierAnd | PacketKind::BarrierOr => 1..6,
            PacketKind::BarrierValue => 1..2,
            PacketKind::ExtendedDispatch if (self.0[0] >> 16) as u8 == FORMAT_EXTENDED_DISPATCH => {
                6..7
            }
            _ => 0..0,
        };
        self.0[words].iter().copied().filter(|&signal| signal != 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dispatch_decodes_from_the_offsets_of_the_specification() {
        let mut bytes = [0; BYTES];
        for (offset, value) in [(0, 2), (1, 1), (4, 64), (6, 2), (8, 3), (12, 128), (16, 4)] {
            bytes[offset] = value;
        }
        for (offset, value) in [(20, 9), (24, 16), (28, 32), (32, 0xc0), (56, 0x40)] {
            bytes[offset] = value;
        }
        let packet = Packet::from_bytes(&bytes);
        assert_eq!(packet.kind(), PacketKind::Dispatch);
        assert!(packet.has_barrier_bit());
        assert_eq!(packet.workgroup(), [64, 2, 3]);
        assert_eq!(packet.grid(), [128, 4, 9]);
        assert_eq!(packet.private_segment_bytes(), 16);
        assert_eq!(packet.group_segment_bytes(), 32);
        assert_eq!(packet.kernel_object(), 0xc0);
        assert_eq!(packet.completion_signal(), 0x40);
        assert_eq!(packet.awaited_signals().count(), 0);
    }

    #[test]
    fn hints_are_no_part_of_a_signal() {
        let signal = |handle| Packet([2, 0, 0, 0, 0, 0, 0, handle]).completion_signal();
        assert_eq!([0x7452, 0x7451].map(signal), [0x7440, 0x7400]);
    }

    #[test]
    fn barriers_list_only_the_signals_that_are_set() {
        let and = Packet([3, 10, 0, 30, 0, 50, 60, 70]);
        assert_eq!(and.awaited_signals().collect::<Vec<_>>(), [10, 30, 50]);
        let value = Packet([2 << 16, 10, 20, 30, 0, 0, 0, 70]);
        assert_eq!(value.awaited_signals().collect::<Vec<_>>(), [10]);
    }
}

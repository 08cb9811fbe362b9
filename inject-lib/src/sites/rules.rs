//! How to get from a native frame to its caller's, learnt from `.eh_frame` once for each address.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameOffset, LittleEndian, RegisterRule, UnwindContext,
    UnwindSection, X86_64,
};

use super::objects::HostCode;
use crate::ffi::own_memory::{read, words};
use crate::ffi::own_stack::StackRegisters;

/// For a function's entry and the common part that it names. A large function has a few thousand.
const MAX_ENTRY_BYTES: usize = 32 << 10;
/// The version of `.eh_frame_hdr`, and the encodings that every linker uses in it.
const INDEX_START: u32 = u32::from_le_bytes([1, 0x1b, 0x03, 0x3b]);

/// The low half has the flags, and above them how far below the caller's stack pointer `rbp` is
/// saved, if it is. The high half is the distance from the base to that pointer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FrameRule(pub u64);

impl FrameRule {
    /// With neither of these as its base, a frame has no caller that we can find.
    const FROM_SP: u64 = 1 << 0;
    const FROM_BP: u64 = 1 << 1;
    const OUTERMOST: u64 = 1 << 2;
    const HIDDEN: u64 = 1 << 3;
    const IN_CODE: u64 = 1 << 4;

    /// The address is in a program or a library.
    #[inline(always)]
    pub fn is_in_code(self) -> bool {
        self.0 & Self::IN_CODE != 0
    }

    #[inline(always)]
    pub fn is_hidden(self) -> bool {
        self.0 & Self::HIDDEN != 0
    }

    /// The frame is a thread's first.
    #[inline(always)]
    pub fn is_outermost(self) -> bool {
        self.0 & Self::OUTERMOST != 0
    }

    #[inline(always)]
    pub fn needs_bp(self) -> bool {
        self.0 & Self::FROM_BP != 0
    }

    /// The caller's stack pointer, just below which is the return address, and where the caller's
    /// `rbp` is, unless the frame has left that alone.
    #[inline(always)]
    pub fn caller(self, frame: StackRegisters) -> Option<(u64, Option<u64>)> {
        let base = match self.0 & (Self::FROM_SP | Self::FROM_BP) {
            0 => return None,
            Self::FROM_SP => frame.sp,
            _ => frame.bp,
        };
        let (sp, below) = (
            base.wrapping_add(self.0 >> 32),
            u64::from(self.0 as u32 >> 8),
        );
        Some((sp, (below != 0).then(|| sp.wrapping_sub(below))))
    }
}

/// It allocates only when it is made.
pub struct RuleReader {
    entry: Box<[u8]>,
    context: Box<UnwindContext<usize>>,
    /// The last that was found in this walk, as neighbouring frames are often in one.
    pub object: HostCode,
}

impl RuleReader {
    pub fn new() -> Self {
        Self {
            entry: vec![0; MAX_ENTRY_BYTES].into(),
            context: Box::default(),
            object: HostCode::default(),
        }
    }

    /// For the frame to which a call returns at `ip`.
    #[cold]
    #[inline(never)]
    pub fn rule(&mut self, ip: u64) -> FrameRule {
        let address = ip.wrapping_sub(1);
        if !self.object.code.contains(&address) {
            match HostCode::at(address) {
                Some(object) => self.object = object,
                None => return FrameRule(0),
            }
        }
        let hidden = u64::from(self.object.is_hidden) * FrameRule::HIDDEN;
        FrameRule(self.step(address).unwrap_or(0) | hidden | FrameRule::IN_CODE)
    }

    fn step(&mut self, address: u64) -> Option<u64> {
        let entry = find_entry(self.object.unwind_index, address)?;
        let [bytes, to_common] = halves(entry)?.map(|half| half as u32 as usize);
        let common = entry.wrapping_add(4).wrapping_sub(to_common as u64);
        let offset = 4 + halves(common)?[0] as u32 as usize;
        // Both are copied, and laid out as a section that has nothing else.
        let section = self.entry.get_mut(..offset + 4 + bytes.max(4))?;
        read(common, &mut section[..offset])?;
        read(entry, &mut section[offset..])?;
        section[offset + 4..][..4].copy_from_slice(&(offset as u32 + 4).to_le_bytes());
        let bases = BaseAddresses::default().set_eh_frame(entry.wrapping_sub(offset as u64));
        let section = EhFrame::new(section, LittleEndian);
        let entry =
            section.fde_from_offset(&bases, EhFrameOffset(offset), EhFrame::cie_from_offset);
        let row =
            (entry.ok()?).unwind_info_for_address(&section, &bases, &mut self.context, address);
        let row = row.ok()?;

        let saved_bp = match (row.register(X86_64::RA), row.register(X86_64::RBP)) {
            (None | Some(RegisterRule::Undefined), _) => return Some(FrameRule::OUTERMOST),
            (Some(RegisterRule::Offset(-8)), None | Some(RegisterRule::SameValue)) => 0,
            (Some(RegisterRule::Offset(-8)), Some(RegisterRule::Offset(at @ -0xff_ffff..0))) => -at,
            _ => return None,
        };
        let (base, distance) = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => (register, offset),
            CfaRule::Expression(_) => return None,
        };
        let base = match base {
            X86_64::RSP => FrameRule::FROM_SP,
            X86_64::RBP => FrameRule::FROM_BP,
            _ => return None,
        };
        Some(u64::from(u32::try_from(distance).ok()?) << 32 | (saved_bp as u64) << 8 | base)
    }
}

/// The only entry that could cover `address`, by a binary search of `.eh_frame_hdr`.
fn find_entry(index: u64, address: u64) -> Option<u64> {
    (halves(index)?[0] as u32 == INDEX_START).then_some(())?;
    let (mut low, mut high, mut found) = (0, halves(index + 8)?[0] as u32 as u64, None);
    while low < high {
        let middle = low.midpoint(high);
        let function = halves(index + 12 + 8 * middle)?;
        match function.map(|offset| index.wrapping_add_signed(offset.into())) {
            [start, entry] if start <= address => (low, found) = (middle + 1, Some(entry)),
            _ => high = middle,
        }
    }
    found
}

fn halves(address: u64) -> Option<[i32; 2]> {
    words(address).map(|[word]| [word as i32, (word >> 32) as i32])
}

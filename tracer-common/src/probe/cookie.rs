//! What each probe is told about itself.

use super::CallFrame;

/// Tells the programs what one probe is for. It travels as the link's cookie.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Cookie {
    /// Below 4096.
    pub function: u16,
    pub flags: u32,
    /// What one hit adds to the target's time.
    pub cost_ns: u16,
    /// From 1 to 63, and different for any two links that can see the same call.
    pub link: u8,
    /// Below [`Self::GENERATIONS`], and one more than that of the link which this one replaces.
    pub generation: u8,
    /// With [`Self::MEMORY`]: the argument through which the result is stored, or [`Self::NO_OUTPUT`].
    pub output: u8,
}

impl Cookie {
    /// Count and time the call.
    pub const COUNT: u32 = 1 << 0;
    /// Send a record, to become a single event.
    pub const REPORT: u32 = 1 << 1;
    /// Send a record whatever else applies.
    pub const MEMORY: u32 = 1 << 2;
    /// Send the caller's stack with it.
    pub const STACK: u32 = 1 << 3;
    /// It is `hsa_init`: announce its entry, and send a record.
    pub const INIT: u32 = 1 << 4;
    /// The function's exits are probed too.
    pub const RETURNS: u32 = 1 << 5;
    pub const STATUS: u32 = 1 << 6;
    /// inject-lib counts it where [`super::ProcessControl::inside`] is set.
    pub const HOOKED: u32 = 1 << 7;
    /// Ignore it unless this link is among [`super::ProcessControl::windows`].
    pub const WINDOW: u32 = 1 << 8;
    /// The probe is on the function behind the API table, which the runtime also calls itself.
    pub const BEHIND_TABLE: u32 = 1 << 9;
    /// Its cost goes to [`super::HOT`]; else to [`super::BUSY`] in a window, and to [`super::RARE`] outside one.
    pub const HOT: u32 = 1 << 10;
    /// It has more than six arguments.
    pub const STACK_ARGUMENTS: u32 = 1 << 11;
    /// How it moves a queue's write index: by its second argument,
    pub const ADDS_PACKETS: u32 = 1 << 12;
    /// from its second argument to its third,
    pub const SWAPS_PACKETS: u32 = 1 << 13;
    /// or to its second argument.
    pub const STORES_PACKETS: u32 = 1 << 14;
    /// It is no function, but a [`super::FaultMessage`].
    pub const FAULT: u32 = 1 << 15;
    /// The probe is on another function's export, which leads to the same code behind the table.
    /// The call that is about to arrive there is not one of this function.
    pub const TWIN: u32 = 1 << 16;
    /// It is called often and returns soon, so its frames are kept apart, and used again.
    pub const BRIEF: u32 = 1 << 17;
    /// The probe is on a `ret` by which the function may return, and not on its entry.
    pub const EXIT: u32 = 1 << 18;

    pub const GENERATIONS: u8 = 64;
    pub const NO_OUTPUT: u8 = 15;

    pub const fn has(self, flags: u32) -> bool {
        self.flags & flags != 0
    }

    pub const fn pack(self) -> u64 {
        self.function as u64
            | (self.flags as u64) << 12
            | (self.cost_ns as u64) << 32
            | (self.link as u64) << 48
            | (self.generation as u64) << 54
            | (self.output as u64) << 60
    }

    pub const fn unpack(word: u64) -> Self {
        Self {
            function: word as u16 & 0xfff,
            flags: word as u32 >> 12,
            cost_ns: (word >> 32) as u16,
            link: (word >> 48) as u8 & 0x3f,
            generation: (word >> 54) as u8 & 0x3f,
            output: (word >> 60) as u8,
        }
    }

    /// Whether a call can reach this probe after it has reached the one that made `frame`.
    ///
    /// A call passes an export before the code behind the table. On one instruction, Linux runs
    /// the newest link first, and an open window is newer than any other link.
    #[inline(always)]
    pub const fn runs_after(self, frame: &CallFrame) -> bool {
        let was_behind_table = frame.flags & Self::BEHIND_TABLE != 0;
        if self.has(Self::BEHIND_TABLE) != was_behind_table {
            return !was_behind_table;
        }
        let newer_by = self.generation.wrapping_sub(frame.generation as u8) % Self::GENERATIONS;
        let is_newer = newer_by != 0 && newer_by < Self::GENERATIONS / 2;
        !self.has(Self::WINDOW)
            && frame.flags & Self::TWIN == 0
            && (frame.flags & Self::WINDOW != 0 || !is_newer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cookie(flags: u32, generation: u8) -> Cookie {
        Cookie {
            flags,
            generation,
            ..Cookie::default()
        }
    }

    fn frame_of(cookie: Cookie) -> CallFrame {
        CallFrame {
            flags: cookie.flags,
            generation: cookie.generation.into(),
            ..CallFrame::default()
        }
    }

    #[test]
    fn every_bit_belongs_to_one_field() {
        for word in (0..64).map(|bit| 1 << bit) {
            assert_eq!(Cookie::unpack(word).pack(), word);
        }
        let full = Cookie::unpack(u64::MAX);
        assert_eq!(
            (full.link, full.generation + 1, full.output),
            (63, Cookie::GENERATIONS, Cookie::NO_OUTPUT)
        );
    }

    #[test]
    fn a_call_reaches_the_export_first_and_there_the_newest_link() {
        for old in 0..Cookie::GENERATIONS {
            let new = (old + 1) % Cookie::GENERATIONS;
            let in_order = [
                cookie(Cookie::WINDOW, 0),
                cookie(0, new),
                cookie(0, old),
                cookie(Cookie::BEHIND_TABLE | Cookie::WINDOW, 0),
                cookie(Cookie::BEHIND_TABLE, new),
                cookie(Cookie::BEHIND_TABLE, old),
            ];
            for (index, &first) in in_order.iter().enumerate() {
                for &later in &in_order[index + 1..] {
                    assert!(later.runs_after(&frame_of(first)), "{first:?} {later:?}");
                    assert!(!first.runs_after(&frame_of(later)), "{first:?} {later:?}");
                }
            }
        }
    }

    #[test]
    fn no_call_is_in_two_windows_or_at_two_exports() {
        let window = cookie(Cookie::BEHIND_TABLE | Cookie::WINDOW, 0);
        assert!(!window.runs_after(&frame_of(window)));
        let twin = frame_of(cookie(Cookie::TWIN | Cookie::WINDOW, 0));
        assert!(window.runs_after(&twin));
        assert!(!cookie(0, 1).runs_after(&twin));
    }
}

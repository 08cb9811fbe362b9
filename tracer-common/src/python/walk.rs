//! From a thread's state to its frames.

use super::layout::PythonLayout;

/// As much of a code object as a walk reads.
pub const CODE_HEAD_WORDS: usize = 25;

/// From 3.14 the lowest bits of a frame's code pointer are a tag.
const TAG_BITS: u64 = 3;
const OWNED_BY_GENERATOR: u8 = 1;
/// A frame with this owner or a higher one is the interpreter's own, and runs no code.
const OWNED_BY_INTERPRETER: u8 = 3;

/// A way to read an interpreter's memory that fails, and does not fault, at a bad address.
pub trait PythonMemory {
    fn word(&mut self, address: u64) -> Option<u64>;

    fn words(&mut self, address: u64, words: &mut [u64]) -> Option<()>;

    /// The heads of these frames' code objects are about to be read, in order. Gives how many of
    /// them it has prepared for, which is at least one.
    #[inline]
    fn expect(&mut self, places: &[PythonPlace]) -> usize {
        places.len()
    }
}

/// Where one frame stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PythonPlace {
    /// The address of the code object.
    pub code: u64,
    /// Stands for the code object, whose address may have been another's before.
    pub identity: u64,
    /// In bytes from the start of the bytecode; negative before the first instruction.
    pub position: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PythonWalk {
    pub frames: usize,
    /// The outer frames are missing, as there was no room or one made no sense.
    pub is_truncated: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct PythonWalker {
    pub layout: &'static PythonLayout,
    /// The address of `PyCode_Type`.
    pub code_type: u64,
}

impl PythonWalker {
    /// Fills `places` with the frames of the thread that has this state, the innermost first.
    #[inline]
    pub fn walk(
        &self,
        memory: &mut impl PythonMemory,
        state: u64,
        places: &mut [PythonPlace],
    ) -> PythonWalk {
        let mut found = 0;
        let is_whole = self.follow(memory, state, places, &mut found).is_some();
        let (mut frames, mut expected) = (0, 0);
        for index in 0..found {
            if index >= expected {
                expected = index + memory.expect(&places[index..found]);
            }
            match self.check(memory, places[index]) {
                Some(Some(place)) => {
                    places[frames] = place;
                    frames += 1;
                }
                Some(None) => {}
                None => {
                    return PythonWalk {
                        frames,
                        is_truncated: true,
                    };
                }
            }
        }
        PythonWalk {
            frames,
            is_truncated: !is_whole,
        }
    }

    /// A number that tells the innermost frame's code and position, and costs only a few loads.
    #[inline]
    pub fn glance(&self, memory: &mut impl PythonMemory, state: u64) -> Option<u64> {
        let frame = self.innermost(memory, state).filter(|&frame| frame != 0)?;
        let place = self.place_of(memory, frame)?;
        Some(place.code.rotate_left(32) ^ place.position as u64)
    }

    #[inline]
    fn innermost(&self, memory: &mut impl PythonMemory, state: u64) -> Option<u64> {
        let first = memory.word(state.wrapping_add(self.layout.state_frame))?;
        match self.layout.cframe_frame {
            Some(offset) => memory.word(first.wrapping_add(offset)),
            None => Some(first),
        }
    }

    /// `None` unless it reaches the end of the chain. Each place is as [`Self::place_of`] gives it.
    #[inline]
    fn follow(
        &self,
        memory: &mut impl PythonMemory,
        state: u64,
        places: &mut [PythonPlace],
        found: &mut usize,
    ) -> Option<()> {
        let mut frame = self.innermost(memory, state)?;
        // Each frame may come with one of the interpreter's own.
        for _ in 0..2 * places.len() + 2 {
            if frame == 0 {
                return Some(());
            }
            let place = self.place_of(memory, frame)?;
            if place.identity < OWNED_BY_INTERPRETER.into() {
                *places.get_mut(*found)? = place;
                *found += 1;
            }
            frame = memory.word(frame.wrapping_add(self.layout.frame_previous))?;
        }
        None
    }

    /// What the frame itself says. Until it is checked, `identity` is its owner.
    #[inline]
    fn place_of(&self, memory: &mut impl PythonMemory, frame: u64) -> Option<PythonPlace> {
        let layout = self.layout;
        let code = memory.word(frame.wrapping_add(layout.frame_code))? & !TAG_BITS;
        let position = memory.word(frame.wrapping_add(layout.frame_position))?;
        let (position, owner) = match layout.minor {
            9 => (i64::from(position as i32), 0),
            10 => (2 * i64::from(position as i32), 0),
            _ => (
                position.wrapping_sub(code.wrapping_add(layout.code_bytecode)) as i64,
                field(memory, frame, layout.frame_owner)? as u8,
            ),
        };
        Some(PythonPlace {
            code,
            identity: owner.into(),
            position,
        })
    }

    /// `None` if its code is no code object, and `Some(None)` for a frame that has yet to begin,
    /// which Python hides too.
    #[inline]
    fn check(
        &self,
        memory: &mut impl PythonMemory,
        place: PythonPlace,
    ) -> Option<Option<PythonPlace>> {
        let (layout, code) = (self.layout, place.code);
        (field(memory, code, PythonLayout::OBJECT_TYPE)? == self.code_type).then_some(())?;
        let mut identity = code;
        for offset in [
            layout.code_first_line & !7,
            layout.code_serial,
            layout.code_file,
            layout.code_name,
            layout.code_lines,
        ] {
            let word = field(memory, code, offset)?;
            identity = (identity.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        }
        if layout.minor >= 11 && place.identity != OWNED_BY_GENERATOR.into() {
            let first = field(memory, code, layout.code_first_traceable())? as i32;
            if place.position < 2 * i64::from(first) {
                return Some(None);
            }
        }
        Some(Some(PythonPlace { identity, ..place }))
    }
}

/// The bytes from `offset` to the end of its word, as the low ones.
#[inline]
pub(super) fn field(memory: &mut impl PythonMemory, object: u64, offset: u64) -> Option<u64> {
    Some(memory.word(object.wrapping_add(offset & !7))? >> (8 * (offset & 7)))
}

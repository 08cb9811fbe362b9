//! From a thread's state to its frames.

use super::layout::PythonLayout;

/// As much of a code object as a walk reads.
pub const CODE_HEAD_WORDS: usize = 25;

/// From 3.14 the lowest bits of a frame's code pointer are a tag.
const TAG_BITS: u64 = 3;
const OWNED_BY_GENERATOR: u8 = 1;
/// A frame with this owner or a higher one is the interpreter's own, and runs no code.
const OWNED_BY_INTERPRETER: u8 = 3;
const FACTORS: [u64; 5] = [
    0x9e37_79b9_7f4a_7c15,
    0xbf58_476d_1ce4_e5b9,
    0x94d0_49bb_1331_11eb,
    0xa076_1d64_78bd_642f,
    0xe703_7ed1_a0b4_28db,
];

/// A way to read an interpreter's memory that fails, and does not fault, at a bad address.
pub trait PythonMemory {
    fn word(&mut self, address: u64) -> Option<u64>;

    fn words(&mut self, address: u64, words: &mut [u64]) -> Option<()>;

    /// The words at these aligned offsets of an object.
    #[inline(always)]
    fn fields<const N: usize>(&mut self, object: u64, offsets: [u64; N]) -> Option<[u64; N]> {
        let mut words = [0; N];
        for (word, offset) in words.iter_mut().zip(offsets) {
            *word = self.word(object.wrapping_add(offset))?;
        }
        Some(words)
    }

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
        self.check_all(memory, &mut places[..found], is_whole)
    }

    /// The same for frames that a probe has copied, each as its code, its position and the word with
    /// its owner. Only their code objects are read from `memory`.
    pub fn walk_copy(
        &self,
        memory: &mut impl PythonMemory,
        (frames, is_whole): (&[[u64; 3]], bool),
        places: &mut [PythonPlace],
    ) -> PythonWalk {
        let all = frames.iter().map(|&words| self.place_from(words));
        let mut running = all.filter(|it| it.identity < OWNED_BY_INTERPRETER.into());
        let found = (places.iter_mut().zip(&mut running))
            .map(|(to, place)| *to = place)
            .count();
        let is_whole = is_whole && running.next().is_none();
        self.check_all(memory, &mut places[..found], is_whole)
    }

    #[inline(always)]
    fn check_all(
        &self,
        memory: &mut impl PythonMemory,
        places: &mut [PythonPlace],
        is_whole: bool,
    ) -> PythonWalk {
        let found = places.len();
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
        let (place, _) = self.place_of(memory, frame)?;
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
            let (place, previous) = self.place_of(memory, frame)?;
            if place.identity < OWNED_BY_INTERPRETER.into() {
                *places.get_mut(*found)? = place;
                *found += 1;
            }
            frame = previous;
        }
        None
    }

    /// What the frame itself says, and its caller. Until it is checked, `identity` is its owner.
    #[inline(always)]
    fn place_of(&self, memory: &mut impl PythonMemory, frame: u64) -> Option<(PythonPlace, u64)> {
        let layout = self.layout;
        let offsets = [
            layout.frame_code,
            layout.frame_position,
            layout.frame_owner & !7,
            layout.frame_previous,
        ];
        let [code, position, owner, previous] = memory.fields(frame, offsets)?;
        Some((self.place_from([code, position, owner]), previous))
    }

    #[inline(always)]
    fn place_from(&self, [code, position, owner]: [u64; 3]) -> PythonPlace {
        let (layout, code) = (self.layout, code & !TAG_BITS);
        let (position, owner) = match layout.minor {
            9 => (i64::from(position as i32), 0),
            10 => (2 * i64::from(position as i32), 0),
            _ => (
                position.wrapping_sub(code.wrapping_add(layout.code_bytecode)) as i64,
                (owner >> (8 * (layout.frame_owner & 7))) as u8,
            ),
        };
        PythonPlace {
            code,
            identity: owner.into(),
            position,
        }
    }

    /// `None` if its code is no code object, and `Some(None)` for a frame that has yet to begin,
    /// which Python hides too.
    #[inline(always)]
    fn check(
        &self,
        memory: &mut impl PythonMemory,
        place: PythonPlace,
    ) -> Option<Option<PythonPlace>> {
        let (layout, code) = (self.layout, place.code);
        let offsets = [
            PythonLayout::OBJECT_TYPE,
            layout.code_first_traceable(),
            layout.code_first_line & !7,
            layout.code_serial,
            layout.code_file,
            layout.code_name,
            layout.code_lines,
        ];
        let [kind, first, constants @ ..] = memory.fields(code, offsets)?;
        (kind == self.code_type).then_some(())?;
        // Each has a factor of its own, so that no product waits for another.
        let products = (constants.into_iter().zip(FACTORS)).map(|(word, by)| word.wrapping_mul(by));
        let identity = products.fold(code, u64::wrapping_add);
        let is_generator = place.identity == OWNED_BY_GENERATOR.into();
        if layout.minor >= 11 && !is_generator && place.position < 2 * i64::from(first as i32) {
            return Some(None);
        }
        Some(Some(PythonPlace { identity, ..place }))
    }
}

/// The bytes from `offset` to the end of its word, as the low ones.
#[inline]
pub(super) fn field(memory: &mut impl PythonMemory, object: u64, offset: u64) -> Option<u64> {
    Some(memory.word(object.wrapping_add(offset & !7))? >> (8 * (offset & 7)))
}

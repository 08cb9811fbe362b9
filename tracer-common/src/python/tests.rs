//! Walks of made-up memory. The end-to-end tests hold the walker against real interpreters.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const CODE_TYPE: u64 = 0xc0de;
const STATE: u64 = 0x100;
const FRAMES: [u64; 3] = [0x200, 0x280, 0x300];
const CODE: u64 = 0x400;
const STRING: u64 = 0x500;
const TABLE: u64 = 0x580;

struct Heap(Vec<u64>);

impl PythonMemory for Heap {
    fn word(&mut self, address: u64) -> Option<u64> {
        self.0.get(address as usize / 8).copied()
    }

    fn words(&mut self, address: u64, words: &mut [u64]) -> Option<()> {
        words.copy_from_slice(self.0.get(address as usize / 8..)?.get(..words.len())?);
        Some(())
    }

    fn expect(&mut self, _: &[PythonPlace]) -> usize {
        1
    }
}

impl Heap {
    /// Three frames, six bytes into a function `é€` whose line 7 begins at the fifth.
    fn of(layout: &PythonLayout) -> Self {
        let mut heap = Self(vec![0; 200]);
        match layout.cframe_frame {
            Some(offset) => {
                heap.set(STATE + layout.state_frame, 0x80);
                heap.set(0x80 + offset, FRAMES[0]);
            }
            None => heap.set(STATE + layout.state_frame, FRAMES[0]),
        }
        let (position, table): (_, [u8; 8]) = match layout.minor {
            9 => (6, [4, 2, 4, 1, 0, 0, 0, 0]),
            10 => (3, [4, 0, 4, 2, 0, 0, 0, 0]),
            _ => (
                CODE + layout.code_bytecode + 6,
                [0x81, 0, 0xe9, 4, 0xf8, 0xf8, 0xf8, 0xf8],
            ),
        };
        for (frame, previous) in FRAMES.into_iter().zip([FRAMES[1], FRAMES[2], 0]) {
            heap.set(frame + layout.frame_previous, previous);
            heap.set(frame + layout.frame_code, CODE);
            heap.set(frame + layout.frame_position, position);
        }
        for (address, value) in [
            (CODE + 8, CODE_TYPE),
            (CODE + layout.code_first_line, 5),
            (CODE + layout.code_name, STRING),
            (CODE + layout.code_file, STRING),
            (CODE + layout.code_lines, TABLE),
            (STRING + 16, 2),
            (STRING + 32, 1 << 5 | 2 << 2),
            (STRING + layout.other_characters, 0x20ac_00e9),
            (TABLE + 16, 8),
            (TABLE + 32, u64::from_le_bytes(table)),
        ] {
            heap.set(address, value);
        }
        heap
    }

    fn set(&mut self, address: u64, value: u64) {
        self.0[address as usize / 8] = value << (8 * (address % 8));
    }

    /// The name and line of each frame, and whether some are missing.
    fn stack(&mut self, layout: &'static PythonLayout) -> (Vec<(String, Option<u32>)>, bool) {
        let walker = PythonWalker {
            layout,
            code_type: CODE_TYPE,
        };
        walker.glance(self, STATE);
        let mut places = [PythonPlace::default(); 8];
        let walk = walker.walk(self, STATE, &mut places);
        let describe = |place: &PythonPlace| {
            let mut words = vec![0; MAX_CODE_WORDS];
            let length = walker.copy_code(self, place.code, &mut words)?;
            let code = CodeCopy::parse(&words[..length]).unwrap();
            let name = code.name.chars().collect();
            Some((name, code.line(layout, place.position)))
        };
        let frames = places[..walk.frames].iter().filter_map(describe);
        (frames.collect(), walk.is_truncated)
    }
}

#[test]
fn a_frame_that_makes_no_sense_ends_the_stack_and_a_circle_fills_it() {
    let frames = |count| vec![("é€".to_owned(), Some(7)); count];
    for layout in PythonLayout::KNOWN {
        assert_eq!(PythonLayout::of(layout.minor.into()), Some(layout));
        assert_eq!(Heap::of(layout).stack(layout), (frames(3), false));
        for (address, value, left) in [
            (FRAMES[1] + layout.frame_previous, 1 << 40, 2),
            (FRAMES[1] + layout.frame_code, STRING, 1),
            (FRAMES[2] + layout.frame_previous, FRAMES[0], 8),
        ] {
            let mut heap = Heap::of(layout);
            heap.set(address, value);
            assert_eq!(heap.stack(layout), (frames(left), true), "{layout:?}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1024,
        rng_seed: RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_damage_gives_a_stack_of_bounded_length(
        layout in 0..PythonLayout::KNOWN.len(),
        damage in prop::collection::vec(
            (16..184_usize, prop_oneof![0..1600_u64, any::<u64>(), Just(u64::MAX)]),
            1..24,
        ),
    ) {
        let layout = &PythonLayout::KNOWN[layout];
        let mut heap = Heap::of(layout);
        damage.into_iter().for_each(|(word, value)| heap.0[word] = value);
        prop_assert!(heap.stack(layout).0.len() <= 8);
    }

    #[test]
    fn any_copy_is_refused_or_gives_text_of_its_own_length(
        words in prop::collection::vec(
            prop_oneof![(0..5_u64, 0..24_u64).prop_map(|(w, n)| w << 32 | n), any::<u64>()],
            0..12,
        ),
        position in -2..64_i64,
    ) {
        if let Some(code) = CodeCopy::parse(&words) {
            prop_assert!(code.name.chars().chain(code.file.chars()).count() <= 8 * words.len());
            for layout in PythonLayout::KNOWN {
                prop_assert_ne!(code.line(layout, position), Some(0));
            }
        }
    }
}

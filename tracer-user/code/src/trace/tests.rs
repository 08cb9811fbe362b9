use proptest::prelude::*;

use super::*;
use crate::disassembler::Disassembled;

const FAMILIES: [(&str, u64); 4] = [
    ("gfx942", 0x11 | 0xf << 16),
    ("gfx1030", 0x11 | 2 << 7),
    ("gfx1100", 0x11 | 3 << 7),
    ("gfx1201", 0x11 | 4 << 7),
];

/// A loop of two instructions, and the end.
fn code() -> KernelCode {
    let texts = ["v_nop", "s_delay_alu 0", "s_cbranch_scc1 65533", "s_endpgm"];
    let instructions = (0..).step_by(4).zip(texts);
    let instructions = instructions.map(|(offset, text)| Disassembled {
        offset,
        text: text.to_owned(),
    });
    let words = [0, 0, 0xfffd_u32, 0].map(u32::to_le_bytes);
    KernelCode::new(0x100, words.as_flattened(), &Vec::from_iter(instructions))
}

fn read(gfx: &str, bytes: &[u8]) -> TraceProfile {
    let (code, gfx) = (code(), gfx.to_owned());
    let mut tally = TraceTally::new(
        TraceProfile {
            gfx,
            ..TraceProfile::default()
        },
        Some(&code),
    );
    tally.add(bytes);
    tally.finish()
}

/// One wave of gfx11, whose branch has these types. Its vector instruction takes three cycles.
fn trace(branches: &[u64]) -> Vec<u8> {
    let turns = branches
        .iter()
        .flat_map(|kind| [(0b011 | 3 << 3, 3), (0b010 | 1 << 4 | kind << 13, 5)]);
    let tokens = [(FAMILIES[2].1, 16), (0b01100, 8)]
        .into_iter()
        .chain(turns)
        .chain([(0b10101, 6)]);
    let nibbles =
        tokens.flat_map(|(token, count)| (0..count).map(move |at| (token >> (4 * at)) as u8 & 0xf));
    Vec::from_iter(nibbles)
        .chunks(2)
        .map(|pair| pair[0] | pair[1] << 4)
        .collect()
}

#[test]
fn a_loop_is_followed_and_a_silent_instruction_passed_over() {
    let profile = read("gfx1100", &trace(&[3, 3, 4]));
    let counts = profile
        .instructions
        .iter()
        .map(|it| [it.address, it.hits, it.cycles, it.stall_cycles]);
    assert_eq!(
        Vec::from_iter(counts),
        [[0x100, 3, 9, 6], [0x108, 3, 3, 0], [0x10c, 1, 0, 0]]
    );
    let dispatch = profile.dispatch;
    assert_eq!(
        (dispatch.waves, dispatch.truncated, dispatch.corrupt),
        (1, false, false)
    );
}

#[test]
fn a_wave_that_the_code_cannot_explain_is_placed_nowhere() {
    let profile = read("gfx1100", &trace(&[3, 0, 4]));
    assert_eq!(
        (profile.instructions.len(), profile.dispatch.unplaced),
        (0, 7)
    );
    assert!(profile.dispatch.corrupt && read("gfx1201", &trace(&[4])).dispatch.corrupt);
}

#[test]
fn a_trace_that_is_cut_anywhere_after_its_header_says_so() {
    let whole = trace(&[3, 4]);
    for length in 9..whole.len() {
        assert!(
            read("gfx1100", &whole[..length]).dispatch.truncated,
            "{length}"
        );
    }
}

#[test]
fn a_trace_that_ends_within_a_pause_after_its_last_wave_is_whole() {
    let bytes = [trace(&[4]), vec![0x01]].concat();
    assert!(!read("gfx1100", &bytes).dispatch.truncated);
}

proptest! {
    #![proptest_config(test_support::seeded())]

    #[test]
    fn any_bytes_give_bounded_counts(family in 0..4_usize, body in prop::collection::vec(any::<u8>(), 0..2000)) {
        let (gfx, header) = FAMILIES[family];
        let profile = read(gfx, &[&header.to_le_bytes()[..], &body].concat());
        let placed: u64 = profile.instructions.iter().map(|it| it.hits).sum();
        prop_assert!(placed + profile.dispatch.unplaced <= 6 * body.len() as u64);
        prop_assert!(profile.dispatch.traced_waves <= profile.dispatch.waves);
        prop_assert!(profile.instructions.iter().all(|it| it.stall_cycles <= it.cycles));
    }
}

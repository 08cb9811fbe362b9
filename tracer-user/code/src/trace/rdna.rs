//! The tokens of gfx10 to gfx12, which are whole nibbles, and typed by a prefix of their low bits.

use super::{Ending, Flow, Token, bits, token_at};
use hsatop_event::WaveSlot;

const HEADER: u64 = 0x11;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Generation {
    Gfx10 = 2,
    Gfx11 = 3,
    Gfx12 = 4,
}

#[derive(Clone, Copy)]
enum Meaning {
    /// It only moves the clock.
    None,
    ShortPause,
    LongPause,
    WaveStart,
    WaveEnd,
    /// With its slot in bits 7 to 11.
    PlainIssue,
    /// Of several slots at once.
    Issues,
    TypedIssue,
}

/// Its meaning, its length in bits, and the first bit and the number of bits of its cycles.
fn form(generation: Generation, token: u64) -> (Meaning, u32, [u32; 2]) {
    let by = |gfx10, gfx11, gfx12| {
        [gfx10, gfx11, gfx12][generation as usize - Generation::Gfx10 as usize]
    };
    match token as u8 {
        it if it & 0b111 == 0b011 => (Meaning::PlainIssue, 12, [3, 3]),
        it if it & 0b111 == 0b010 => (Meaning::TypedIssue, 20, [by(4, 4, 3), 3]),
        it if it & 0xf == 0b0000 => (Meaning::None, 4, [0, 0]),
        it if it & 0xf == 0b1000 => (Meaning::ShortPause, 8, [4, 4]),
        it if it & 0xf == 0b1001 => (Meaning::None, 64, [4, 3]),
        it if it & 0xf == 0b1101 => (Meaning::PlainIssue, 12, [4, 3]),
        it if it & 0xe == 0b1110 => (Meaning::None, 8, [4, 2]),
        it if it & 0x1f == 0b00100 => (Meaning::Issues, 24, [5, 3]),
        it if it & 0x1f == 0b10100 => (Meaning::None, 24, [5, 3]),
        it if it & 0x1f == 0b01100 => (Meaning::WaveStart, 32, [5, 2]),
        it if it & 0x1f == 0b10101 => (Meaning::WaveEnd, 20, [5, 3]),
        it if it & 0x1f == 0b11100 => (Meaning::None, by(48, 48, 40), [5, 2]),
        it if it & 0x1f == 0b00101 => (Meaning::None, by(20, 20, 24), [5, 3]),
        it if it & 0x1f == 0b00110 => (Meaning::None, by(52, 52, 56), [by(5, 5, 7), 3]),
        it if it & 0x1f == 0b10110 => (Meaning::None, by(28, 28, 32), [by(5, 5, 7), 3]),
        0b0110_0001 => (Meaning::None, 24, [8, 3]),
        0b1110_0001 => (Meaning::None, 32, [8, 3]),
        it => match it & 0x7f {
            0b000_0001 => (
                Meaning::LongPause,
                by(64, 48, 64),
                [by(16, 12, 12), by(48, 36, 52)],
            ),
            0b001_0001 => (Meaning::None, 64, [0, 0]),
            0b010_0001 => (Meaning::None, by(64, 72, 72), [8, 3]),
            0b011_0001 => (Meaning::None, by(64, 48, 48), [7, 2]),
            0b101_0001 => (Meaning::None, 24, [7, 9]),
            0b111_0001 => (Meaning::None, 64, [7, 3]),
            _ => (Meaning::None, 4, [0, 0]),
        },
    }
}

pub(super) fn read(gfx: &str, bytes: &[u8], take: &mut impl FnMut(u64, Token)) -> Ending {
    let generation = match gfx.get(..5) {
        Some("gfx10") => Generation::Gfx10,
        Some("gfx11") => Generation::Gfx11,
        _ => Generation::Gfx12,
    };
    let header = token_at(bytes, 0);
    if bits(header, 0, 13) != HEADER | (generation as u64) << 7 {
        return Ending::Foreign;
    }
    let is_gfx12 = generation == Generation::Gfx12;
    let traced = |slot: u64| WaveSlot {
        array: bits(header, 19, 1) as u8,
        cu: bits(header, 15, 3 + u32::from(is_gfx12)) as u8,
        simd: bits(header, 13, 2) as u8,
        slot: slot as u8,
        ..WaveSlot::default()
    };
    let (mut nibble, mut cycle) = (0, 0_u64);
    while nibble < 2 * bytes.len() {
        let token = token_at(bytes, nibble);
        let (meaning, length, [first, count]) = form(generation, token);
        nibble += length as usize / 4;
        if nibble > 2 * bytes.len() {
            // On hardware, a whole trace may end within a token that follows its last wave.
            return if matches!(
                meaning,
                Meaning::None | Meaning::ShortPause | Meaning::LongPause
            ) {
                Ending::Whole
            } else {
                Ending::WithinToken
            };
        }
        let is_clock_mark =
            bits(token, 8, 1) == 0 && bits(token, if is_gfx12 { 7 } else { 9 }, 1) == 1;
        cycle = cycle.saturating_add(match meaning {
            Meaning::LongPause if is_clock_mark && generation > Generation::Gfx10 => 0,
            Meaning::ShortPause => bits(token, first, count) + 4,
            _ => bits(token, first, count),
        });
        let place = |first: u32, slot_bit: u32| WaveSlot {
            array: bits(token, first, 1) as u8,
            simd: bits(token, first + 1, 2) as u8,
            cu: bits(token, first + 3, 3 + u32::from(is_gfx12)) as u8,
            ..traced(bits(token, slot_bit, 5))
        };
        let mut issue = |slot, flow| take(cycle, Token::Issue(traced(slot), flow));
        match meaning {
            Meaning::None | Meaning::ShortPause | Meaning::LongPause => {}
            Meaning::PlainIssue => issue(bits(token, 7, 5), Flow::Straight),
            Meaning::Issues => (0..16)
                .filter(|slot| token >> 8 >> slot & 1 != 0)
                .for_each(|slot| issue(slot, Flow::Straight)),
            Meaning::TypedIssue => {
                let first = if is_gfx12 { 7 } else { 8 };
                let slot = bits(token, first, 5);
                match (bits(token, first + 5, 15 - first), is_gfx12) {
                    (3, _) => issue(slot, Flow::BranchTaken),
                    (4, _) => issue(slot, Flow::BranchNotTaken),
                    // The neighbouring SIMD's use of the memory units that the two share.
                    (0x50..=0x66, false) | (0x50..=0x59 | 0x77 | 0x78 | 0xbc..=0xdd, true) => {}
                    _ => issue(slot, Flow::Straight),
                }
            }
            Meaning::WaveStart => {
                let place = place(7, if is_gfx12 { 15 } else { 13 });
                take(
                    cycle,
                    Token::WaveStart(place, place == traced(place.slot.into())),
                );
            }
            Meaning::WaveEnd => take(cycle, Token::WaveEnd(place(8, 15))),
        }
    }
    Ending::Whole
}

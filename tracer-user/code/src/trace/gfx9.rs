//! The tokens of gfx9, which are typed by their low four bits.

use std::collections::VecDeque;

use super::{Ending, Flow, Token, bits, token_at};
use hsatop_event::WaveSlot;

const HEADER: u64 = 0x11;
const HEADER_BYTES: usize = 8;
/// By type.
const TOKEN_BYTES: [usize; 16] = [2, 8, 8, 4, 2, 6, 2, 2, 2, 2, 2, 8, 6, 4, 8, 6];
const CYCLES_A_STEP: u64 = 4;
const SLOTS: u8 = 10;

const PASSING_TIME: u64 = 0;
const TIMESTAMP: u64 = 1;
const WAVE_START: u64 = 3;
const WAVE_END: u64 = 6;
const INSTRUCTION: u64 = 10;
const ISSUE: u64 = 13;

/// What an issue token says of a wave.
const DESCRIBED_LATER: u64 = 2;
const IMMEDIATE: u64 = 3;

/// A wave's issues and their cycles, from the first whose description has yet to come.
type Undescribed = VecDeque<(u64, Option<Flow>)>;

pub(super) fn read(bytes: &[u8], take: &mut impl FnMut(u64, Token)) -> Ending {
    let header = token_at(bytes, 0);
    if bytes.len() < HEADER_BYTES || bits(header, 0, 13) != HEADER {
        return Ending::Foreign;
    }
    let (simds, cu) = (bits(header, 16, 4), bits(header, 20, 5) as u8);
    let traced = |simd: u64, slot: u64| WaveSlot {
        cu,
        simd: simd as u8,
        slot: slot as u8,
        ..WaveSlot::default()
    };
    // By SIMD and slot.
    let mut issues: [[Undescribed; 16]; 4] = Default::default();
    let (mut at, mut cycle, mut origin) = (HEADER_BYTES, 0_u64, None);
    while at < bytes.len() {
        let token = token_at(bytes, 2 * at);
        let kind = bits(token, 0, 4);
        at += TOKEN_BYTES[kind as usize];
        if at > bytes.len() {
            return Ending::WithinToken;
        }
        cycle = match kind {
            PASSING_TIME => cycle + CYCLES_A_STEP * bits(token, 4, 8),
            TIMESTAMP => {
                let time = (token >> 16) as i64;
                let origin = *origin.get_or_insert(time - cycle as i64);
                cycle.max((time - origin).max(0) as u64)
            }
            _ => cycle + CYCLES_A_STEP * bits(token, 4, 1),
        };
        let place = WaveSlot {
            array: bits(token, 5, 1) as u8,
            cu: bits(token, 6, 4) as u8,
            ..traced(bits(token, 14, 2), bits(token, 10, 4))
        };
        let is_traced = place.cu == cu && place.array == 0 && simds >> place.simd & 1 != 0;
        match kind {
            WAVE_START => take(cycle, Token::WaveStart(place, is_traced)),
            WAVE_END => {
                if is_traced {
                    for (cycle, flow) in
                        issues[usize::from(place.simd)][usize::from(place.slot)].drain(..)
                    {
                        take(cycle, Token::Issue(place, flow.unwrap_or(Flow::Straight)));
                    }
                }
                take(cycle, Token::WaveEnd(place));
            }
            ISSUE => {
                let simd = bits(token, 5, 2);
                for slot in 0..SLOTS {
                    let waiting = &mut issues[simd as usize][usize::from(slot)];
                    match bits(token, 8 + 2 * u32::from(slot), 2) {
                        DESCRIBED_LATER => waiting.push_back((cycle, None)),
                        IMMEDIATE if waiting.is_empty() => take(
                            cycle,
                            Token::Issue(traced(simd, slot.into()), Flow::Straight),
                        ),
                        IMMEDIATE => waiting.push_back((cycle, Some(Flow::Straight))),
                        _ => {}
                    }
                }
            }
            INSTRUCTION => {
                let (simd, slot) = (bits(token, 9, 2), bits(token, 5, 4));
                let waiting = &mut issues[simd as usize][slot as usize];
                if let Some((_, flow)) = waiting.front_mut() {
                    *flow = Some(match bits(token, 11, 5) {
                        12 => Flow::BranchTaken,
                        13 => Flow::BranchNotTaken,
                        _ => Flow::Straight,
                    });
                }
                while let Some((cycle, Some(flow))) = waiting.pop_front_if(|it| it.1.is_some()) {
                    take(cycle, Token::Issue(traced(simd, slot), flow));
                }
            }
            _ => {}
        }
    }
    Ending::Whole
}

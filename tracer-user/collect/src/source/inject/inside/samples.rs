//! The 64 bytes that ROCr's trap handler writes for a sample.

use tracer_common::inside::{PcMethod, SAMPLE_WORDS};

use super::doorbells::ShortPacket;
use hsatop_event::{InstructionType, SampledWave, StallReason, WaveSlot};

/// Its time is still in the runtime's ticks.
pub fn decode(
    words: &[u64; SAMPLE_WORDS],
    gfx: &str,
    method: PcMethod,
) -> (SampledWave, ShortPacket) {
    let &[
        pc,
        exec_mask,
        x_and_y,
        z_and_wave,
        id_and_state,
        more_state,
        at_ns,
        packet,
    ] = words;
    let bits = |word: u64, first: u32, count: u32| (word >> first & ((1 << count) - 1)) as u8;
    let (id, state) = (id_and_state, id_and_state >> 32);
    let [slot, simd, cu, array, engine] = match gfx.starts_with("gfx9") {
        true => [(0, 4), (4, 2), (8, 4), (12, 1), (13, 3)],
        false => [(0, 5), (14, 2), (10, 4), (16, 1), (18, 2)],
    }
    .map(|(first, count)| bits(id, first, count));
    let xcc = bits(z_and_wave, 40, 8);
    let mut wave = SampledWave {
        at_ns,
        method: method.into(),
        pc,
        exec_mask,
        workgroup: [x_and_y, x_and_y >> 32, z_and_wave].map(|it| it as u32),
        wave_in_group: bits(z_and_wave, 32, 6),
        place: WaveSlot {
            xcc,
            engine,
            array,
            cu,
            simd,
            slot,
        },
        valid: method == PcMethod::HostTrap || bits(state, 0, 1) == 1 && bits(state, 26, 1) == 0,
        ..SampledWave::default()
    };
    if method == PcMethod::Stochastic && wave.valid {
        let issued = bits(state, 1, 1) == 1;
        wave.issued = Some(issued);
        wave.instruction_type = InstructionType::ALL
            .get(usize::from(bits(state, 3, 4)))
            .copied()
            .filter(|_| issued);
        wave.stall_reason = (!issued).then_some(StallReason::ALL[usize::from(bits(state, 7, 3))]);
        wave.waves_on_cu = Some(bits(more_state, 0, 6));
        if gfx.starts_with("gfx95") && bits(more_state, 31, 1) == 1 {
            wave.pc = pc.wrapping_sub(8);
        }
    }
    let (doorbell, slot) = (packet >> 32 & 0x3ff, packet & 0x1ff_ffff);
    (wave, ShortPacket { doorbell, slot })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_gfx950_has_a_bit_for_a_pc_that_is_too_high() {
        let words = [0x108, 0, 0, 0, 1 << 32, 1 << 31, 0, 0];
        let pc = |gfx| decode(&words, gfx, PcMethod::Stochastic).0.pc;
        assert_eq!([pc("gfx950"), pc("gfx942")], [0x100, 0x108]);
    }

    proptest! {
        #![proptest_config(test_support::seeded())]

        #[test]
        fn any_sample_either_issued_or_stalled_or_is_invalid(words: [u64; SAMPLE_WORDS]) {
            let (wave, _) = decode(&words, "gfx950", PcMethod::Stochastic);
            let states = [wave.issued == Some(true), wave.stall_reason.is_some(), !wave.valid];
            prop_assert_eq!(states.iter().filter(|it| **it).count(), 1);
        }
    }
}

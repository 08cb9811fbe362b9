//! PC sampling: where a GPU's waves were, at regular moments.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tracer_common::inside::PcMethod;

use super::GpuIndex;
use crate::description::{
    Described, Description, LastingState, Lasts, Packed, PackedKind, Shown, StateRole,
};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum SamplingMethod {
    #[default]
    HostTrap,
    Stochastic,
}

impl From<PcMethod> for SamplingMethod {
    fn from(method: PcMethod) -> Self {
        match method {
            PcMethod::HostTrap => Self::HostTrap,
            PcMethod::Stochastic => Self::Stochastic,
        }
    }
}

impl From<SamplingMethod> for PcMethod {
    fn from(method: SamplingMethod) -> Self {
        match method {
            SamplingMethod::HostTrap => Self::HostTrap,
            SamplingMethod::Stochastic => Self::Stochastic,
        }
    }
}

/// Sampling has started or stopped on a GPU, or so many more samples were lost.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PcSampling {
    pub gpu: Option<GpuIndex>,
    pub method: SamplingMethod,
    /// In the method's unit.
    pub interval: u64,
    pub running: bool,
    pub lost: u64,
    /// Some may be lost uncounted: too many came at once, or the job died with some in its buffer.
    pub may_have_overflowed: bool,
}

impl Described for PcSampling {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(
        // A loss that was restated would be counted again.
        Lasts::As(|it| (it.lost == 0).then(|| LastingState::named(StateRole::Live, &it.gpu))),
        Shown::Nowhere,
    );
}

/// Why a wave did not issue its instruction, in the order of the hardware's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StallReason {
    NoInstruction,
    AluDependency,
    Waitcnt,
    Internal,
    Barrier,
    LostArbitration,
    PipeStalled,
    Other,
}

impl StallReason {
    pub const ALL: [Self; 8] = [
        Self::NoInstruction,
        Self::AluDependency,
        Self::Waitcnt,
        Self::Internal,
        Self::Barrier,
        Self::LostArbitration,
        Self::PipeStalled,
        Self::Other,
    ];
}

/// What a wave issued, in the order of the hardware's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InstructionType {
    Valu,
    Matrix,
    Scalar,
    Texture,
    Lds,
    Flat,
    Export,
    Message,
    Barrier,
    BranchNotTaken,
    BranchTaken,
    Jump,
    Other,
}

impl InstructionType {
    pub const ALL: [Self; 13] = [
        Self::Valu,
        Self::Matrix,
        Self::Scalar,
        Self::Texture,
        Self::Lds,
        Self::Flat,
        Self::Export,
        Self::Message,
        Self::Barrier,
        Self::BranchNotTaken,
        Self::BranchTaken,
        Self::Jump,
        Self::Other,
    ];
}

/// Where on a GPU a wave runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct WaveSlot {
    pub xcc: u8,
    pub engine: u8,
    pub array: u8,
    /// From gfx10, a workgroup processor.
    pub cu: u8,
    pub simd: u8,
    pub slot: u8,
}

/// One wave at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SampledWave {
    pub at_ns: u64,
    pub gpu: Option<GpuIndex>,
    pub method: SamplingMethod,
    /// Those of its dispatch; `None` where the hardware's short forms of them are ambiguous.
    pub queue: Option<u64>,
    pub index: Option<u64>,
    pub pc: u64,
    /// The hash of the binary that held `pc`, and the address within it.
    pub code_object: Option<Arc<str>>,
    pub address: Option<u64>,
    pub exec_mask: u64,
    pub workgroup: [u32; 3],
    pub wave_in_group: u8,
    #[serde(flatten)]
    pub place: WaveSlot,
    /// If not, the hardware marked it as spoilt, and its other fields mean nothing.
    pub valid: bool,
    /// The rest are known only to stochastic sampling.
    pub issued: Option<bool>,
    pub instruction_type: Option<InstructionType>,
    pub stall_reason: Option<StallReason>,
    pub waves_on_cu: Option<u8>,
}

/// A [`SampledWave`], with its numbers as a recording keeps them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "SampledWave", into = "SampledWave")]
pub struct PcSample {
    wave: SampledWave,
    operands: [u64; 7],
}

impl From<SampledWave> for PcSample {
    fn from(wave: SampledWave) -> Self {
        let (at, [x, y, z]) = (wave.place, wave.workgroup.map(u64::from));
        // Zero stands for what is not known.
        let known = |number: Option<u8>| number.map_or(0, |it| it.saturating_add(1));
        let state = [
            known(wave.issued.map(u8::from)),
            known(wave.instruction_type.map(|it| it as u8)),
            known(wave.stall_reason.map(|it| it as u8)),
            known(wave.waves_on_cu),
            (!wave.valid).into(),
            0,
            0,
            0,
        ];
        let place = [
            wave.wave_in_group,
            at.slot,
            at.simd,
            at.cu,
            at.array,
            at.engine,
            at.xcc,
            0,
        ];
        let operands = [
            wave.pc,
            wave.pc.wrapping_sub(wave.address.unwrap_or(0)),
            wave.exec_mask,
            x,
            y | z << 32,
            u64::from_le_bytes(place),
            u64::from_le_bytes(state),
        ];
        Self { wave, operands }
    }
}

impl From<PcSample> for SampledWave {
    fn from(sample: PcSample) -> Self {
        sample.wave
    }
}

impl std::ops::Deref for PcSample {
    type Target = SampledWave;

    fn deref(&self) -> &SampledWave {
        &self.wave
    }
}

impl PcSample {
    fn pack(&self) -> Packed<'_> {
        Packed {
            pattern: PackedKind::PcSample {
                method: self.method,
                code_object: self.code_object.clone(),
                has_queue: self.queue.is_some(),
                has_index: self.index.is_some(),
                operands: self.operands.len() as u8,
            },
            gpu: self.gpu,
            queue: self.queue.unwrap_or(0),
            amount: self.index.unwrap_or(0),
            begin_ns: self.at_ns,
            operands: &self.operands,
            ..Packed::default()
        }
    }

    /// `wave` has the fields that are not among the operands.
    pub(crate) fn unpack(wave: SampledWave, operands: &[u64]) -> Option<Self> {
        let &[pc, base, exec_mask, x, y_and_z, place, state] = operands.first_chunk()?;
        let [wave_in_group, slot, simd, cu, array, engine, xcc, _] = place.to_le_bytes();
        let [issued, kind, reason, waves_on_cu, invalid, ..] =
            state.to_le_bytes().map(|it| it.checked_sub(1));
        let wave = SampledWave {
            pc,
            address: wave.code_object.as_ref().map(|_| pc.wrapping_sub(base)),
            exec_mask,
            workgroup: [x, y_and_z, y_and_z >> 32].map(|it| it as u32),
            wave_in_group,
            place: WaveSlot {
                xcc,
                engine,
                array,
                cu,
                simd,
                slot,
            },
            valid: invalid.is_none(),
            issued: issued.map(|it| it != 0),
            instruction_type: kind
                .and_then(|it| InstructionType::ALL.get(usize::from(it)).copied()),
            stall_reason: reason.and_then(|it| StallReason::ALL.get(usize::from(it)).copied()),
            waves_on_cu,
            ..wave
        };
        Some(wave.into())
    }
}

impl Described for PcSample {
    const DESCRIPTION: Description<Self> =
        Description::<Self>::new(Lasts::No, Shown::Nowhere).packed(Self::pack);
}

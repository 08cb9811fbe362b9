//! The units that a card of gfx11 or later really has, which aqlprofile only guesses.
//!
//! SQ counters are read from each workgroup processor (WGP). A cut-down card has some fused off,
//! different ones on each card, and reading one of those gives the count of another. aqlprofile
//! takes the first few of each array to be the live ones. So it is told of a card on which none is
//! fused off, and the samples of those that are get set to zero. Only the copy of it inside
//! rocprofiler-sdk can be given a map instead.
//!
//! It also knows too few channels of L2 on some models, but reads any that it is asked to.

use tracer_common::counters::{GpuShape, is_rdna3_or_later};

use super::gpu::GpuNode;
use crate::ffi::driver::DeviceInfo;

#[derive(Clone, Debug, PartialEq)]
pub struct Units {
    /// For each engine and each of its two arrays, one bit for each compute unit; a WGP has two.
    live: Vec<[u32; 2]>,
    pub l2_channels: u32,
}

/// In `drm_amdgpu_info_device`, in words.
const CU_BITMAP: usize = 14;
const NUM_TCC_BLOCKS: usize = 63;

impl Units {
    /// `None` before gfx11, or unless the driver's map agrees with the runtime.
    pub fn of(node: &GpuNode) -> Option<Self> {
        is_rdna3_or_later(node.gpu.gfx()).then_some(())?;
        Self::decode(&node.open_render_node()?.device_info()?, &node.gpu)
    }

    fn decode(info: &DeviceInfo, gpu: &GpuShape) -> Option<Self> {
        // The map is four by four, with the fifth engine beside the first.
        let (bitmap, l2_channels) = (&info[CU_BITMAP..], info[NUM_TCC_BLOCKS]);
        let (engines, arrays) = (gpu.shader_engines as usize, gpu.arrays_per_engine as usize);
        (engines <= 8 && arrays <= 2 && l2_channels <= 64).then_some(())?;
        let of_engine = |engine: usize| {
            [0, 1].map(|array| match array < arrays {
                true => bitmap[engine % 4 * 4 + engine / 4 * 2 + array],
                false => 0,
            })
        };
        let live: Vec<_> = (0..engines).map(of_engine).collect();
        let units: u32 = live.as_flattened().iter().map(|it| it.count_ones()).sum();
        (u64::from(units) == gpu.compute_units).then_some(Self { live, l2_channels })
    }

    /// How many WGPs of each array must be read to reach every live one.
    pub fn wgp_span(&self) -> usize {
        let any = self.live.as_flattened().iter().fold(0, |any, it| any | it);
        (u32::BITS - any.leading_zeros()).div_ceil(2) as usize
    }

    pub fn has_wgp(&self, engine: usize, array: usize, wgp: usize) -> bool {
        let units = self.live.get(engine).map_or(0, |arrays| arrays[array]);
        units.unbounded_shr(2 * wgp as u32) & 3 != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_map_is_believed_only_if_it_has_as_many_units_as_the_runtime_says() {
        let mut info: DeviceInfo = [0; _];
        // The first array of engine 0, and the second of engine 5.
        (info[CU_BITMAP], info[CU_BITMAP + 7]) = (0x33f, 0xff);
        let gpu = |compute_units| GpuShape {
            shader_engines: 6,
            arrays_per_engine: 2,
            compute_units,
            ..GpuShape::default()
        };
        let live = Units::decode(&info, &gpu(16)).unwrap();
        assert_eq!(live.wgp_span(), 5);
        let places = [(0, 0, 3), (0, 0, 4), (5, 1, 3), (5, 0, 3)];
        assert_eq!(
            places.map(|(engine, array, wgp)| live.has_wgp(engine, array, wgp)),
            [false, true, true, false]
        );
        assert_eq!(Units::decode(&info, &gpu(18)), None);
    }
}

//! The copies of the blocks that count. From gfx11, SQ is in each workgroup processor (WGP) of two
//! compute units. The gfx1101 is a cut-down card: one WGP in each array is fused off, and not the
//! same on the next card.

use gpusim_machine::gpu::Gpu;

/// Of each XCC.
pub fn l2_channels(gpu: Gpu) -> u32 {
    match gpu.model.gfx {
        "gfx1151" => 8,
        "gfx1100" => 24,
        "gfx908" | "gfx90a" | "gfx1201" => 32,
        _ => 16,
    }
}

/// Of all engines together.
fn arrays(gpu: Gpu) -> u32 {
    gpu.model.shader_engines * gpu.model.arrays_per_engine()
}

/// The places of the live WGPs in an array.
fn live(gpu: Gpu, array: u32) -> impl Iterator<Item = u32> {
    let count = gpu.model.compute_units / 2 / arrays(gpu);
    let is_cut_down = gpu.model.gfx == "gfx1101";
    let fused = is_cut_down.then_some((array + gpu.index as u32) % (count + 1));
    (0..)
        .filter(move |&place| Some(place) != fused)
        .take(count as usize)
}

/// Which of the GPU's live WGPs answers at a place: for one that is fused off, another does.
pub fn answering_wgp(gpu: Gpu, array: u32, place: u32) -> u32 {
    let within = live(gpu, array).position(|live| live == place).unwrap_or(0);
    array * live(gpu, array).count() as u32 + within as u32
}

/// `cu_bitmap` of `drm_amdgpu_info_device`.
pub fn bitmap(gpu: Gpu) -> [[u32; 4]; 4] {
    let mut bitmap = [[0; 4]; 4];
    for array in (0..arrays(gpu)).filter(|_| gpu.model.is_rdna()) {
        let (engine, side) = (array as usize / 2, array as usize % 2);
        bitmap[engine % 4][side + engine / 4 * 2] = live(gpu, array).map(|at| 3 << (2 * at)).sum();
    }
    bitmap
}

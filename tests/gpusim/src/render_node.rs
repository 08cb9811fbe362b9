//! What a process can ask of a render node without libdrm.

use std::fs::{self, File};
use std::io;
use std::os::fd::RawFd;

use gpusim_machine::gpu::Gpu;

use crate::device_files::{self, RENDER_NODE_BYTES};
use crate::driver::{Driver, errno, machine};
use crate::pm4;

/// `None` for any other kind of file.
pub fn gpu_of(fd: RawFd) -> Option<Gpu> {
    let path = fs::read_link(format!("/proc/self/fd/{fd}")).ok()?;
    // A real node is a character device.
    let is_ours = fs::metadata(format!("/proc/self/fd/{fd}")).ok()?.len() == RENDER_NODE_BYTES;
    (is_ours && path.to_str()?.contains("/dev/dri/renderD"))
        .then(|| Driver::get().gpus[device_files::tag_of(fd) as usize])
}

/// The start of `drm_amdgpu_info_device`, by dword.
pub fn device_info(gpu: Gpu) -> Vec<u32> {
    let model = gpu.model;
    let mut info = vec![0; 14];
    (info[0], info[4], info[12]) = (model.device_id, model.family, model.compute_units);
    (info[5], info[6]) = (model.shader_engines / model.xccs, model.arrays_per_engine());
    info.extend(pm4::units::bitmap(gpu).as_flattened());
    info.resize(63, 0);
    info.push(pm4::units::l2_channels(gpu));
    info
}

/// `flock`, without waiting. Each process has files of its own here, where it would share one.
pub fn lock(gpu: Gpu, is_wanted: bool) -> io::Result<()> {
    let locks = &mut Driver::get().lock().shared.locked_nodes;
    locks.remove(&gpu.index);
    if is_wanted {
        let file = File::create(machine().join(format!("out/render-lock-{}", gpu.index)))?;
        file.try_lock().map_err(|_| errno(libc::EWOULDBLOCK))?;
        locks.insert(gpu.index, file);
    }
    Ok(())
}

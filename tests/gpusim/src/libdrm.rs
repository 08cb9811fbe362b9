//! The parts of libdrm that ROCr calls. A device handle is the GPU's index plus one, and a buffer
//! object names a KFD buffer and the GPU that imported it.

#![expect(unsafe_code, reason = "stands in for libdrm")]

use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_int, c_ulong, c_void};
use std::ptr;
use std::sync::{Mutex, PoisonError};

use gpusim_machine::gpu::Gpu;

use crate::clock::TICK_NS;
use crate::device_files;
use crate::driver::Driver;
use crate::interpose::or_errno;

/// `struct amdgpu_gpu_info`, by dword.
type GpuInfo = [u32; 104];
const INFO_FAMILY: usize = 3;
const INFO_IS_APU: usize = 4;
const INFO_COUNTER_KHZ: usize = 18;
const VA_OP_MAP: u32 = 1;
const GEM_MMAP: c_ulong = 1;

struct BufferObject {
    handle: u64,
    gpu: usize,
}

#[repr(C)]
struct ImportResult {
    object: *mut BufferObject,
    size: u64,
}

fn gpu_of(device: usize) -> Gpu {
    Driver::get().gpus[device - 1]
}

#[unsafe(export_name = "drmOpenRender")]
extern "C" fn open_render(minor: c_int) -> c_int {
    or_errno(Driver::get().open_render_node(minor as usize))
}

#[unsafe(export_name = "drmClose")]
unsafe extern "C" fn close(fd: c_int) -> c_int {
    // SAFETY: the caller gives up its descriptor.
    unsafe { libc::close(fd) }
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_device_initialize(
    fd: c_int,
    major: &mut u32,
    minor: &mut u32,
    device: &mut usize,
) -> c_int {
    (*major, *minor) = (3, 59);
    *device = device_files::tag_of(fd) as usize + 1;
    0
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_device_deinitialize(_device: usize) -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_device_get_fd(device: usize) -> c_int {
    Driver::get().files.shared_render_node(device - 1)
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_get_marketing_name(device: usize) -> *const c_char {
    CString::new(gpu_of(device).model.product)
        .unwrap_or_default()
        .into_raw()
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_query_gpu_info(device: usize, info: &mut GpuInfo) -> c_int {
    info.fill(0);
    info[INFO_FAMILY] = gpu_of(device).model.family;
    info[INFO_IS_APU] = gpu_of(device).model.is_apu().into();
    info[INFO_COUNTER_KHZ] = (1_000_000 / TICK_NS) as u32;
    0
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_bo_import(
    device: usize,
    _kind: c_int,
    dmabuf: c_int,
    result: &mut ImportResult,
) -> c_int {
    let handle = device_files::tag_of(dmabuf);
    let Ok(size) = Driver::get()
        .lock()
        .memory
        .buffer(handle)
        .map(|buffer| buffer.size)
    else {
        return -libc::EINVAL;
    };
    let object = Box::into_raw(Box::new(BufferObject {
        handle,
        gpu: device - 1,
    }));
    *result = ImportResult { object, size };
    0
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_bo_free(_object: Option<Box<BufferObject>>) -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_bo_export(object: &BufferObject, _kind: c_int, gem_handle: &mut u32) -> c_int {
    *gem_handle = object.handle as u32;
    0
}

/// `struct amdgpu_bo_metadata`, which belongs to the buffer and not to who imports it.
type Metadata = [u64; 35];
static METADATA: Mutex<BTreeMap<u64, Metadata>> = Mutex::new(BTreeMap::new());

#[repr(C)]
struct BufferInfo {
    size_and_placement: [u64; 4],
    metadata: Metadata,
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_bo_set_metadata(object: &BufferObject, metadata: &Metadata) -> c_int {
    let mut all = METADATA.lock().unwrap_or_else(PoisonError::into_inner);
    all.insert(object.handle, *metadata);
    0
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_bo_query_info(object: &BufferObject, info: &mut BufferInfo) -> c_int {
    let Ok(buffer) = Driver::get().lock().memory.buffer(object.handle) else {
        return -libc::EINVAL;
    };
    let all = METADATA.lock().unwrap_or_else(PoisonError::into_inner);
    *info = BufferInfo {
        size_and_placement: [buffer.size, 0, 0, 0],
        metadata: all.get(&object.handle).copied().unwrap_or([0; _]),
    };
    0
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_bo_cpu_map(object: &BufferObject, address: &mut *mut c_void) -> c_int {
    let driver = Driver::get();
    let Ok(buffer) = driver.lock().memory.buffer(object.handle) else {
        return -libc::EINVAL;
    };
    let (fd, offset) = (
        driver.files.shared_render_node(object.gpu),
        buffer.mmap_offset as i64,
    );
    let (bytes, access) = (buffer.size as usize, libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: a new mapping, where the kernel chooses.
    *address = unsafe { libc::mmap(ptr::null_mut(), bytes, access, libc::MAP_SHARED, fd, offset) };
    if *address == libc::MAP_FAILED {
        -libc::ENOMEM
    } else {
        0
    }
}

#[unsafe(no_mangle)]
extern "C" fn amdgpu_bo_va_op(
    object: &BufferObject,
    offset: u64,
    size: u64,
    address: u64,
    _flags: u64,
    operation: u32,
) -> c_int {
    let memory = &mut Driver::get().lock().memory;
    if operation != VA_OP_MAP {
        memory.unmap(address, object.gpu);
        return 0;
    }
    memory
        .map(object.handle, offset, size, address, object.gpu)
        .map_or(-libc::EINVAL, |()| 0)
}

/// `argument` comes in as a GEM handle, and goes out as its offset in the render node.
#[unsafe(export_name = "drmCommandWriteRead")]
extern "C" fn command(_fd: c_int, command: c_ulong, argument: &mut u64, _size: c_ulong) -> c_int {
    match Driver::get().lock().memory.buffer(*argument & 0xffff_ffff) {
        Ok(buffer) if command == GEM_MMAP => {
            *argument = buffer.mmap_offset;
            0
        }
        _ => -libc::EINVAL,
    }
}

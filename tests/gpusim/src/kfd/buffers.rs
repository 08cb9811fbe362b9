//! The ioctls that allocate, map and share memory.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, process};

use gpusim_machine::gpu::Gpu;

use super::UserArray;
use crate::device_files;
use crate::driver::{Driver, errno};
use crate::memory::Backing;

const UNCACHED: u32 = 1 << 25;

#[repr(C)]
pub struct Allocate {
    address: u64,
    size: u64,
    handle: u64,
    /// For the process's own memory, this arrives holding its CPU address.
    mmap_offset: u64,
    gpu_id: u32,
    flags: u32,
}

pub fn allocate(driver: &Driver, request: &mut Allocate) -> io::Result<()> {
    let gpu = driver.gpu(request.gpu_id)?;
    let backing = match request.flags.trailing_zeros() {
        0 => Backing::Vram,
        1 => Backing::Gtt,
        2 => Backing::User(request.mmap_offset),
        3 => Backing::Doorbells,
        4 => Backing::Registers,
        _ => return Err(errno(libc::EINVAL)),
    };
    if backing == Backing::Vram && request.size > free_vram(driver, gpu) {
        return Err(errno(libc::ENOMEM));
    }
    let memory = &mut driver.lock().memory;
    request.handle = memory.allocate(backing, gpu, request.address, request.size)?;
    if request.flags & UNCACHED != 0 {
        memory.set_uncached(request.handle);
    }
    let buffer = memory.buffer(request.handle)?;
    request.mmap_offset = buffer.mmap_offset;
    if let Some(total) = total_of(driver, backing, gpu) {
        total.fetch_add(buffer.size, Relaxed);
    }
    Ok(())
}

pub fn free(driver: &Driver, handle: &mut u64) -> io::Result<()> {
    let buffer = driver.lock().memory.free(*handle)?;
    if let Some(total) = total_of(driver, buffer.backing, buffer.gpu) {
        total.fetch_sub(buffer.size, Relaxed);
    }
    Ok(())
}

fn total_of(driver: &Driver, backing: Backing, gpu: Gpu) -> Option<&AtomicU64> {
    let status = &driver.status.gpus[gpu.index];
    match backing {
        Backing::Vram => Some(&status.vram_bytes),
        Backing::Gtt => Some(&status.gtt_bytes),
        _ => None,
    }
}

fn free_vram(driver: &Driver, gpu: Gpu) -> u64 {
    gpu.model
        .vram_bytes
        .saturating_sub(driver.status.gpus[gpu.index].vram_bytes.load(Relaxed))
}

#[repr(C)]
pub struct Available {
    bytes: u64,
    gpu_id: u32,
}

pub fn available(driver: &Driver, request: &mut Available) -> io::Result<()> {
    request.bytes = free_vram(driver, driver.gpu(request.gpu_id)?);
    Ok(())
}

#[repr(C)]
pub struct Map {
    handle: u64,
    gpu_ids: UserArray<u32>,
    succeeded: u32,
}

pub fn map(driver: &Driver, request: &mut Map) -> io::Result<()> {
    let memory = &mut driver.lock().memory;
    let buffer = memory.buffer(request.handle)?;
    for gpu_id in request.gpu_ids.items() {
        memory.map(
            request.handle,
            0,
            buffer.size,
            buffer.address,
            driver.gpu(*gpu_id)?.index,
        )?;
    }
    request.succeeded = request.gpu_ids.length;
    Ok(())
}

pub fn unmap(driver: &Driver, request: &mut Map) -> io::Result<()> {
    let memory = &mut driver.lock().memory;
    let buffer = memory.buffer(request.handle)?;
    for gpu_id in request.gpu_ids.items() {
        memory.unmap(buffer.address, driver.gpu(*gpu_id)?.index);
    }
    request.succeeded = request.gpu_ids.length;
    Ok(())
}

#[repr(C)]
pub struct ExportDmabuf {
    handle: u64,
    flags: u32,
    fd: i32,
}

pub fn export_dmabuf(_: &Driver, request: &mut ExportDmabuf) -> io::Result<()> {
    request.fd = device_files::dmabuf(request.handle)?;
    Ok(())
}

#[repr(C)]
pub struct DescribeDmabuf {
    size: u64,
    metadata: u64,
    metadata_bytes: u32,
    gpu_id: u32,
    flags: u32,
    fd: i32,
}

pub fn describe_dmabuf(driver: &Driver, request: &mut DescribeDmabuf) -> io::Result<()> {
    let buffer = (driver.lock().memory).buffer(device_files::tag_of(request.fd))?;
    (request.size, request.metadata_bytes) = (buffer.size, 0);
    request.gpu_id = buffer.gpu.id();
    request.flags = if buffer.backing == Backing::Vram {
        1
    } else {
        2
    };
    Ok(())
}

#[repr(C)]
pub struct ImportDmabuf {
    address: u64,
    handle: u64,
    gpu_id: u32,
    fd: i32,
}

pub fn import_dmabuf(driver: &Driver, request: &mut ImportDmabuf) -> io::Result<()> {
    let (memory, handle) = (&mut driver.lock().memory, device_files::tag_of(request.fd));
    let (gpu, size) = (driver.gpu(request.gpu_id)?, memory.buffer(handle)?.size);
    request.handle = memory.allocate(Backing::Imported(handle), gpu, request.address, size)?;
    Ok(())
}

/// The four dwords by which a buffer is shared.
#[repr(C)]
struct Share {
    handle: u64,
    pid: u64,
}

#[repr(C)]
pub struct ExportIpc {
    handle: u64,
    share: Share,
}

pub fn export_ipc(_: &Driver, request: &mut ExportIpc) -> io::Result<()> {
    request.share = Share {
        handle: request.handle,
        pid: process::id().into(),
    };
    Ok(())
}

#[repr(C)]
pub struct ImportIpc {
    handle: u64,
    address: u64,
    mmap_offset: u64,
    share: Share,
    gpu_id: u32,
}

/// Each process has its own memory file, so only the exporter itself can import.
pub fn import_ipc(driver: &Driver, request: &mut ImportIpc) -> io::Result<()> {
    if request.share.pid != process::id().into() {
        return Err(errno(libc::EINVAL));
    }
    let memory = &mut driver.lock().memory;
    let shared = memory.buffer(request.share.handle)?;
    let backing = Backing::Imported(request.share.handle);
    request.handle = memory.allocate(backing, shared.gpu, request.address, shared.size)?;
    request.mmap_offset = shared.mmap_offset;
    request.gpu_id = shared.gpu.id();
    Ok(())
}

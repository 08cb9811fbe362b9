//! The ioctls that create and change queues.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::aql::AqlQueue;
use crate::bus::Bus;
use crate::driver::{Driver, errno};
use crate::engine::{NOT_RUNG, Queue, Ring};
use crate::memory::doorbell_offset;
use crate::sdma::SdmaQueue;

#[repr(C)]
pub struct Create {
    ring: u64,
    write_pointer: u64,
    read_pointer: u64,
    doorbell_offset: u64,
    ring_bytes: u32,
    gpu_id: u32,
    kind: u32,
    percentage: u32,
    priority: u32,
    id: u32,
    end_of_pipe: [u64; 2],
    save_area: u64,
}

pub fn create(driver: &Driver, request: &mut Create) -> io::Result<()> {
    let gpu = driver.gpu(request.gpu_id)?;
    let mut state = driver.lock();
    let id = (0..=u8::MAX)
        .find(|id| !state.queues.contains_key(id))
        .ok_or_else(|| errno(libc::ENOMEM))?;
    let bytes = request.ring_bytes.into();
    let ring = match request.kind {
        2 => Ring::Aql(AqlQueue::new(
            request.ring,
            bytes,
            request.read_pointer,
            request.save_area,
        )),
        1 | 3 | 4 => Ring::Sdma(SdmaQueue::new(
            id,
            request.ring,
            bytes,
            request.read_pointer,
        )),
        _ => return Err(errno(libc::ENOTSUP)),
    };
    let status = &driver.status.queues[usize::from(id)];
    status
        .kind
        .store(matches!(ring, Ring::Sdma(_)).into(), Relaxed);
    status.ring_bytes.store(request.ring_bytes, Relaxed);
    status.priority.store(request.priority, Relaxed);
    status.cu_mask.store(0, Relaxed);
    status.gpu_id.store(gpu.id(), Release);
    driver.status.queues_created.fetch_add(1, Relaxed);

    Bus::new(&state.memory, gpu.index)
        .doorbell(id)
        .store(NOT_RUNG, Release);
    state.queues.insert(
        id,
        Queue {
            gpu,
            ring,
            is_suspended: request.percentage == 0,
        },
    );
    request.id = id.into();
    request.doorbell_offset = doorbell_offset(gpu) + 8 * u64::from(id);
    Ok(())
}

pub fn destroy(driver: &Driver, id: &mut u32) -> io::Result<()> {
    driver
        .lock()
        .queues
        .remove(&(*id as u8))
        .ok_or_else(|| errno(libc::EINVAL))?;
    driver.status.queues[*id as usize].gpu_id.store(0, Release);
    Ok(())
}

#[repr(C)]
pub struct Update {
    ring: u64,
    id: u32,
    ring_bytes: u32,
    percentage: u32,
    priority: u32,
}

pub fn update(driver: &Driver, request: &mut Update) -> io::Result<()> {
    // The upper bits choose an XCC.
    remap(driver, request.id, Some(request.percentage & 0xff == 0))?;
    let status = &driver.status.queues[request.id as usize];
    status.priority.store(request.priority, Relaxed);
    Ok(())
}

#[repr(C)]
pub struct SetCuMask<'a> {
    id: u32,
    bits: u32,
    mask: &'a u32,
}

pub fn set_cu_mask(driver: &Driver, request: &mut SetCuMask) -> io::Result<()> {
    remap(driver, request.id, None)?;
    let status = &driver.status.queues[request.id as usize];
    status.cu_mask.store(*request.mask, Relaxed);
    Ok(())
}

fn remap(driver: &Driver, id: u32, suspend: Option<bool>) -> io::Result<()> {
    let state = &mut *driver.lock();
    let queue = state
        .queues
        .get_mut(&(id as u8))
        .ok_or_else(|| errno(libc::EINVAL))?;
    queue.is_suspended = suspend.unwrap_or(queue.is_suspended);
    match &mut queue.ring {
        Ring::Aql(aql) => aql
            .remap(Bus::new(&state.memory, queue.gpu.index))
            .map_err(|_| errno(libc::EFAULT)),
        Ring::Sdma(_) => Ok(()),
    }
}

//! `AMDKFD_IOC_RLC_SPM`, of AMD's own driver, which copies the counters' stream to a process.

use std::{io, ptr};

use crate::clock;
use crate::driver::{Driver, errno};

/// The header of each XCC's part of a buffer.
const HEADER_BYTES: usize = 32;
const VERSION: u32 = 4;

#[repr(C)]
pub struct Request {
    buffer: u64,
    bytes: u32,
    operation: u32,
    timeout_ms: u32,
    gpu_id: u32,
    copied: u32,
    has_loss: u32,
}

pub fn control(driver: &Driver, request: &mut Request) -> io::Result<()> {
    if driver.options.upstream_driver {
        return Err(errno(libc::ENOTTY));
    }
    let gpu = driver.gpu(request.gpu_id)?;
    let stream = &mut driver.lock().shared.processors[gpu.index].stream;
    match (request.operation, stream.destination) {
        (0, None) => stream.destination = Some((0, 0)),
        (0, Some(_)) => return Err(errno(libc::EBUSY)),
        (1, Some(_)) => stream.release(),
        (2, Some((earlier, bytes))) => {
            let part_bytes = bytes / gpu.model.xccs as usize / 32 * 32;
            (request.copied, request.has_loss) = (0, 0);
            stream.advance(clock::now_ns());
            for xcc in (0..gpu.model.xccs as usize).filter(|_| earlier != 0) {
                let (data, has_loss) = stream.take(xcc, part_bytes - HEADER_BYTES);
                let header = [VERSION, data.len() as u32, has_loss.into(), 0, 0, 0, 0, 0];
                let part = [header.map(u32::to_le_bytes).as_flattened(), &data].concat();
                let place = (earlier as usize + xcc * part_bytes) as *mut u8;
                // SAFETY: the process has lent this buffer until now, and the part lies within it.
                unsafe { ptr::copy_nonoverlapping(part.as_ptr(), place, part.len()) };
                request.copied += data.len() as u32;
                request.has_loss |= u32::from(has_loss);
            }
            stream.destination = Some((request.buffer, request.bytes as usize));
        }
        _ => return Err(errno(libc::EINVAL)),
    }
    Ok(())
}

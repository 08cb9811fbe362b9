//! `AMDKFD_IOC_PC_SAMPLE`, of AMD's own driver, and the trap handler's data.

use std::io;

use gpusim_machine::gpu::Gpu;

use super::UserArray;
use crate::clock;
use crate::driver::{Driver, errno};
use crate::sampler::{HOST_TRAP, STOCHASTIC};

const REVISION: u32 = 1 << 16 | 5;
const SESSION_ID: u32 = 1;
const POWER_OF_TWO: u64 = 1;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Method {
    interval: u64,
    least: u64,
    most: u64,
    flags: u64,
    method: u32,
    unit: u32,
}

#[repr(C)]
pub struct Request {
    methods: UserArray<Method>,
    operation: u32,
    gpu_id: u32,
    id: u32,
    flags: u32,
    revision: u32,
}

fn methods_of(gpu: Gpu) -> Vec<Method> {
    let method = |method, least, most, flags| Method {
        interval: 0,
        least,
        most,
        flags,
        method,
        unit: method - 1,
    };
    let host_trap = |least| method(HOST_TRAP, least, u64::MAX, 0);
    match gpu.model.gfx {
        "gfx90a" => vec![host_trap(1)],
        "gfx942" | "gfx950" => vec![host_trap(1), method(STOCHASTIC, 256, 1 << 31, POWER_OF_TWO)],
        "gfx1201" => vec![host_trap(512)],
        _ => Vec::new(),
    }
}

pub fn control(driver: &Driver, request: &mut Request) -> io::Result<()> {
    if driver.options.upstream_driver {
        return Err(errno(libc::ENOTTY));
    }
    let gpu = driver.gpu(request.gpu_id)?;
    let offered = methods_of(gpu);
    let sampler = &mut driver.lock().shared.samplers[gpu.index];
    let is_ours = request.id == SESSION_ID && sampler.session.is_some();
    match (request.operation, sampler.started_ns) {
        _ if offered.is_empty() => return Err(errno(libc::EOPNOTSUPP)),
        (0, _) => {
            request.revision = driver.options.sampling_revision.unwrap_or(REVISION);
            match request.methods.items() {
                [] => {}
                room if room.len() < offered.len() => return Err(errno(libc::ENOSPC)),
                room => room[..offered.len()].copy_from_slice(&offered),
            }
            request.methods.length = offered.len() as u32;
        }
        (1, _) => {
            let [wanted] = request.methods.items() else {
                return Err(errno(libc::EINVAL));
            };
            check(driver, &offered, wanted)?;
            sampler.session = Some((wanted.method, wanted.interval));
            request.id = SESSION_ID;
        }
        _ if !is_ours => return Err(errno(libc::EINVAL)),
        (2, None) => sampler.session = None,
        (2, Some(_)) => return Err(errno(libc::EBUSY)),
        (3, None) => sampler.started_ns = Some(clock::now_ns()),
        (4, Some(_)) => sampler.started_ns = None,
        (3 | 4, _) => return Err(errno(libc::EALREADY)),
        _ => return Err(errno(libc::EINVAL)),
    }
    Ok(())
}

fn check(driver: &Driver, offered: &[Method], wanted: &mut Method) -> io::Result<()> {
    let fits = |it: &Method| {
        (it.method, it.unit) == (wanted.method, wanted.unit)
            && (it.least..=it.most).contains(&wanted.interval)
            && (it.flags & POWER_OF_TWO == 0 || wanted.interval.is_power_of_two())
    };
    if driver.options.debugged {
        return Err(errno(libc::EBUSY));
    }
    if !offered.iter().any(fits) {
        return Err(errno(libc::EINVAL));
    }
    match driver.options.sampled_at {
        Some(interval) if interval != wanted.interval => {
            wanted.interval = interval;
            Err(errno(libc::EEXIST))
        }
        _ => Ok(()),
    }
}

#[repr(C, packed(4))]
pub struct TrapHandler {
    code: u64,
    data: u64,
    gpu_id: u32,
}

pub fn set_trap_handler(driver: &Driver, handler: &mut TrapHandler) -> io::Result<()> {
    let gpu = driver.gpu(handler.gpu_id)?;
    driver.lock().shared.samplers[gpu.index].trap_data = handler.data;
    Ok(())
}

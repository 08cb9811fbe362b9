//! KFD's ioctls, as in `linux/kfd_ioctl.h`. A structure here may stop short of the kernel's,
//! whose size varies by version.

#![expect(
    unsafe_code,
    reason = "the arguments are C structures, some with pointers"
)]

mod buffers;
mod profiler;
mod queues;
mod sampling;
mod smi;
mod stream;

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, slice};

use crate::clock;
use crate::driver::{Driver, errno};
use crate::events::{Awaited, Events};

/// An array that the caller of an ioctl lends for its duration, with its length.
#[repr(C, packed(4))]
struct UserArray<T> {
    pointer: *mut T,
    length: u32,
}

impl<T> UserArray<T> {
    fn items(&mut self) -> &mut [T] {
        match self.length {
            0 => &mut [],
            // SAFETY: one exists only within an ioctl's argument, whose caller vouches for it.
            length => unsafe { slice::from_raw_parts_mut(self.pointer, length as usize) },
        }
    }
}

/// # Safety
/// `argument` points to the structure that belongs to `number`.
pub unsafe fn ioctl(number: u8, argument: *mut c_void) -> io::Result<()> {
    macro_rules! call {
        ($handler:expr) => {
            // SAFETY: each handler takes the structure of its number.
            $handler(Driver::get(), unsafe { &mut *argument.cast() })
        };
    }
    match number {
        0x01 => call!(get_version),
        0x02 => call!(queues::create),
        0x03 => call!(queues::destroy),
        0x05 => call!(get_clock_counters),
        0x07 => call!(queues::update),
        0x08 => call!(create_event),
        0x09 => call!(destroy_event),
        0x0a => call!(set_event),
        0x0b => call!(reset_event),
        0x0c => call!(wait_events),
        0x13 => call!(sampling::set_trap_handler),
        0x14 => call!(get_apertures),
        0x15 => call!(acquire_vm),
        0x16 => call!(buffers::allocate),
        0x17 => call!(buffers::free),
        0x18 => call!(buffers::map),
        0x19 => call!(buffers::unmap),
        0x1a => call!(queues::set_cu_mask),
        0x1c => call!(buffers::describe_dmabuf),
        0x1d => call!(buffers::import_dmabuf),
        // SAFETY: as above. A monitor that asks only for events needs no GPU.
        0x1f => smi::subscribe(unsafe { &mut *argument.cast() }),
        0x21 => call!(set_xnack_mode),
        0x23 => call!(buffers::available),
        0x24 => call!(buffers::export_dmabuf),
        0x25 => call!(enable_runtime),
        0x80 => call!(buffers::import_ipc),
        0x81 => call!(buffers::export_ipc),
        0x84 => call!(stream::control),
        0x85 => call!(sampling::control),
        0x86 => call!(profiler::control),
        // Memory policy, scratch address and tiling change nothing here.
        0x04 | 0x11 | 0x12 => Ok(()),
        _ => Err(errno(libc::EINVAL)),
    }
}

fn get_version(_: &Driver, version: &mut [u32; 2]) -> io::Result<()> {
    *version = [1, 16];
    Ok(())
}

fn get_clock_counters(_: &Driver, [gpu, cpu, system, frequency]: &mut [u64; 4]) -> io::Result<()> {
    let now = clock::now_ns();
    (*gpu, *cpu, *system, *frequency) = (clock::ticks(now), now, now, 1_000_000_000);
    Ok(())
}

fn set_xnack_mode(_: &Driver, enabled: &mut i32) -> io::Result<()> {
    if *enabled > 0 {
        return Err(errno(libc::EPERM));
    }
    *enabled = 0;
    Ok(())
}

#[repr(C)]
struct EnableRuntime {
    debugger_list: u64,
    mode: u32,
    capabilities: u32,
}

fn enable_runtime(driver: &Driver, request: &mut EnableRuntime) -> io::Result<()> {
    (driver.is_runtime_enabled).store(request.mode & 1 != 0, Relaxed);
    request.capabilities = 0;
    Ok(())
}

fn acquire_vm(driver: &Driver, [_drm_fd, gpu_id]: &mut [u32; 2]) -> io::Result<()> {
    driver.status.gpus[driver.gpu(*gpu_id)?.index]
        .is_open
        .store(true, Relaxed);
    Ok(())
}

/// Each has a base and a limit.
#[repr(C)]
struct Apertures {
    lds: [u64; 2],
    scratch: [u64; 2],
    gpuvm: [u64; 2],
    gpu_id: u32,
}

fn get_apertures(driver: &Driver, list: &mut UserArray<Apertures>) -> io::Result<()> {
    let four_gib_at = |base: u64| [base, base + u64::from(u32::MAX)];
    for (apertures, gpu) in list.items().iter_mut().zip(driver.visible_gpus()) {
        *apertures = Apertures {
            lds: four_gib_at(1 << 48),
            scratch: four_gib_at(1 << 49),
            gpuvm: [0x10000, (1 << 47) - 1],
            gpu_id: gpu.id(),
        };
    }
    list.length = driver.visible_gpus().count() as u32;
    Ok(())
}

#[repr(C)]
struct CreateEvent {
    page_offset: u64,
    trigger_data: u32,
    kind: u32,
    auto_reset: u32,
    node: u32,
    id: u32,
    slot: u32,
}

fn create_event(driver: &Driver, event: &mut CreateEvent) -> io::Result<()> {
    event.id = driver.events.create(event.kind, event.auto_reset != 0)?;
    let has_mailbox = Events::has_mailbox(event.kind);
    // KFD_MMAP_TYPE_EVENTS. The runtime supplied the page, and only tests this for zero.
    event.page_offset = if has_mailbox { 2 << 62 } else { 0 };
    event.slot = if has_mailbox { event.id } else { 0 };
    event.trigger_data = event.id;
    Ok(())
}

fn destroy_event(driver: &Driver, id: &mut u32) -> io::Result<()> {
    driver.events.destroy(*id);
    Ok(())
}

fn set_event(driver: &Driver, id: &mut u32) -> io::Result<()> {
    driver.events.set(*id);
    Ok(())
}

fn reset_event(driver: &Driver, id: &mut u32) -> io::Result<()> {
    driver.events.reset(*id);
    Ok(())
}

#[repr(C)]
struct WaitEvents {
    events: UserArray<Awaited>,
    for_all: u32,
    timeout_ms: u32,
    timed_out: u32,
}

fn wait_events(driver: &Driver, wait: &mut WaitEvents) -> io::Result<()> {
    // The value that means no limit comes to 49 days.
    let timeout = Duration::from_millis(wait.timeout_ms.into());
    let completed = driver
        .events
        .wait(wait.events.items(), wait.for_all != 0, timeout)?;
    wait.timed_out = (!completed).into();
    Ok(())
}

//! `aql_profile_v2.h`.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::{ptr, slice};

use crate::recording::Recording;
use crate::replay::{Event, Packet, Replay, populate, room};
use crate::{ERROR, INVALID_ARGUMENT, SUCCESS, Status, block_info};

const OUTPUT_FLAGS: u32 = 0x0b;
const COMMAND_FLAGS: u32 = 0x13;

#[repr(C)]
struct AgentInfo {
    gfx: *const c_char,
    topology: [u32; 4],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct PmcEvent {
    instance: u32,
    id: u32,
    flags: u32,
    block: u32,
}

#[repr(C)]
struct Profile {
    agent: u64,
    events: *const PmcEvent,
    count: u32,
}

type Allocate = extern "C" fn(*mut *mut u8, u64, u32, usize) -> Status;
type Free = extern "C" fn(*mut u8, usize);
type Copy = extern "C" fn(*mut u8, *const u8, usize, usize) -> Status;
type Deliver = extern "C" fn(PmcEvent, u64, u64, usize) -> Status;

struct Set {
    replay: Replay,
    events: Vec<PmcEvent>,
    /// Output and commands.
    buffers: [usize; 2],
    free: Free,
    user: usize,
}

/// Every agent gets the tables of the first, as in the real library.
static FIRST_GPU: OnceLock<Option<&Recording>> = OnceLock::new();
static NEXT_HANDLE: AtomicU64 = AtomicU64::new(1);

fn sets() -> MutexGuard<'static, BTreeMap<u64, Set>> {
    static SETS: Mutex<BTreeMap<u64, Set>> = Mutex::new(BTreeMap::new());
    SETS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn gpu() -> Option<&'static Recording> {
    *FIRST_GPU.get()?
}

impl Profile {
    unsafe fn events(&self) -> &[PmcEvent] {
        match self.count {
            0 => &[],
            count => unsafe { slice::from_raw_parts(self.events, count as usize) },
        }
    }
}

/// An unknown GPU is registered too, and every later call for it fails.
#[unsafe(no_mangle)]
unsafe extern "C" fn aqlprofile_register_agent(handle: &mut u64, agent: &AgentInfo) -> Status {
    let recording = Recording::of(unsafe { CStr::from_ptr(agent.gfx) }.to_bytes());
    FIRST_GPU.get_or_init(|| recording.filter(|recording| recording.topology == agent.topology));
    *handle = 0;
    SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn aqlprofile_register_agent_info(
    handle: &mut u64,
    agent: &AgentInfo,
    version: u32,
) -> Status {
    match version {
        1 | 2 => unsafe { aqlprofile_register_agent(handle, agent) },
        _ => INVALID_ARGUMENT,
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn aqlprofile_get_pmc_info(
    profile: &Profile,
    attribute: u32,
    value: *mut (),
) -> Status {
    let block = unsafe { profile.events() }.first().map(|event| event.block);
    gpu().map_or(ERROR, |gpu| unsafe {
        block_info(gpu, attribute, block, value)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn aqlprofile_pmc_create_packets(
    handle: &mut u64,
    packets: &mut [Packet; 3],
    profile: Profile,
    allocate: Allocate,
    free: Free,
    copy: Copy,
    user: usize,
) -> Status {
    let events = unsafe { profile.events() }.to_vec();
    let plain = |&PmcEvent {
                     block,
                     instance,
                     id,
                     flags,
                 }: &_| {
        (flags == 0).then_some(Event {
            block,
            instance,
            id,
        })
    };
    let plain = events.iter().map(plain).collect::<Option<_>>();
    let Some((gpu, replay)) = gpu()
        .zip(plain)
        .and_then(|(gpu, plain)| Some((gpu, Replay::new(gpu, plain)?)))
    else {
        return ERROR;
    };
    let [mut output, mut buffer] = [ptr::null_mut(); 2];
    if allocate(&mut output, gpu.output_bytes as u64, OUTPUT_FLAGS, user) != SUCCESS {
        return ERROR;
    }
    let commands = replay.commands(output as u64);
    let bytes: usize = commands.iter().map(|stream| room(stream)).sum();
    if allocate(&mut buffer, bytes as u64, COMMAND_FLAGS, user) != SUCCESS {
        return ERROR;
    }
    let mut next = buffer;
    for (stream, packet) in commands.iter().zip(packets) {
        copy(next, stream.as_ptr().cast(), size_of_val(&stream[..]), user);
        populate(packet, next as u64, stream.len());
        next = next.wrapping_add(room(stream));
    }
    *handle = NEXT_HANDLE.fetch_add(1, Ordering::Relaxed);
    let buffers = [output as usize, buffer as usize];
    sets().insert(
        *handle,
        Set {
            replay,
            events,
            buffers,
            free,
            user,
        },
    );
    SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn aqlprofile_pmc_iterate_data(
    handle: u64,
    deliver: Deliver,
    user: usize,
) -> Status {
    let sets = sets();
    let Some(set) = sets.get(&handle) else {
        return INVALID_ARGUMENT;
    };
    let mut statuses = set.replay.samples().map(|(place, sample)| {
        let value = unsafe { ((set.buffers[0] + sample.offset) as *const u64).read() };
        deliver(set.events[place], sample.id, value, user)
    });
    statuses
        .find(|&status| status != SUCCESS)
        .unwrap_or(SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn aqlprofile_pmc_delete_packets(handle: u64) {
    if let Some(set) = sets().remove(&handle) {
        set.buffers
            .into_iter()
            .for_each(|buffer| (set.free)(buffer as *mut u8, set.user));
    }
}

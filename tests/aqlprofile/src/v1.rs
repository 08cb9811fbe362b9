//! `hsa_ven_amd_aqlprofile.h`.

use std::ffi::CStr;
use std::sync::Once;
use std::{mem, slice};

use crate::recording::Recording;
use crate::replay::{Event, Packet, Replay, populate, room};
use crate::{ERROR, INVALID_ARGUMENT, SUCCESS, Status, block_info};

const INFO_COMMAND_BUFFER_SIZE: u32 = 0;
const INFO_PMC_DATA_SIZE: u32 = 1;
const INFO_PMC_DATA: u32 = 2;

#[repr(C)]
struct Buffer {
    address: *mut u8,
    bytes: u32,
}

#[repr(C)]
struct Profile {
    agent: u64,
    kind: u32,
    /// Block, instance and id.
    events: *const [u32; 3],
    count: u32,
    parameters: *const (),
    parameter_count: u32,
    output: Buffer,
    commands: Buffer,
}

#[repr(C)]
struct Data {
    sample: u32,
    padding: u32,
    event: [u32; 3],
    value: u64,
}

/// A function of the runtime, to which the real library is linked.
unsafe fn runtime<F>(name: &CStr) -> F {
    let flags = libc::RTLD_NOW | libc::RTLD_NOLOAD;
    unsafe {
        mem::transmute_copy(&libc::dlsym(
            libc::dlopen(c"libhsa-runtime64.so.1".as_ptr(), flags),
            name.as_ptr(),
        ))
    }
}

/// On its first use the real library has the runtime load it again by name, or else aborts.
fn require_extension_table() {
    const AQLPROFILE: u16 = 0x202;
    type GetTable = extern "C" fn(u16, u16, usize, &mut [usize; 13]) -> Status;
    let get_table: GetTable = unsafe { runtime(c"hsa_system_get_major_extension_table") };
    if get_table(AQLPROFILE, 1, size_of::<[usize; 13]>(), &mut [0; 13]) != SUCCESS {
        std::process::abort();
    }
}

impl Profile {
    fn gpu(&self) -> Option<&'static Recording> {
        static FIRST_USE: Once = Once::new();
        FIRST_USE.call_once(require_extension_table);
        let get_info: extern "C" fn(u64, u32, &mut [u8; 64]) -> Status =
            unsafe { runtime(c"hsa_agent_get_info") };
        let mut name = [0; 64];
        get_info(self.agent, 0, &mut name);
        Recording::of(CStr::from_bytes_until_nul(&name).ok()?.to_bytes())
    }

    fn events(&self) -> &[[u32; 3]] {
        match self.count {
            0 => &[],
            count => unsafe { slice::from_raw_parts(self.events, count as usize) },
        }
    }

    fn replay(&self) -> Option<Replay> {
        let events = self.events().iter().map(|&[block, instance, id]| Event {
            block,
            instance,
            id,
        });
        Replay::new(self.gpu()?, events.collect())
    }

    /// Writes the start, stop or read commands to their place, and a packet that runs them.
    fn build(&self, stream: usize, packet: *mut Packet) -> Status {
        let Some(commands) = self
            .replay()
            .map(|replay| replay.commands(self.output.address as u64))
        else {
            return ERROR;
        };
        let offset = commands[..stream].iter().map(|earlier| room(earlier)).sum();
        let (words, place) = (
            &commands[stream],
            self.commands.address.wrapping_add(offset),
        );
        unsafe {
            place.cast::<u32>().copy_from(words.as_ptr(), words.len());
            populate(&mut *packet, place as u64, words.len());
        }
        SUCCESS
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_ven_amd_aqlprofile_version_major() -> u32 {
    2
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hsa_ven_amd_aqlprofile_get_info(
    profile: &Profile,
    attribute: u32,
    value: *mut (),
) -> Status {
    let Some(gpu) = profile.gpu() else {
        return ERROR;
    };
    // The real library's guesses, which are too small for most requests.
    let guess = match attribute {
        INFO_COMMAND_BUFFER_SIZE => 0x2000,
        INFO_PMC_DATA_SIZE => 0x1800,
        _ => {
            return unsafe {
                block_info(
                    gpu,
                    attribute,
                    profile.events().first().map(|event| event[0]),
                    value,
                )
            };
        }
    };
    unsafe { value.cast::<u32>().write(guess) };
    SUCCESS
}

/// Given no buffers, it only says how large they have to be.
#[unsafe(no_mangle)]
extern "C" fn hsa_ven_amd_aqlprofile_start(profile: &mut Profile, packet: *mut Packet) -> Status {
    let Some((gpu, replay)) = profile.gpu().zip(profile.replay()) else {
        return ERROR;
    };
    let command_bytes = replay.commands(0).iter().map(|stream| room(stream)).sum();
    for (buffer, needed) in [
        (&mut profile.output, gpu.output_bytes),
        (&mut profile.commands, command_bytes),
    ] {
        if (buffer.bytes as usize) < needed {
            buffer.bytes = needed as u32;
            if !buffer.address.is_null() {
                return INVALID_ARGUMENT;
            }
        }
    }
    if profile.commands.address.is_null() {
        SUCCESS
    } else {
        profile.build(0, packet)
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_ven_amd_aqlprofile_stop(profile: &Profile, packet: *mut Packet) -> Status {
    profile.build(1, packet)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_ven_amd_aqlprofile_read(profile: &Profile, packet: *mut Packet) -> Status {
    profile.build(2, packet)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_ven_amd_aqlprofile_iterate_data(
    profile: &Profile,
    deliver: extern "C" fn(u32, &Data, usize) -> Status,
    user: usize,
) -> Status {
    let Some(replay) = profile.replay() else {
        return ERROR;
    };
    let mut statuses = replay.samples().map(|(place, sample)| {
        let value = unsafe {
            profile
                .output
                .address
                .add(sample.offset)
                .cast::<u64>()
                .read()
        };
        let data = Data {
            sample: sample.id as u32,
            padding: 0,
            event: profile.events()[place],
            value,
        };
        deliver(INFO_PMC_DATA, &data, user)
    });
    statuses
        .find(|&status| status != SUCCESS)
        .unwrap_or(SUCCESS)
}

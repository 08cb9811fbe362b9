//! `hsa_ven_amd_aqlprofile.h`, for the libraries of before ROCm 6.2.

use std::ptr;
use std::sync::OnceLock;

use tracer_common::counters::GpuShape;
use tracer_common::hsa::attribute::agent;
use tracer_common::hsa::packet::Packet;

use super::file::LibraryFile;
use super::types::{CounterEvent, Packets, SampleLayout, locate, number_words};
use crate::ffi::rocr::call::hsa;
use crate::ffi::rocr::{Alive, Arena, Buffer, KeptAgent, Life};

const COMMAND_BUFFER_SIZE: u32 = 0;
const PMC_DATA_SIZE: u32 = 1;

/// The life of the runtime in which the library was first used. It lists the agents once, and
/// crashes on one that it does not know.
static FIRST_LIFE: OnceLock<Life> = OnceLock::new();

/// Block, instance and id.
type ShortEvent = [u32; 3];

#[derive(Default)]
#[repr(C)]
struct Descriptor {
    address: u64,
    bytes: u32,
}

#[repr(C)]
struct Profile {
    agent: u64,
    /// Zero for counters.
    kind: u32,
    events: *const ShortEvent,
    count: u32,
    parameters: *const [u32; 2],
    parameter_count: u32,
    output: Descriptor,
    commands: Descriptor,
}

/// `hsa_ven_amd_aqlprofile_info_data_t`.
#[repr(C)]
struct Data {
    sample: u32,
    padding: u32,
    event: ShortEvent,
    value: u64,
}

type Build = unsafe extern "C" fn(&mut Profile, &mut [u64; 8]) -> u32;
type Deliver = extern "C" fn(u32, *const Data, &mut SampleLayout) -> u32;

#[derive(Clone)]
pub struct V1Api {
    agent: KeptAgent,
    /// Of the runtime that the library is linked to, which need not be the process's.
    linked_agent_info: Option<extern "C" fn(u64, u32, *mut u64) -> u32>,
    info: unsafe extern "C" fn(&Profile, u32, *mut ()) -> u32,
    start: Build,
    read: Build,
    stop: Build,
    iterate: unsafe extern "C" fn(&Profile, Deliver, &mut SampleLayout) -> u32,
}

impl V1Api {
    pub fn bind(library: &LibraryFile, agent: KeptAgent, gpu: &GpuShape) -> Result<Self, String> {
        // SAFETY: the types are those of the header.
        let functions = || unsafe {
            Some(Self {
                agent,
                linked_agent_info: library.function(c"hsa_agent_get_info"),
                info: library.function(c"hsa_ven_amd_aqlprofile_get_info")?,
                start: library.function(c"hsa_ven_amd_aqlprofile_start")?,
                read: library.function(c"hsa_ven_amd_aqlprofile_read")?,
                stop: library.function(c"hsa_ven_amd_aqlprofile_stop")?,
                iterate: library.function(c"hsa_ven_amd_aqlprofile_iterate_data")?,
            })
        };
        let path = &library.path;
        functions().ok_or_else(|| {
            format!(
                "{path} has neither of aqlprofile's interfaces, or rejects {}",
                gpu.gfx()
            )
        })
    }

    /// The error completes a sentence whose subject is this interface.
    pub fn check_is_safe(&self, alive: Alive) -> Result<(), &'static str> {
        hazard(self, alive).map_or(Ok(()), Err)?;
        FIRST_LIFE.get_or_init(|| self.agent.life);
        Ok(())
    }

    fn profile(&self, alive: Alive, events: &[ShortEvent]) -> Option<Profile> {
        Some(Profile {
            agent: self.agent.handle(alive)?,
            kind: 0,
            events: events.as_ptr(),
            count: events.len() as u32,
            parameters: ptr::null(),
            parameter_count: 0,
            output: Descriptor::default(),
            commands: Descriptor::default(),
        })
    }

    /// # Safety
    /// `value` points to what the attribute takes.
    pub unsafe fn info(
        &self,
        alive: Alive,
        event: CounterEvent,
        attribute: u32,
        value: *mut (),
    ) -> bool {
        let events = [shorten(&event)];
        // SAFETY: the event outlives the call.
        (self.profile(alive, &events))
            .is_some_and(|profile| unsafe { (self.info)(&profile, attribute, value) } == 0)
    }

    pub fn build(
        &self,
        alive: Alive,
        events: &[CounterEvent],
        arena: &mut Arena,
        layout: Option<&mut SampleLayout>,
    ) -> Option<Packets> {
        let events: Vec<_> = events.iter().map(shorten).collect();
        let mut profile = self.profile(alive, &events)?;
        let packet = |build: Build, profile: &mut Profile| {
            let mut words = [0; 8];
            // SAFETY: the profile's buffers are null or as large as it says.
            (unsafe { build(profile, &mut words) } == 0).then_some(Packet(words))
        };
        // Without buffers it gives their true sizes. Those from `get_info` are only guesses, and
        // it writes commands before it checks that they fit.
        packet(self.start, &mut profile)?;
        let mut allocate = |needed: u32, guess: u32| {
            let mut guessed = 0_u32;
            // SAFETY: both attributes are 32 bits.
            unsafe { (self.info)(&profile, guess, (&raw mut guessed).cast()) };
            let bytes = needed.max(guessed);
            let buffer = arena.take(alive, bytes as usize)?;
            let address = buffer.address();
            Some((buffer, Descriptor { address, bytes }))
        };
        let (output, for_output) = allocate(profile.output.bytes, PMC_DATA_SIZE)?;
        let (commands, for_commands) = allocate(profile.commands.bytes, COMMAND_BUFFER_SIZE)?;
        (profile.output, profile.commands) = (for_output, for_commands);
        let start = packet(self.start, &mut profile)?;
        let stop = packet(self.stop, &mut profile)?;
        // It fails under AQLPROFILE_READ_API=0.
        let read = packet(self.read, &mut profile);
        if let Some(layout) = layout {
            number_words(alive, &output);
            // SAFETY: the callback takes the layout, and the profile is the one just started.
            (unsafe { (self.iterate)(&profile, deliver, layout) } == 0).then_some(())?;
        }
        Some(Packets {
            start,
            read,
            stop,
            output,
            commands,
        })
    }

    /// The packets that start and stop a stream of these counters. Only some models and events are
    /// safe to ask for.
    pub fn build_stream(
        &self,
        alive: Alive,
        events: &[CounterEvent],
        interval_cycles: u32,
        arena: &mut Arena,
    ) -> Option<Packets> {
        const TRACE: u32 = 1;
        const SAMPLE_RATE: u32 = 6;
        /// Ten times what it needs. It writes commands before it checks that they fit.
        const COMMAND_BYTES: u32 = 64 << 10;
        let events: Vec<_> = events.iter().map(shorten).collect();
        let parameters = [[SAMPLE_RATE, interval_cycles]];
        let commands = arena.take(alive, COMMAND_BYTES as usize)?;
        let mut profile = Profile {
            kind: TRACE,
            parameters: parameters.as_ptr(),
            parameter_count: 1,
            commands: Descriptor {
                address: commands.address(),
                bytes: COMMAND_BYTES,
            },
            ..self.profile(alive, &events)?
        };
        let [mut start, mut stop] = [[0; 8]; 2];
        // SAFETY: the events and the parameters outlive the calls, and the driver has the output.
        let is_built = unsafe {
            (self.start)(&mut profile, &mut start) == 0 && (self.stop)(&mut profile, &mut stop) == 0
        };
        is_built.then(|| Packets {
            start: Packet(start),
            read: None,
            stop: Packet(stop),
            output: Buffer::default(),
            commands,
        })
    }
}

/// What would make the library abort or crash on its first call.
fn hazard(api: &V1Api, alive: Alive) -> Option<&'static str> {
    const AQLPROFILE_EXTENSION: u16 = 0x202;
    let mut scratch = [0_u64; 32];
    let place = scratch.as_mut_ptr();
    let reaches_runtime = api.agent.handle(alive).is_some_and(|handle| {
        (api.linked_agent_info).is_none_or(|get_info| get_info(handle, agent::NAME, place) == 0)
    });
    // SAFETY: the scratch is larger than the table.
    let is_found_by_name = unsafe {
        hsa!(hsa_system_get_major_extension_table(
            AQLPROFILE_EXTENSION,
            1,
            10 * 8,
            place
        ))
    } == 0;
    if FIRST_LIFE.get().is_some_and(|&life| life != api.agent.life) {
        Some("cannot be used again once the runtime has been shut down")
    } else if !reaches_runtime {
        Some("needs to be linked to the runtime that this process uses")
    } else if !is_found_by_name {
        Some(
            "needs the runtime to find it by name; link it as libhsa-amd-aqlprofile64.so beside the runtime",
        )
    } else {
        None
    }
}

fn shorten(event: &CounterEvent) -> ShortEvent {
    [event.block, event.instance, event.id]
}

extern "C" fn deliver(_kind: u32, data: *const Data, layout: &mut SampleLayout) -> u32 {
    // SAFETY: the library passes one sample of a counter.
    let ([block, instance, id], value) = unsafe { ((*data).event, (*data).value) };
    locate(
        layout,
        CounterEvent {
            instance,
            id,
            accumulate: 0,
            block,
        },
        value,
    )
}

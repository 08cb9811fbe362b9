//! A stand-in for `libhsa-amd-aqlprofile64`, which no package registry has.
//!
//! It builds no commands. It replays what the real library built, in `recordings/`, behind the
//! real C interfaces, and misbehaves where the real one does.

#![expect(unsafe_code, reason = "a C interface")]
#![expect(
    clippy::undocumented_unsafe_blocks,
    reason = "each pointer is as aqlprofile's headers require"
)]

mod recording;
mod replay;
mod v1;
mod v2;

use std::ffi::{CStr, c_char};

use recording::Recording;

type Status = u32;
const SUCCESS: Status = 0;
const ERROR: Status = 0x1000;
const INVALID_ARGUMENT: Status = 0x1001;

const INFO_BLOCK_COUNTERS: u32 = 4;
const INFO_BLOCK_ID: u32 = 5;

#[repr(C)]
struct BlockQuery {
    name: *const c_char,
    id: u32,
    instances: u32,
}

/// The questions that both interfaces answer alike. `block` is that of the first event.
unsafe fn block_info(
    gpu: &Recording,
    attribute: u32,
    block: Option<u32>,
    value: *mut (),
) -> Status {
    let answered = match attribute {
        INFO_BLOCK_COUNTERS => block
            .and_then(|id| gpu.block(id))
            .map(|block| unsafe { value.cast::<u32>().write(block.limit) }),
        INFO_BLOCK_ID => {
            let query = unsafe { &mut *value.cast::<BlockQuery>() };
            let name = unsafe { CStr::from_ptr(query.name) }.to_bytes();
            let block = gpu
                .blocks
                .iter()
                .find(|block| block.name.as_bytes() == name);
            block.map(|block| (query.id, query.instances) = (block.id, block.instances))
        }
        _ => return INVALID_ARGUMENT,
    };
    answered.map_or(ERROR, |()| SUCCESS)
}

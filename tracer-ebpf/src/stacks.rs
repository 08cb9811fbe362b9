//! Tells hsatop whether a thread has left a frame. Unlike `/proc`, this also works for a thread
//! that is running, because the timer's interrupt saves its registers too.

#![expect(unsafe_code, reason = "aya's macro would discard the result")]

use core::mem::offset_of;

use aya_ebpf::bindings::pt_regs;

use crate::linux::field;

/// It is attached to nothing: hsatop runs it, with a frame's saved registers and stack pointer.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
fn is_above(&[registers, frame]: &[u64; 2]) -> u32 {
    (field::<u64>(registers, offset_of!(pt_regs, rsp) as u32) > frame).into()
}

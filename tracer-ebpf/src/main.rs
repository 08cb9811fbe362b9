//! The eBPF programs: they count and time calls in maps, and send what is rare through a ring.
//!
//! Every probe returns 0. On some versions of Linux another value removes a uprobe from the process.

#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "core has no atomic add for BPF")]
#![expect(
    clippy::needless_borrows_for_generic_args,
    reason = "a copy would use up the 512-byte stack"
)]

mod calls;
mod faults;
mod linux;
mod maps;
mod processes;
mod python;
mod stacks;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

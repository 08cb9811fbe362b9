//! The eBPF programs.

#![no_std]
#![no_main]

#[aya_ebpf::macros::uprobe]
fn on_call(_: aya_ebpf::programs::ProbeContext) {}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

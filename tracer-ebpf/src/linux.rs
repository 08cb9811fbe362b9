//! Safe forms of Linux's helpers.

#![expect(unsafe_code, reason = "the helpers are foreign functions")]

use core::ffi::c_void;
use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::bindings::{bpf_pidns_info, pt_regs};
use aya_ebpf::helpers::generated;
use aya_ebpf::programs::ProbeContext;
use aya_ebpf::{EbpfContext, Global, helpers};
use tracer_common::probe::{Cookie, Layout, ProgramSettings};

#[unsafe(no_mangle)]
// SAFETY: the settings are integers. The loader overwrites them.
static SETTINGS: Global<ProgramSettings> = Global::new(unsafe { core::mem::zeroed() });

/// One field of the settings, without copying the rest to the stack.
macro_rules! setting {
    ($($field:ident).+) => {
        $crate::linux::setting_at(core::mem::offset_of!(tracer_common::probe::ProgramSettings, $($field).+))
    };
}
pub(crate) use setting;

#[inline(always)]
pub fn layout() -> Option<&'static Layout> {
    crate::maps::LAYOUT.get(0)
}

#[inline(always)]
pub fn setting_at(offset: usize) -> u32 {
    let base = (&raw const SETTINGS).cast::<u8>();
    // SAFETY: `setting!` gives the offset of a field, and each is a u32.
    unsafe { base.add(offset).cast::<u32>().read_volatile() }
}

#[inline(always)]
pub fn now_ns() -> u64 {
    // SAFETY: it takes no arguments.
    unsafe { helpers::bpf_ktime_get_boot_ns() }
}

#[inline(always)]
pub fn cookie(context: &impl EbpfContext) -> Cookie {
    // SAFETY: it is given the program's context.
    Cookie::unpack(unsafe { helpers::bpf_get_attach_cookie(context.as_ptr()) })
}

#[inline(always)]
pub fn entry_registers(context: &ProbeContext) -> &pt_regs {
    // SAFETY: a uprobe's context is the registers, for as long as the program runs.
    unsafe { &*context.regs }
}

/// Atomic, as a process's threads share their totals.
#[inline(always)]
pub fn add(total: &mut u64, amount: u64) {
    // SAFETY: a reference is valid and aligned.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(total, amount) };
}

/// A field of one of Linux's structures, or 0 if it cannot be read.
#[inline(always)]
pub fn field<T: Default>(structure: u64, offset: u32) -> T {
    let mut value = T::default();
    let address = structure.wrapping_add(offset.into()) as *const c_void;
    // SAFETY: the helper checks the address, and clears `value`, an integer, if it is bad.
    unsafe {
        generated::bpf_probe_read_kernel((&raw mut value).cast(), size_of::<T>() as u32, address)
    };
    value
}

/// 0 if it cannot be read.
#[inline(always)]
pub fn user_word(address: u64) -> u64 {
    // SAFETY: the helper checks the address.
    unsafe { helpers::bpf_probe_read_user(address as *const u64) }.unwrap_or(0)
}

#[inline(always)]
pub fn user_bytes(address: u64, bytes: &mut [u8]) -> bool {
    // SAFETY: the helper checks the address.
    unsafe { helpers::bpf_probe_read_user_buf(address as *const u8, bytes) }.is_ok()
}

/// They are all 0 if they cannot be read.
#[inline(always)]
pub fn user_words<const N: usize>(address: u64, words: &mut [u64; N]) -> bool {
    let (to, bytes) = (words.as_mut_ptr().cast(), size_of_val(words) as u32);
    // SAFETY: the helper checks the address, and writes that many bytes.
    unsafe { generated::bpf_probe_read_user(to, bytes, address as *const c_void) == 0 }
}

#[inline(always)]
pub fn user_text(address: u64, text: &mut [u8]) {
    // SAFETY: the helper checks the address, and clears `text` if it is bad.
    let _ = unsafe { helpers::bpf_probe_read_user_str_bytes(address as *const u8, text) };
}

#[inline(always)]
pub fn current_task() -> u64 {
    // SAFETY: it takes no arguments.
    unsafe { helpers::bpf_get_current_task() }
}

/// A thread, by its ids in hsatop's pid namespace.
#[derive(Clone, Copy)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
}

/// `None` for a thread outside hsatop's pid namespace.
#[inline(always)]
pub fn current_thread() -> Option<Thread> {
    if setting!(pid_namespace) == 0 {
        let ids = helpers::bpf_get_current_pid_tgid();
        return Some(Thread {
            pid: (ids >> 32) as u32,
            tid: ids as u32,
        });
    }
    let layout = layout()?;
    if let Some(thread) = current_thread_in_own_namespace(layout) {
        return Some(thread);
    }
    let task = current_task();
    let pid = id_of(layout, field(task, layout.offsets.task_group_leader));
    let tid = id_of(layout, task);
    (pid != 0).then_some(Thread { pid, tid })
}

/// Far quicker than [`id_of`], but it misses a thread in a namespace nested within hsatop's.
#[inline(always)]
fn current_thread_in_own_namespace(layout: &Layout) -> Option<Thread> {
    let (device, inode) = (layout.namespace_device, setting!(pid_namespace));
    let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
    let bytes = size_of_val(&ids) as u32;
    // SAFETY: it writes that many bytes.
    let status = unsafe {
        generated::bpf_get_ns_current_pid_tgid(device.into(), inode.into(), &mut ids, bytes)
    };
    (status == 0).then_some(Thread {
        pid: ids.tgid,
        tid: ids.pid,
    })
}

/// The task's id in hsatop's pid namespace, or 0.
#[inline(always)]
pub fn id_of(layout: &Layout, task: u64) -> u32 {
    let pid: u64 = field(task, layout.offsets.task_thread_pid);
    let level = layout.namespace_level;
    // An array of `struct upid { int nr; struct pid_namespace *ns; }`, the root's first.
    let number = pid + u64::from(layout.offsets.pid_numbers) + 16 * u64::from(level);
    let depth: u32 = field(pid, layout.offsets.pid_level);
    let namespace: u32 = field(field(number, 8), layout.offsets.pid_namespace_inum);
    let is_ours =
        depth >= level && (setting!(pid_namespace) == 0 || namespace == setting!(pid_namespace));
    field(if is_ours { number } else { 0 }, 0)
}

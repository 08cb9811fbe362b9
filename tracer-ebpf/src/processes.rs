//! News of processes: forks, execs, exits, and mappings of what may be the runtime.

use aya_ebpf::helpers::bpf_get_current_comm;
use aya_ebpf::macros::{fexit, raw_tracepoint};
use aya_ebpf::programs::{FExitContext, RawTracePointContext};
use aya_log_ebpf::warn;
use tracer_common::probe::{FileKey, Header, MappedRecord, RUNTIME_CODE_BYTES};

use crate::kernel::{self, Thread, field, setting};
use crate::maps::{self, CONTROLS, OTHER_FILES, Urgency};

const PROT_EXEC: u64 = 4;

/// `sched_process_fork(parent, child)`
#[raw_tracepoint]
fn on_fork(context: RawTracePointContext) -> u32 {
    fork(&context);
    0
}

#[raw_tracepoint]
fn on_exec(_: RawTracePointContext) -> u32 {
    if let Some(thread) = kernel::current_thread().filter(is_followed) {
        maps::announce(Urgency::Later, Header::EXEC, thread, 0);
    }
    0
}

#[raw_tracepoint]
fn on_exit(_: RawTracePointContext) -> u32 {
    exit();
    0
}

/// `vm_mmap_pgoff(file, address, length, protection, flags, offset) -> address`
#[fexit]
fn on_mmap(context: FExitContext) -> u32 {
    let (file, length, protection): (u64, u64, u64) =
        (context.arg(0), context.arg(2), context.arg(3));
    if protection & PROT_EXEC != 0 && file != 0 && RUNTIME_CODE_BYTES.contains(&length) {
        mapped(file, context.arg(6));
    }
    0
}

#[inline(always)]
fn fork(context: &RawTracePointContext) -> Option<()> {
    let task: u64 = context.arg(1);
    let is_thread = field::<u64>(task, setting!(offsets.task_group_leader)) != task;
    if is_thread {
        return None;
    }
    let parent = kernel::current_thread().filter(is_followed)?;
    let pid = kernel::id_of(task);
    let mut urgency = Urgency::Later;
    if setting!(whole_machine) == 0 {
        let Some(control) = maps::create(&CONTROLS, &pid) else {
            warn!(context, "too many processes: {} is not followed", pid);
            return None;
        };
        control.inside = setting!(inside);
        urgency = Urgency::Now;
    }
    maps::announce(urgency, Header::FORK, Thread { pid, tid: pid }, parent.pid);
    None
}

#[inline(always)]
fn exit() -> Option<()> {
    let task = kernel::current_task();
    let signal: u64 = field(task, setting!(offsets.task_signal));
    if field::<u32>(signal, setting!(offsets.signal_live)) != 0 {
        return None;
    }
    let thread = kernel::current_thread().filter(is_in_scope)?;
    let status = match field(signal, setting!(offsets.signal_group_exit_code)) {
        0 => field(task, setting!(offsets.task_exit_code)),
        status => status,
    };
    let _ = CONTROLS.remove(&thread.pid);
    maps::announce(Urgency::Later, Header::EXIT, thread, status);
    None
}

#[inline(always)]
fn mapped(file: u64, address: u64) -> Option<()> {
    let thread = kernel::current_thread().filter(is_in_scope)?;
    let inode: u64 = field(file, setting!(offsets.file_inode));
    let super_block: u64 = field(inode, setting!(offsets.inode_super_block));
    let key = FileKey {
        device: field::<u32>(super_block, setting!(offsets.super_block_device)).into(),
        inode: field(inode, setting!(offsets.inode_number)),
        bytes: field(inode, setting!(offsets.inode_size)),
    };
    let failed = (address as i64) < 0;
    if failed || OTHER_FILES.get_ptr(&key).is_some() {
        return None;
    }
    let dentry: u64 = field(file, setting!(offsets.file_dentry));
    let name: u64 = field(dentry, setting!(offsets.dentry_name));
    let header = maps::header(Header::MAPPED, thread, 0);
    maps::send_news(Urgency::Now, |record: &mut MappedRecord| {
        record.header = header;
        record.file = key;
        record.address = address;
        record.comm = bpf_get_current_comm().unwrap_or_default();
        kernel::kernel_text(name, &mut record.file_name);
    });
    None
}

#[inline(always)]
fn is_followed(thread: &Thread) -> bool {
    maps::find(&CONTROLS, &thread.pid).is_some()
}

#[inline(always)]
fn is_in_scope(thread: &Thread) -> bool {
    setting!(whole_machine) != 0 || is_followed(thread)
}

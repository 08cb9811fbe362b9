//! Records of forks, execs and exits.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::warn;
use tracer_common::probe::{ExitRecord, RecordHeader};

use crate::linux::{self, Thread, field, setting};
use crate::maps::{self, CONTROLS, Urgency};

/// `sched_process_fork(parent, child)`
#[raw_tracepoint]
fn on_fork(context: RawTracePointContext) -> u32 {
    fork(&context);
    0
}

#[raw_tracepoint]
fn on_exec(_: RawTracePointContext) -> u32 {
    if let Some(thread) = linux::current_thread().filter(is_followed) {
        // The new program should not keep the old one's probes.
        maps::announce(Urgency::Now, RecordHeader::EXEC, thread, 0);
    }
    0
}

#[raw_tracepoint]
fn on_exit(_: RawTracePointContext) -> u32 {
    exit();
    0
}

#[inline(always)]
fn fork(context: &RawTracePointContext) -> Option<()> {
    let (task, layout): (u64, _) = (context.arg(1), linux::layout()?);
    let is_thread = field::<u64>(task, layout.offsets.task_group_leader) != task;
    if is_thread {
        return None;
    }
    let parent = linux::current_thread().filter(is_followed)?;
    let pid = linux::id_of(layout, task);
    let Some(control) = maps::create(&CONTROLS, &pid) else {
        warn!(context, "too many processes: {} is not followed", pid);
        return None;
    };
    control.inside = setting!(inside);
    let memory = |task| field::<u64>(task, layout.offsets.task_mm);
    let (urgency, kind) = match memory(task) == memory(linux::current_task()) {
        true => (Urgency::Later, RecordHeader::VFORK),
        false => (Urgency::Now, RecordHeader::FORK),
    };
    maps::announce(urgency, kind, Thread { pid, tid: pid }, parent.pid);
    None
}

#[inline(always)]
fn exit() -> Option<()> {
    let (task, layout) = (linux::current_task(), linux::layout()?);
    let signal: u64 = field(task, layout.offsets.task_signal);
    if field::<u32>(signal, layout.offsets.signal_live) != 0 {
        return None;
    }
    let thread = linux::current_thread().filter(is_in_scope)?;
    let status = match field(signal, layout.offsets.signal_group_exit_code) {
        0 => field(task, layout.offsets.task_exit_code),
        status => status,
    };
    let _ = CONTROLS.remove(&thread.pid);
    let header = maps::header(RecordHeader::EXIT, thread, status);
    // The last thread to end may have a name of its own.
    let leader = field(task, layout.offsets.task_group_leader);
    let comm = field(leader, layout.offsets.task_comm);
    maps::send_or_count_loss(Urgency::Later, |record| {
        *record = ExitRecord { header, comm }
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

//! The probes on the entry to each HSA function and some of HIP's, and on the `ret` instructions that end it.
//!
//! None is a return probe. That would replace the return address, on which exceptions and
//! debuggers depend.

use aya_ebpf::bindings::pt_regs;
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use aya_log_ebpf::warn;
use tracer_common::catalogue::{FunctionId, MAX_ARGUMENTS, named};
use tracer_common::latency::bucket;
use tracer_common::probe::{
    BUSY, CallFrame, CallRecord, Cookie, CopyCall, FailureKey, FrameKey, HOT, ProcessControl, RARE,
    RecordHeader, STACK_CHUNK_BYTES, StackRecord, Stats, StatsKey, Usage,
};

use crate::linux::{self, Thread, add, setting, user_word};
use crate::maps::{self, CONTROLS, FAILURES, FRAMES, STATS, USAGES, Urgency};

/// In `amd_queue_t`.
const WRITE_INDEX_OFFSET: u64 = 56;
/// Their first eight arguments are the same.
const COPY: u16 = named("hsa_amd_memory_async_copy").id.0;
const COPY_ON_ENGINE: u16 = named("hsa_amd_memory_async_copy_on_engine").id.0;
/// No queue has more slots.
const MAX_PACKETS: u64 = 1 << 24;
/// A frame that no return is sure to remove may be an earlier call's, once it is this old.
const SAME_CALL_NS: u64 = 250_000_000;
/// The most stack that the wrappers in a slot of the API table are taken to use.
const WRAPPERS_BYTES: u64 = 64 << 10;
/// In eighths of the ring. Stacks give way first, then calls, then allocations; what is left
/// is for forks, execs, exits and faults.
const ROOM_FOR_STACKS: u64 = 4;
const ROOM_FOR_CALLS: u64 = 6;
const ROOM_FOR_MEMORY: u64 = 7;

#[uprobe]
fn on_entry(context: ProbeContext) -> u32 {
    enter(&context);
    0
}

#[uprobe]
fn on_return(context: ProbeContext) -> u32 {
    leave(&context);
    0
}

#[inline(always)]
fn enter(context: &ProbeContext) -> Option<()> {
    let (cookie, registers) = (linux::cookie(context), linux::entry_registers(context));
    let thread = linux::current_thread()?;
    let Some(usage) = maps::find_or_create(&USAGES, &thread.pid) else {
        warn!(
            context,
            "too many processes: the calls of {} are not counted", thread.pid
        );
        return None;
    };
    // HIP's first call comes before the runtime's.
    if usage.is_active == 0 && !FunctionId(cookie.function).is_hip() {
        usage.is_active = 1;
        if !cookie.has(Cookie::INIT) {
            maps::announce(Urgency::Now, RecordHeader::ACTIVE, thread, 0);
        }
    }
    let control = &control_of(thread);
    charge(usage, control, cookie, thread);
    let return_address = user_word(registers.rsp);
    if !is_wanted(cookie, control, return_address) {
        return None;
    }
    let key = frame_key(cookie, 0);
    let (mut earlier, is_twin) = (maps::frame(cookie, &key), cookie.has(Cookie::TWIN));
    if !is_twin
        && earlier
            .as_mut()
            .is_some_and(|frame| frame.stack_pointer == registers.rsp && is_repeat(frame, cookie))
    {
        return None;
    }
    let mut flags = cookie.flags;
    if cookie.has(Cookie::HOOKED) && is_counted_inside(control) {
        // A hook now stands between a twin's export and the code.
        (!is_twin).then_some(())?;
        flags &= !(Cookie::COUNT | Cookie::REPORT);
    }
    if flags & Cookie::COUNT != 0 {
        count(usage, thread, cookie);
        if matches!(cookie.function, COPY | COPY_ON_ENGINE) {
            note_copy(usage, thread, cookie, registers);
        }
    }
    if control.windows[BUSY] != ProcessControl::BETWEEN_WINDOWS {
        count_packets(usage, cookie, registers);
    }
    if cookie.has(Cookie::INIT) {
        maps::announce(Urgency::Now, RecordHeader::ACTIVE, thread, 1);
    }
    if let Some(earlier) = &mut earlier {
        set_aside(earlier, usage, cookie, registers.rsp);
    }
    let frame = CallFrame {
        arguments: arguments(cookie, registers),
        // A twin sets no bit, so the probe behind the table takes its call for a repeat.
        links: if is_twin { 0 } else { link_bit(cookie) },
        pid: thread.pid,
        tid: thread.tid,
        flags,
        generation: cookie.generation.into(),
        stack_pointer: registers.rsp,
        return_address,
        frame_pointer: registers.rbp,
        saved_registers: context.regs as u64,
        start_ns: linux::now_ns(),
    };
    match earlier {
        Some(place) if cookie.has(Cookie::BRIEF) => *place = frame,
        _ => drop(maps::frames(cookie).insert(&key, &frame, 0)),
    }
    if flags & (Cookie::REPORT | Cookie::RETURNS) == Cookie::REPORT {
        report(&frame, call_header(thread, cookie, frame.start_ns), 0, 0);
    }
    None
}

/// Makes way for a new call of the same function by the same thread. The earlier one may still be
/// under way, around a callback or a signal handler. Otherwise it ended unseen, as by an exception.
#[inline(always)]
fn set_aside(earlier: &mut CallFrame, usage: &mut Usage, cookie: Cookie, stack_pointer: u64) {
    if earlier.flags & Cookie::RETURNS == 0 {
        return;
    }
    if !cookie.has(Cookie::BRIEF) && earlier.stack_pointer != stack_pointer && is_on_stack(earlier)
    {
        let _ = FRAMES.insert(&frame_key(cookie, earlier.stack_pointer), &*earlier, 0);
        return;
    }
    if earlier.flags & Cookie::MEMORY != 0 {
        add(&mut usage.lost_memory, 1);
    }
    earlier.flags &= Cookie::REPORT;
    if earlier.flags != 0 {
        let (pid, tid) = (earlier.pid, earlier.tid);
        let header = call_header(Thread { pid, tid }, cookie, linux::now_ns());
        report(earlier, header, 0, 0);
    }
}

#[inline(always)]
fn is_on_stack(frame: &CallFrame) -> bool {
    user_word(frame.stack_pointer) == frame.return_address
}

/// The frame of the call that this `ret` ends, with `key` set to where it is.
#[inline(always)]
fn ending_frame(
    key: &mut FrameKey,
    cookie: Cookie,
    control: &ProcessControl,
    stack_pointer: u64,
) -> Option<&'static mut CallFrame> {
    let return_address = user_word(stack_pointer);
    if let Some(latest) = maps::frame(cookie, key) {
        let ends = match latest.stack_pointer.wrapping_sub(stack_pointer) {
            0 => latest.return_address == return_address,
            // A wrapper in the API table stands between the export and the function.
            1..=WRAPPERS_BYTES => !is_in_runtime(control, return_address) && is_on_stack(latest),
            _ => false,
        };
        if ends {
            return Some(latest);
        }
    }
    key.stack_pointer = stack_pointer;
    maps::frame(cookie, key).filter(|outer| outer.return_address == return_address)
}

#[inline(always)]
fn leave(context: &ProbeContext) -> Option<()> {
    let end_ns = linux::now_ns();
    let (cookie, registers) = (linux::cookie(context), linux::entry_registers(context));
    let thread = linux::current_thread()?;
    let usage = maps::find_or_create(&USAGES, &thread.pid)?;
    let control = &control_of(thread);
    charge(usage, control, cookie, thread);
    let mut key = frame_key(cookie, 0);
    let Some(frame) = ending_frame(&mut key, cookie, control, registers.rsp) else {
        if cookie.has(Cookie::INIT) && usage.is_active == 0 {
            usage.is_active = 1;
            let status = registers.rax as u32;
            maps::announce(Urgency::Now, RecordHeader::INIT_RETURN, thread, status);
        }
        add(&mut stats_of(usage, thread, cookie)?.stray_exits, 1);
        return None;
    };
    // The frame may be left from an earlier window or link, whose end hid the return.
    let is_doubtful = cookie.has(Cookie::WINDOW)
        || cookie.has(Cookie::BRIEF) && end_ns - frame.start_ns >= SAME_CALL_NS;
    if is_doubtful && frame.links & link_bit(cookie) == 0 {
        frame.links |= CallFrame::HAS_RETURNED;
        return None;
    }
    let flags = frame.flags;
    let status = registers.rax as u32;
    let failed = cookie.has(Cookie::STATUS) && FunctionId(cookie.function).fails_with(status);
    if flags & Cookie::COUNT != 0 {
        time(
            usage,
            thread,
            cookie,
            end_ns - frame.start_ns,
            failed.then_some(status),
        );
    }
    if flags & (Cookie::REPORT | Cookie::MEMORY | Cookie::INIT) != 0 {
        let header = call_header(thread, cookie, end_ns);
        let pointer = frame.arguments.get(index(cookie.output.into()));
        let output = pointer
            .filter(|_| flags & Cookie::MEMORY != 0)
            .map_or(0, |&at| user_word(at));
        let wants_stack = flags & Cookie::STACK != 0;
        if !(wants_stack && report_with_stack(frame, header, registers, output)) {
            report(frame, header, registers.rax, output);
        }
    }
    if cookie.has(Cookie::BRIEF) {
        (frame.flags, frame.stack_pointer) = (0, 0);
    } else {
        let _ = FRAMES.remove(&key);
    }
    None
}

#[inline(always)]
fn control_of(thread: Thread) -> ProcessControl {
    match maps::find(&CONTROLS, &thread.pid) {
        Some(control) => *control,
        None => ProcessControl {
            inside: setting!(inside),
            ..ProcessControl::default()
        },
    }
}

#[inline(always)]
fn charge(usage: &mut Usage, control: &ProcessControl, cookie: Cookie, thread: Thread) {
    let mut charge_to = |account: usize| {
        add(&mut usage.cost_ns[account], cookie.cost_ns.into());
        let limit_ns = control.limit_ns[account];
        let passed = limit_ns != 0 && usage.cost_ns[account] >= limit_ns;
        if passed && usage.announced_ns[account] != limit_ns {
            usage.announced_ns[account] = limit_ns;
            maps::announce(Urgency::Now, RecordHeader::LIMIT, thread, account as u32);
        }
    };
    if cookie.has(Cookie::HOT) {
        charge_to(HOT);
    } else if cookie.has(Cookie::WINDOW) {
        charge_to(BUSY);
    } else {
        charge_to(RARE);
    }
}

#[inline(always)]
fn is_wanted(cookie: Cookie, control: &ProcessControl, return_address: u64) -> bool {
    let link = u32::from(cookie.link);
    if cookie.has(Cookie::WINDOW) && control.windows[HOT] != link && control.windows[BUSY] != link {
        return false;
    }
    !(cookie.has(Cookie::BEHIND_TABLE) && is_in_runtime(control, return_address))
}

#[inline(always)]
fn is_in_runtime(control: &ProcessControl, address: u64) -> bool {
    (control.code_start..control.code_end).contains(&address)
}

#[inline(always)]
fn is_counted_inside(control: &ProcessControl) -> bool {
    let slot = control.sentinel_address;
    (control.inside != 0) != (slot != 0 && user_word(slot) != control.sentinel_value)
}

/// Whether another link has just seen this same call: while one link replaces another, or
/// when two overlay mounts show the same file.
#[inline(always)]
fn is_repeat(frame: &mut CallFrame, cookie: Cookie) -> bool {
    // The thread can be preempted between two links for any length of time.
    let doubts = Cookie::WINDOW | Cookie::BRIEF;
    let is_open = (frame.flags | cookie.flags) & (Cookie::RETURNS | doubts) == Cookie::RETURNS;
    let repeat = frame.links & (link_bit(cookie) | CallFrame::HAS_RETURNED) == 0
        && cookie.runs_after(frame)
        && (is_open || linux::now_ns() - frame.start_ns < SAME_CALL_NS);
    frame.links |= link_bit(cookie);
    repeat
}

#[inline(always)]
fn count(usage: &mut Usage, thread: Thread, cookie: Cookie) {
    if !FunctionId(cookie.function).is_hip() {
        add(&mut usage.calls, 1);
    }
    match stats_of(usage, thread, cookie) {
        Some(stats) => add(&mut stats.count, 1),
        None => add(&mut usage.uncounted, 1),
    }
}

#[inline(always)]
fn note_copy(usage: &mut Usage, thread: Thread, cookie: Cookie, r: &pt_regs) -> Option<()> {
    let place = index(usage.copies as usize % usage.latest_copies.len());
    add(&mut usage.copies, 1);
    *usage.latest_copies.get_mut(place)? = CopyCall {
        time_ns: linux::now_ns(),
        bytes: r.r8,
        source_agent: r.rcx,
        destination_agent: r.rsi,
        signal: user_word(r.rsp + 16),
    };
    let stats = maps::find(&STATS, &stats_key(thread, cookie))?;
    add(&mut stats.bytes, r.r8);
    None
}

#[inline(always)]
fn stats_of(usage: &mut Usage, thread: Thread, cookie: Cookie) -> Option<&'static mut Stats> {
    *usage.called.get_mut(index(cookie.function.into()))? = 1;
    maps::find_or_create(&STATS, &stats_key(thread, cookie))
}

#[inline(always)]
fn count_packets(usage: &mut Usage, cookie: Cookie, registers: &pt_regs) {
    let write_index = || user_word(registers.rdi + WRITE_INDEX_OFFSET);
    let packets = if cookie.has(Cookie::ADDS_PACKETS) {
        registers.rsi
    } else if cookie.has(Cookie::SWAPS_PACKETS) && write_index() == registers.rsi {
        registers.rdx.wrapping_sub(registers.rsi)
    } else if cookie.has(Cookie::STORES_PACKETS) {
        registers.rsi.wrapping_sub(write_index())
    } else {
        return;
    };
    if packets <= MAX_PACKETS {
        add(&mut usage.packets, packets);
    }
}

#[inline(always)]
fn time(
    usage: &mut Usage,
    thread: Thread,
    cookie: Cookie,
    latency_ns: u64,
    failure: Option<u32>,
) -> Option<()> {
    let stats = maps::find(&STATS, &stats_key(thread, cookie))?;
    add(&mut stats.timed_ns, latency_ns);
    add(stats.histogram.get_mut(index(bucket(latency_ns)))?, 1);
    if let Some(status) = failure {
        let key = FailureKey {
            pid: thread.pid,
            function: cookie.function.into(),
            status,
        };
        add(maps::find_or_create(&FAILURES, &key)?, 1);
        add(&mut stats.failed, 1);
    }
    add(&mut usage.returns, 1);
    None
}

/// Hides where an index came from. The compiler would otherwise check the bounds of its source,
/// such as the whole cookie, and an older verifier cannot follow that to the index.
#[inline(always)]
fn index(value: usize) -> usize {
    core::hint::black_box(value)
}

#[inline(always)]
fn arguments(cookie: Cookie, r: &pt_regs) -> [u64; MAX_ARGUMENTS] {
    let stacked = |index: u64| match cookie.has(Cookie::STACK_ARGUMENTS) {
        true => user_word(r.rsp + 8 + 8 * index),
        false => 0,
    };
    [
        r.rdi,
        r.rsi,
        r.rdx,
        r.rcx,
        r.r8,
        r.r9,
        stacked(0),
        stacked(1),
        stacked(2),
        stacked(3),
    ]
}

#[inline(always)]
fn report(frame: &CallFrame, header: RecordHeader, result: u64, output: u64) {
    let is_memory = frame.flags & Cookie::MEMORY != 0;
    let room = if is_memory {
        ROOM_FOR_MEMORY
    } else {
        ROOM_FOR_CALLS
    };
    let sent = maps::ring_fullness() < room
        && maps::send(Urgency::Later, |record: &mut CallRecord| {
            fill(record, frame, header, result, output);
        });
    if !sent && let Some(usage) = maps::find(&USAGES, &header.pid) {
        add(&mut usage.lost_memory, is_memory.into());
        add(
            &mut usage.lost_calls,
            (frame.flags & Cookie::REPORT != 0).into(),
        );
    }
}

#[inline(always)]
fn report_with_stack(
    frame: &CallFrame,
    header: RecordHeader,
    registers: &pt_regs,
    output: u64,
) -> bool {
    let result = registers.rax;
    // As the caller will find it, above any wrapper.
    let stack_pointer = frame.stack_pointer + 8;
    let sent = maps::ring_fullness() < ROOM_FOR_STACKS
        && maps::send(Urgency::Later, |record: &mut StackRecord| {
            fill(&mut record.call, frame, header, result, output);
            record.instruction_pointer = frame.return_address;
            record.stack_pointer = stack_pointer;
            record.frame_pointer = frame.frame_pointer;
            // In pieces, because the stack may end within the range.
            let mut copied = 0;
            for chunk in record.stack.as_chunks_mut::<STACK_CHUNK_BYTES>().0 {
                if !linux::user_bytes(stack_pointer + copied, chunk) {
                    break;
                }
                copied += STACK_CHUNK_BYTES as u64;
            }
            record.stack_bytes = copied;
            record.wrapper_bytes = frame.stack_pointer.wrapping_sub(registers.rsp);
            linux::user_bytes(registers.rsp, &mut record.wrappers);
            crate::python::copy_frames(header.tid, &mut record.python);
        });
    if !sent && let Some(usage) = maps::find(&USAGES, &header.pid) {
        add(&mut usage.lost_stacks, 1);
    }
    sent
}

#[inline(always)]
fn fill(
    record: &mut CallRecord,
    frame: &CallFrame,
    header: RecordHeader,
    result: u64,
    output: u64,
) {
    record.header = header;
    record.frame = *frame;
    record.result = result;
    record.output = output;
}

#[inline(always)]
fn call_header(thread: Thread, cookie: Cookie, time_ns: u64) -> RecordHeader {
    RecordHeader {
        time_ns,
        kind: RecordHeader::CALL,
        pid: thread.pid,
        tid: thread.tid,
        detail: cookie.function.into(),
    }
}

#[inline(always)]
fn frame_key(cookie: Cookie, stack_pointer: u64) -> FrameKey {
    FrameKey {
        stack_pointer,
        global_tid: bpf_get_current_pid_tgid() as u32,
        function: cookie.function.into(),
    }
}

#[inline(always)]
fn stats_key(thread: Thread, cookie: Cookie) -> StatsKey {
    StatsKey {
        pid: thread.pid,
        function: cookie.function.into(),
    }
}

#[inline(always)]
fn link_bit(cookie: Cookie) -> u64 {
    1 << (cookie.link % 64)
}

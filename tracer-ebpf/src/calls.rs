//! The probes on the entry to each HSA function, and on its return.

use aya_ebpf::bindings::pt_regs;
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::macros::{uprobe, uretprobe};
use aya_ebpf::programs::{ProbeContext, RetProbeContext};
use aya_log_ebpf::warn;
use tracer_common::catalogue::{MAX_ARGUMENTS, is_failure};
use tracer_common::probe::{
    BUSY, CallRecord, Control, Cookie, FailureKey, Frame, FrameKey, HISTOGRAM_BUCKETS, HOT, Header,
    RARE, STACK_CHUNK_BYTES, StackRecord, StatsKey, Usage,
};

use crate::kernel::{self, Thread, add, setting, user_word};
use crate::maps::{self, CONTROLS, FAILURES, FRAMES, STATS, USAGES, Urgency};

/// In `amd_queue_t`.
const WRITE_INDEX_OFFSET: u64 = 56;
/// No queue has more slots.
const MOST_PACKETS: u64 = 1 << 24;
/// A frame that no return is sure to remove may be an earlier call's, once it is this old.
const SAME_CALL_NS: u64 = 250_000_000;
/// In eighths of the ring. Stacks give way first, then calls, then allocations; what is left
/// is for news of processes.
const ROOM_FOR_STACKS: u64 = 4;
const ROOM_FOR_CALLS: u64 = 6;
const ROOM_FOR_MEMORY: u64 = 7;

#[uprobe]
fn on_entry(context: ProbeContext) -> u32 {
    enter(&context);
    0
}

#[uretprobe]
fn on_return(context: RetProbeContext) -> u32 {
    leave(&context);
    0
}

#[inline(always)]
fn enter(context: &ProbeContext) -> Option<()> {
    let (cookie, registers) = (kernel::cookie(context), kernel::entry_registers(context));
    let thread = kernel::current_thread()?;
    let Some(usage) = usage_of(thread, cookie) else {
        warn!(
            context,
            "too many processes: the calls of {} are not counted", thread.pid
        );
        return None;
    };
    let control = match maps::find(&CONTROLS, &thread.pid) {
        Some(control) => *control,
        None => Control {
            inside: setting!(inside),
            ..Control::default()
        },
    };
    charge(usage, &control, cookie, thread);
    if !is_wanted(cookie, &control, registers) {
        return None;
    }
    let key = frame_key(cookie, registers.rsp);
    let (mut earlier, is_twin) = (maps::frame(cookie, &key), cookie.has(Cookie::TWIN));
    if !is_twin
        && earlier
            .as_mut()
            .is_some_and(|frame| is_repeat(frame, cookie))
    {
        return None;
    }
    let mut flags = cookie.flags;
    if cookie.has(Cookie::HOOKED) && is_counted_inside(&control) {
        // A hook now stands between a twin's export and the code.
        (!is_twin).then_some(())?;
        flags &= !(Cookie::COUNT | Cookie::REPORT);
    }
    if flags & Cookie::COUNT != 0 {
        count(usage, thread, cookie);
    }
    if control.windows[BUSY] != Control::BETWEEN_WINDOWS {
        count_packets(usage, cookie, registers);
    }
    if cookie.has(Cookie::INIT) {
        maps::announce(Urgency::Now, Header::ACTIVE, thread, 1);
    }
    let frame = Frame {
        arguments: arguments(cookie, registers),
        // With none, every link takes the call for one that another has seen.
        links: if is_twin { 0 } else { link_bit(cookie) },
        pid: thread.pid,
        tid: thread.tid,
        flags,
        padding: 0,
        start_ns: kernel::now_ns(),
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

#[inline(always)]
fn leave(context: &RetProbeContext) -> Option<()> {
    let end_ns = kernel::now_ns();
    let (cookie, registers) = (kernel::cookie(context), kernel::return_registers(context));
    // The return address has been popped.
    let key = frame_key(cookie, registers.rsp - 8);
    let frame = maps::frame(cookie, &key)?;
    let (pid, tid) = (frame.pid, frame.tid);
    let thread = Thread { pid, tid };
    // The frame may be left from an earlier window or link, whose end hid the return.
    let is_doubtful = cookie.has(Cookie::WINDOW)
        || cookie.has(Cookie::BRIEF) && end_ns - frame.start_ns >= SAME_CALL_NS;
    if is_doubtful && frame.links & link_bit(cookie) == 0 {
        return None;
    }
    let flags = frame.flags;
    let status = registers.rax as u32;
    let failed = cookie.has(Cookie::STATUS) && is_failure(status);
    if flags & Cookie::COUNT != 0 {
        time(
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
        let wants_stack = flags & Cookie::STACK != 0 && !failed;
        if !(wants_stack && report_with_stack(frame, header, registers, output)) {
            report(frame, header, registers.rax, output);
        }
    }
    if cookie.has(Cookie::BRIEF) {
        (frame.flags, frame.links) = (0, u64::MAX);
    } else {
        let _ = FRAMES.remove(&key);
    }
    None
}

#[inline(always)]
fn usage_of(thread: Thread, cookie: Cookie) -> Option<&'static mut Usage> {
    if let Some(usage) = maps::find(&USAGES, &thread.pid) {
        return Some(usage);
    }
    let usage = maps::create(&USAGES, &thread.pid)?;
    if !cookie.has(Cookie::INIT) {
        maps::announce(Urgency::Now, Header::ACTIVE, thread, 0);
    }
    Some(usage)
}

#[inline(always)]
fn charge(usage: &mut Usage, control: &Control, cookie: Cookie, thread: Thread) {
    let mut charge_to = |account: usize| {
        add(&mut usage.cost_ns[account], cookie.cost_ns.into());
        let limit_ns = control.limit_ns[account];
        let passed = limit_ns != 0 && usage.cost_ns[account] >= limit_ns;
        if passed && usage.announced_ns[account] != limit_ns {
            usage.announced_ns[account] = limit_ns;
            maps::announce(Urgency::Now, Header::LIMIT, thread, account as u32);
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
fn is_wanted(cookie: Cookie, control: &Control, registers: &pt_regs) -> bool {
    let link = u32::from(cookie.link);
    if cookie.has(Cookie::WINDOW) && control.windows[HOT] != link && control.windows[BUSY] != link {
        return false;
    }
    let runtime = control.code_start..control.code_end;
    !(cookie.has(Cookie::BEHIND_TABLE) && runtime.contains(&user_word(registers.rsp)))
}

#[inline(always)]
fn is_counted_inside(control: &Control) -> bool {
    let slot = control.sentinel_address;
    (control.inside != 0) != (slot != 0 && user_word(slot) != control.sentinel_value)
}

/// Whether another link has just seen this same call: while one link replaces another, or
/// when two overlay mounts show the same file.
#[inline(always)]
fn is_repeat(frame: &mut Frame, cookie: Cookie) -> bool {
    // The thread can be preempted between two links for any length of time.
    let doubts = Cookie::WINDOW | Cookie::BRIEF;
    let is_open = (frame.flags | cookie.flags) & (Cookie::RETURNS | doubts) == Cookie::RETURNS;
    let repeat = frame.links & link_bit(cookie) == 0
        && (is_open || kernel::now_ns() - frame.start_ns < SAME_CALL_NS);
    frame.links |= link_bit(cookie);
    repeat
}

#[inline(always)]
fn count(usage: &mut Usage, thread: Thread, cookie: Cookie) {
    match maps::find_or_create(&STATS, &stats_key(thread, cookie)) {
        Some(stats) => add(&mut stats.count, 1),
        None => add(&mut usage.uncounted, 1),
    }
    if let Some(called) = usage.called.get_mut(index(cookie.function.into())) {
        *called = 1;
    }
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
    if packets <= MOST_PACKETS {
        add(&mut usage.packets, packets);
    }
}

#[inline(always)]
fn time(thread: Thread, cookie: Cookie, latency_ns: u64, failure: Option<u32>) -> Option<()> {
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
    add(&mut maps::find(&USAGES, &thread.pid)?.returns, 1);
    None
}

/// Hides where an index came from. The compiler would otherwise check the bounds of its source,
/// such as the whole cookie, and an older verifier cannot follow that to the index.
#[inline(always)]
fn index(value: usize) -> usize {
    core::hint::black_box(value)
}

#[inline(always)]
fn bucket(latency_ns: u64) -> usize {
    ((latency_ns | 1).ilog2() as usize).min(HISTOGRAM_BUCKETS - 1)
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
fn report(frame: &Frame, header: Header, result: u64, output: u64) {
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
fn report_with_stack(frame: &Frame, header: Header, registers: &pt_regs, output: u64) -> bool {
    let sent = maps::ring_fullness() < ROOM_FOR_STACKS
        && maps::send(Urgency::Later, |record: &mut StackRecord| {
            fill(&mut record.call, frame, header, registers.rax, output);
            record.instruction_pointer = registers.rip;
            record.stack_pointer = registers.rsp;
            record.frame_pointer = registers.rbp;
            // In pieces, because the stack may end within the range.
            let mut copied = 0;
            for chunk in record.stack.as_chunks_mut::<STACK_CHUNK_BYTES>().0 {
                if !kernel::user_bytes(registers.rsp + copied, chunk) {
                    break;
                }
                copied += STACK_CHUNK_BYTES as u64;
            }
            record.stack_bytes = copied;
        });
    if !sent && let Some(usage) = maps::find(&USAGES, &header.pid) {
        add(&mut usage.lost_stacks, 1);
    }
    sent
}

#[inline(always)]
fn fill(record: &mut CallRecord, frame: &Frame, header: Header, result: u64, output: u64) {
    record.header = header;
    record.frame = *frame;
    record.result = result;
    record.output = output;
}

#[inline(always)]
fn call_header(thread: Thread, cookie: Cookie, time_ns: u64) -> Header {
    Header {
        time_ns,
        kind: Header::CALL,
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

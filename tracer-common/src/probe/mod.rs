//! What the eBPF programs and their loader share: map keys, map values and ring records.
//!
//! Process and thread ids are those of hsatop's pid namespace. No structure has implicit padding.

mod cookie;

pub use self::cookie::Cookie;
use crate::catalogue::MAX_ARGUMENTS;
use crate::latency;

/// Room for the catalogue, and for exports that it does not know.
pub const MAX_FUNCTIONS: usize = 640;
pub const STACK_CHUNK_BYTES: usize = 512;
pub const STACK_BYTES: usize = 16 * STACK_CHUNK_BYTES;
pub const RING_BYTES: u32 = 4 << 20;

/// Fixed when the programs are loaded.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Pod, bytemuck::Zeroable))]
#[repr(C)]
pub struct ProgramSettings {
    /// The inode of hsatop's pid namespace, or 0 for the root namespace.
    pub pid_namespace: u32,
    /// Report every exit, and not only those of the processes that have a [`ProcessControl`].
    pub whole_machine: u32,
    /// [`ProcessControl::inside`] for a process that has no control yet.
    pub inside: u32,
}

/// What hsatop finds out about Linux while the programs load.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Pod, bytemuck::Zeroable))]
#[repr(C)]
pub struct Layout {
    pub offsets: Offsets,
    /// How deep hsatop's pid namespace lies. A search for it in every program is more than the
    /// verifier of Linux 6.1 can follow.
    pub namespace_level: u32,
    /// The device of that namespace's inode, or 0 until the level is known.
    pub namespace_device: u32,
}

/// Where Linux keeps the fields that the programs read, as `struct_field`.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Pod, bytemuck::Zeroable))]
#[repr(C)]
pub struct Offsets {
    pub task_comm: u32,
    pub task_exit_code: u32,
    pub task_group_leader: u32,
    pub task_mm: u32,
    pub task_signal: u32,
    pub task_thread_pid: u32,
    pub signal_group_exit_code: u32,
    pub signal_live: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub pid_namespace_inum: u32,
}

/// The accounts of a process's cost, as indices.
pub const RARE: usize = 0;
pub const HOT: usize = 1;
pub const BUSY: usize = 2;
pub const ACCOUNTS: usize = 3;

/// What hsatop has decided for one process. The programs create one for each child of such a
/// process, and delete it at the exit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Pod, bytemuck::Zeroable))]
#[repr(C)]
pub struct ProcessControl {
    /// An [`Usage::cost_ns`] that passes its limit wakes hsatop. 0 is no limit.
    pub limit_ns: [u64; ACCOUNTS],
    /// The runtime's own code, for [`Cookie::BEHIND_TABLE`].
    pub code_start: u64,
    pub code_end: u64,
    /// Unless 0: a slot of the API table. Once it holds another value, `inside` is reversed.
    pub sentinel_address: u64,
    pub sentinel_value: u64,
    /// inject-lib counts the calls.
    pub inside: u32,
    /// For each account, the link whose window is open, or one of the constants.
    pub windows: [u32; ACCOUNTS],
}

impl ProcessControl {
    pub const NO_WINDOWS: u32 = 0;
    pub const BETWEEN_WINDOWS: u32 = u32::MAX;
}

/// Totals of one process. The programs write it; hsatop reads and deletes it.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Pod, bytemuck::Zeroable))]
#[repr(C)]
pub struct Usage {
    pub cost_ns: [u64; ACCOUNTS],
    /// The limits that have already woken hsatop.
    pub announced_ns: [u64; ACCOUNTS],
    /// Written through the API, other than between [`BUSY`]'s windows.
    pub packets: u64,
    /// Nonzero once hsatop has been told that the process calls the runtime.
    pub is_active: u64,
    /// Counted calls, of all of HSA's functions.
    pub calls: u64,
    /// Timed calls. With the cost, it tells whether any [`Stats`] have changed.
    pub returns: u64,
    /// Records for which the ring had no room.
    pub lost_calls: u64,
    pub lost_memory: u64,
    pub lost_stacks: u64,
    /// Calls for which a map had no room.
    pub uncounted: u64,
    /// Counted calls that began a copy. The latest are in the ring below.
    pub copies: u64,
    pub latest_copies: [CopyCall; 8],
    /// Nonzero for each function that has [`Stats`].
    pub called: [u8; MAX_FUNCTIONS],
}

/// A call that began an asynchronous copy.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Pod, bytemuck::Zeroable))]
#[repr(C)]
pub struct CopyCall {
    pub time_ns: u64,
    pub bytes: u64,
    pub source_agent: u64,
    pub destination_agent: u64,
    pub signal: u64,
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Pod, bytemuck::Zeroable))]
#[repr(C)]
pub struct StatsKey {
    pub pid: u32,
    pub function: u32,
}

/// Totals of one function in one process.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Pod, bytemuck::Zeroable))]
#[repr(C)]
pub struct Stats {
    pub count: u64,
    pub timed_ns: u64,
    pub failed: u64,
    /// Hits of its exits that ended no call: the runtime calls the same code itself.
    pub stray_exits: u64,
    /// What its calls asked to copy.
    pub bytes: u64,
    pub histogram: [u64; latency::BUCKETS],
}

/// Its value is a count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Pod, bytemuck::Zeroable))]
#[repr(C)]
pub struct FailureKey {
    pub pid: u32,
    pub function: u32,
    pub status: u32,
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Pod, bytemuck::Zeroable))]
#[repr(C)]
pub struct FrameKey {
    /// 0 for the thread's latest call of the function. One that it interrupted is under its own.
    pub stack_pointer: u64,
    /// In the root pid namespace, where it is quickest to get.
    pub global_tid: u32,
    pub function: u32,
}

/// A call that has begun. If its end is not seen, it stays until it is displaced or swept.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Pod, bytemuck::Zeroable))]
#[repr(C)]
pub struct CallFrame {
    pub start_ns: u64,
    /// A bit for each link that has seen this call. One that is already set means a new call.
    pub links: u64,
    pub pid: u32,
    pub tid: u32,
    /// The cookie's flags, less what does not apply to this process.
    pub flags: u32,
    /// Of the link that saw the call first.
    pub generation: u32,
    /// At entry, when it points to the return address.
    pub stack_pointer: u64,
    pub return_address: u64,
    pub frame_pointer: u64,
    /// Where Linux saves the thread's registers at each system call or interrupt.
    pub saved_registers: u64,
    pub arguments: [u64; MAX_ARGUMENTS],
}

impl CallFrame {
    /// In [`Self::links`], where no link has this bit: the call is over, but is not yet timed.
    pub const HAS_RETURNED: u64 = 1;
}

/// Begins every record, and is the whole of some.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Pod, bytemuck::Zeroable))]
#[repr(C)]
pub struct RecordHeader {
    pub time_ns: u64,
    pub kind: u32,
    pub pid: u32,
    pub tid: u32,
    pub detail: u32,
}

impl RecordHeader {
    /// `pid` is the child, and `detail` the parent.
    pub const FORK: u32 = 1;
    pub const EXEC: u32 = 2;
    pub const EXIT: u32 = 3;
    /// A limit in the process's [`ProcessControl`] has been passed; `detail` is the account.
    pub const LIMIT: u32 = 4;
    /// The process makes its first probed call, or enters `hsa_init` if `detail` is 1.
    pub const ACTIVE: u32 = 5;

    /// A [`CallRecord`], or a [`StackRecord`] if it is longer.
    pub const CALL: u32 = 6;
    /// `detail` is the [`FaultMessage`].
    pub const FAULT: u32 = 7;
    /// As [`Self::FORK`], but the child shares its parent's memory until it execs.
    pub const VFORK: u32 = 8;
    /// The first that is seen of the process is a return from `hsa_init`, whose entry came before
    /// the probes. `detail` is the status.
    pub const INIT_RETURN: u32 = 9;
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Pod, bytemuck::Zeroable))]
#[repr(C)]
pub struct ExitRecord {
    /// `detail` is the status, as `wait` gives it.
    pub header: RecordHeader,
    /// For a process that is gone before it can be looked at.
    pub comm: [u8; 16],
}

/// Its time is the call's end only if the frame has [`Cookie::RETURNS`].
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Pod, bytemuck::Zeroable))]
#[repr(C)]
pub struct CallRecord {
    /// `detail` is the function.
    pub header: RecordHeader,
    pub frame: CallFrame,
    pub result: u64,
    /// See [`Cookie::output`].
    pub output: u64,
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Pod, bytemuck::Zeroable))]
#[repr(C)]
pub struct StackRecord {
    pub call: CallRecord,
    pub instruction_pointer: u64,
    pub stack_pointer: u64,
    pub frame_pointer: u64,
    pub stack_bytes: u64,
    pub stack: [u8; STACK_BYTES],
    /// Of the frames of any wrappers between the export and the function, from the innermost on.
    pub wrapper_bytes: u64,
    pub wrappers: [u8; STACK_CHUNK_BYTES],
    pub python: CopiedFrames,
}

/// How to find one thread's Python frames: its state, and offsets as in a `PythonLayout`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Pod, bytemuck::Zeroable))]
#[repr(C)]
pub struct FrameChain {
    pub state: u64,
    pub state_frame: u16,
    /// [`Self::NO_CFRAME`] if that is the frame itself.
    pub cframe_frame: u16,
    pub previous: u16,
    pub code: u16,
    pub position: u16,
    pub owner_word: u16,
    pub padding: u32,
}

impl FrameChain {
    pub const NO_CFRAME: u16 = u16::MAX;
}

pub const COPIED_FRAMES: usize = 48;

/// A thread's innermost Python frames, which will have moved on by the time that hsatop looks.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Pod, bytemuck::Zeroable))]
#[repr(C)]
pub struct CopiedFrames {
    /// Zero if the thread has no [`FrameChain`]. The rest then means nothing.
    pub state: u64,
    pub count: u64,
    /// The first that was not copied, or zero.
    pub next: u64,
    /// Each one's code, its position, and the word with its owner.
    pub frames: [[u64; 3]; COPIED_FRAMES],
}

/// How much of an agent's object holds all that tells which GPU it is.
pub const AGENT_BYTES: usize = 512;

/// The runtime is about to offer a fault to a handler, or to print it.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Pod, bytemuck::Zeroable))]
#[repr(C)]
pub struct FaultRecord {
    pub header: RecordHeader,
    pub agent: u64,
    /// The start of the agent's object. The process may be gone before hsatop could read it.
    pub agent_words: [u64; AGENT_BYTES / 8],
    /// Of a memory fault.
    pub address: u64,
    /// As bits for a handler, or else in words.
    pub reasons: u64,
    pub reason: [u8; 64],
}

/// What a fault probe's cookie holds: the kind of fault as its function, numbered as in
/// `hsa_amd_event_t`, and the kind of call as its output.
pub struct FaultMessage;

impl FaultMessage {
    pub const MEMORY: u16 = 0;
    pub const HARDWARE_EXCEPTION: u16 = 1;
    /// `fprintf`
    pub const FORMAT_IN_RSI: u8 = 1;
    /// `__fprintf_chk`
    pub const FORMAT_IN_RDX: u8 = 2;
    /// A call through a pointer, which may be a handler's.
    pub const EVENT_IN_RDI: u8 = 3;
}

const _: () = {
    assert!(size_of::<Layout>() == 44 + 8);
    assert!(MAX_FUNCTIONS <= 4096);
    assert!(size_of::<ProcessControl>() == 72);
    assert!(size_of::<Usage>() == 440 + MAX_FUNCTIONS);
    assert!(size_of::<CallFrame>() == 64 + 8 * MAX_ARGUMENTS);
    assert!(size_of::<RecordHeader>() == 24);
    assert!(crate::catalogue::COUNT < MAX_FUNCTIONS);
};

//! The code that runs in the target, and where it goes: in the unused end of a library's last
//! page of code, so that nothing is mapped and nothing live is overwritten.

#![expect(unsafe_code, reason = "the stub is assembled into this program's data")]

use std::arch::global_asm;
use std::arch::x86_64::__cpuid_count;
use std::io;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;

use bytemuck::{Pod, Zeroable};
use tracer_common::PAGE_BYTES;

use super::mailbox::{self, MailboxMessage};
use super::objects::{Object, Objects};
use super::{DEADLINE, Refusal};
use crate::Elf;

const STUB_BYTES: usize = 832;
/// Linux restarts a call by going back this far.
const SYSCALL_BYTES: u64 = 2;
const POLL_NS: u128 = 200_000;

/// What a function may use below its stack pointer.
pub const RED_ZONE_BYTES: u64 = 128;

/// All but glibc's signal 33: `setuid` waits until every thread has handled that one.
pub const BLOCKED_SIGNALS: u64 = !(1 << 32);

/// What the injector leaves for the stub, just below the thread's red zone.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct StubFrame {
    /// The thread's own signal mask.
    pub mask: u64,
    /// Signals whose handler ends the call that the thread was in...
    pub interrupting: u64,
    /// ...unless it was installed with this flag.
    pub restart_flag: u64,
    /// The end of the mailbox's name.
    pub tag: u64,
    /// The stub XORs both halves with what `pthread_create` returned.
    pub outcome: u64,
    /// The thread's own rip: for one in a call, just past the instruction that made it.
    pub resume: u64,
}

/// The first bytes of the stub.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Imports {
    xsave_bytes: u64,
    errno_location: u64,
    pthread_create: u64,
    pthread_self: u64,
    pthread_detach: u64,
    dlopen: u64,
    dlsym: u64,
    dlerror: u64,
}

global_asm!(
    include_str!("stub.s"),
    stub_bytes = const STUB_BYTES,
    syscall_bytes = const SYSCALL_BYTES,
    red_zone = const RED_ZONE_BYTES,
    blocked_signals = const BLOCKED_SIGNALS,
    frame_mask = const offset_of!(StubFrame, mask),
    frame_interrupting = const offset_of!(StubFrame, interrupting),
    frame_restart_flag = const offset_of!(StubFrame, restart_flag),
    frame_tag = const offset_of!(StubFrame, tag),
    frame_outcome = const offset_of!(StubFrame, outcome),
    frame_resume = const offset_of!(StubFrame, resume),
    mailbox_prefix = const u64::from_le_bytes(*mailbox::NAME_PREFIX),
    message_bytes = const size_of::<MailboxMessage>(),
    message_state = const offset_of!(MailboxMessage, state),
    message_library = const offset_of!(MailboxMessage, library),
    message_value = const offset_of!(MailboxMessage, value),
    message_thread = const offset_of!(MailboxMessage, thread),
    message_entry = const offset_of!(MailboxMessage, entry),
    message_text = const offset_of!(MailboxMessage, text),
    thread_bytes = const mailbox::THREAD_BYTES,
    text_bytes = const mailbox::TEXT_BYTES,
    called = const mailbox::CALLED,
    failed = const mailbox::FAILED,
    poll_ns = const POLL_NS,
    polls = const DEADLINE.as_nanos() / POLL_NS,
    eintr = const libc::EINTR,
    sig_setmask = const libc::SIG_SETMASK,
    rtld_now = const libc::RTLD_NOW,
    memfd_flags = const libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING,
    noexec_seal = const libc::MFD_NOEXEC_SEAL,
    get_seals = const libc::F_GET_SEALS,
    seal_seal = const libc::F_SEAL_SEAL,
    close = const libc::SYS_close,
    fcntl = const libc::SYS_fcntl,
    memfd_create = const libc::SYS_memfd_create,
    nanosleep = const libc::SYS_nanosleep,
    pread = const libc::SYS_pread64,
    pwrite = const libc::SYS_pwrite64,
    readlink = const libc::SYS_readlink,
    rt_sigaction = const libc::SYS_rt_sigaction,
    rt_sigpending = const libc::SYS_rt_sigpending,
    rt_sigprocmask = const libc::SYS_rt_sigprocmask,
);

// SAFETY: stub.s defines the symbol in read-only data, and `.org` gives it exactly this size.
unsafe extern "C" {
    #[link_name = "hsatop_stub"]
    safe static TEMPLATE: [u8; STUB_BYTES];
}

/// The stub as one process needs it. These bytes are the same at every attach, so writing them
/// again cannot disturb a thread that is still running them.
pub struct Stub {
    pub address: u64,
    pub code: [u8; STUB_BYTES],
    pub is_written: bool,
}

impl Stub {
    /// Chooses the place. Nothing is written yet.
    pub fn place(objects: &Objects) -> Result<Self, Refusal> {
        let imports = Imports {
            xsave_bytes: xsave_bytes(),
            errno_location: objects.libc_function("__errno_location")?,
            pthread_create: objects.libc_function("pthread_create")?,
            pthread_self: objects.libc_function("pthread_self")?,
            pthread_detach: objects.libc_function("pthread_detach")?,
            dlopen: objects.libc_function("dlopen")?,
            dlsym: objects.libc_function("dlsym")?,
            dlerror: objects.libc_function("dlerror")?,
        };
        let mut code = TEMPLATE;
        code[..size_of::<Imports>()].copy_from_slice(bytemuck::bytes_of(&imports));
        let mut candidates = objects.list.iter();
        let found = candidates.find_map(|object| Self::fit(objects, object, code).ok()?);
        found.ok_or(Refusal::NoRoom)
    }

    /// A thread whose call Linux restarts arrives just before this.
    pub fn entry(&self) -> u64 {
        self.address + size_of::<Imports>() as u64 + SYSCALL_BYTES
    }

    fn fit(objects: &Objects, object: &Object, code: [u8; STUB_BYTES]) -> io::Result<Option<Self>> {
        let file = objects.target.open_mapped(&object.mapping)?;
        for (address, offset) in paddings(&Elf::read(&file)?) {
            let address = object.bias.wrapping_add(address);
            let present = objects.memory.bytes(address, STUB_BYTES)?;
            let mut original = [0; STUB_BYTES];
            file.read_at(&mut original, offset)?;
            // An injector may have died half way. Anything else belongs to another tool.
            if (0..STUB_BYTES).all(|at| present[at] == original[at] || present[at] == code[at]) {
                return Ok(Some(Self {
                    address,
                    code,
                    is_written: present == code,
                }));
            }
        }
        Ok(None)
    }
}

/// The address and file offset of each place, after code and in its page, that the stub fits.
fn paddings(elf: &Elf) -> impl Iterator<Item = (u64, u64)> {
    let readable_code = object::elf::PF_X | object::elf::PF_R;
    let code = elf.loads().filter(move |s| s.flags == readable_code);
    code.filter_map(|segment| {
        let end = segment.address.checked_add(segment.memory_bytes)?;
        let page_end = end.checked_next_multiple_of(PAGE_BYTES)?;
        let address = page_end.checked_sub(STUB_BYTES as u64)?;
        let is_shared = elf.loads().any(|s| (end..page_end).contains(&s.address));
        (address >= end && !is_shared && segment.file_bytes == segment.memory_bytes).then(|| {
            (
                address,
                segment.offset.wrapping_add(address - segment.address),
            )
        })
    })
}

/// The size of this machine's vector and other extended state: about 11 KB with AMX.
pub fn xsave_bytes() -> u64 {
    __cpuid_count(0xD, 0).ebx.into()
}

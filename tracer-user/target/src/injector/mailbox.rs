//! Talking to the thread that the stub started.
//!
//! It makes two memfds, one for the library and one for a [`MailboxMessage`], and waits until the message is
//! sealed. We write to these files only, never to its memory, so it may give up at any time.

use std::ffi::CStr;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use rustix::fs::{SealFlags, fcntl_add_seals, fcntl_get_seals};

use super::Refusal;
use crate::Target;
use hsatop_event::text;

pub const NAME_PREFIX: &[u8; 8] = b"hsatop-m";
pub const THREAD_BYTES: usize = 48;
pub const TEXT_BYTES: usize = 4096;
pub const CALLED: u32 = 1;
pub const FAILED: u32 = 2;

const POLL: Duration = Duration::from_micros(200);
const ARRIVAL_LIMIT: Duration = Duration::from_secs(4);
const FIXED_SIZE: SealFlags = SealFlags::SHRINK
    .union(SealFlags::GROW)
    .union(SealFlags::SEAL);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct MailboxMessage {
    /// Zero, then `CALLED` or `FAILED`.
    pub state: u32,
    /// The descriptor of the memfd for the library.
    pub library: i32,
    /// What the entry function returned.
    pub value: u64,
    /// `PID/task/TID`, as the target's own /proc numbers them.
    pub thread: [u8; THREAD_BYTES],
    pub entry: [u8; 64],
    /// The path to open, or nothing to dismiss the thread; then the text of a failure.
    pub text: [u8; TEXT_BYTES],
}

/// Finds a process's mailboxes.
pub struct MailboxFinder<'a> {
    target: &'a Target,
    /// Its pid in its own namespace, so that a mailbox inherited through fork is told apart.
    tag: [u8; 8],
    link: PathBuf,
}

impl<'a> MailboxFinder<'a> {
    pub fn new(target: &'a Target) -> Result<Self, Refusal> {
        let pid = target.status()?.numbers("NSpid").last().unwrap_or(0);
        // Linux's largest pid has seven digits.
        let digits = format!("{pid:0>7}");
        let prefix = String::from_utf8_lossy(NAME_PREFIX);
        Ok(Self {
            target,
            tag: terminated(digits.as_bytes())?,
            link: format!("/memfd:{prefix}{digits} (deleted)").into(),
        })
    }

    pub fn tag(&self) -> u64 {
        u64::from_le_bytes(self.tag)
    }

    /// Ends what a killed injector left: a thread that is waiting is dismissed, and one that is
    /// loading the library is waited for, so that it is never loaded twice.
    pub fn clear(&self) -> Result<(), Refusal> {
        while let Some(mut mailbox) = self.find()? {
            if !fcntl_get_seals(&mailbox.file)?.contains(SealFlags::SEAL) {
                mailbox.message.text[0] = 0;
                mailbox.send()?;
            }
            mailbox.wait_until_closed();
        }
        Ok(())
    }

    /// Waits for the new thread, for as long as `may_come` does not rule it out.
    pub fn receive(
        &self,
        may_come: impl Fn() -> Result<(), Refusal>,
    ) -> Result<Mailbox<'_>, Refusal> {
        let start = Instant::now();
        while start.elapsed() < ARRIVAL_LIMIT {
            sleep(POLL);
            if let Some(mailbox) = self.find()? {
                return Ok(mailbox);
            }
            may_come()?;
        }
        Err(Refusal::NoDescriptor)
    }

    fn find(&self) -> Result<Option<Mailbox<'_>>, Refusal> {
        let descriptors = self.target.descriptors_of(&self.link)?;
        Ok(descriptors.into_iter().find_map(|descriptor| {
            let file = open_named(self.target, descriptor, &self.link).ok()?;
            Some(Mailbox {
                finder: self,
                descriptor,
                message: read_message(&file)?,
                file,
            })
        }))
    }
}

pub struct Mailbox<'a> {
    finder: &'a MailboxFinder<'a>,
    descriptor: i32,
    file: File,
    message: MailboxMessage,
}

impl Mailbox<'_> {
    /// Fills and seals the library's memfd, and returns the path by which the thread can open it.
    ///
    /// `dlopen` knows a library by its path. This one names a thread that is about to end, so the
    /// application can never come to use it for a library of its own.
    pub fn hand_over(&self, library: &[u8]) -> Result<Vec<u8>, Refusal> {
        let thread = until_nul(&self.message.thread);
        if thread.is_empty() {
            return Err(Refusal::NoProc);
        }
        let descriptor = self.message.library;
        let link = Path::new("/memfd:hsatop-inject (deleted)");
        let file = open_named(self.finder.target, descriptor, link)?;
        file.write_all_at(library, 0)?;
        fcntl_add_seals(&file, FIXED_SIZE | SealFlags::WRITE)?;
        Ok(format!("/proc/{thread}/fd/{descriptor}").into_bytes())
    }

    pub fn call(mut self, path: &[u8], entry: &CStr) -> Result<u64, Refusal> {
        self.message.text = terminated(path)?;
        self.message.entry = terminated(entry.to_bytes())?;
        self.send()?;
        self.wait_until_closed();
        let reply = read_message(&self.file).ok_or(Refusal::Gone)?;
        match reply.state {
            CALLED => Ok(reply.value),
            FAILED => Err(Refusal::Dlopen(
                text::printable(&until_nul(&reply.text)).into(),
            )),
            _ => Err(Refusal::Gone),
        }
    }

    fn send(&self) -> Result<(), Refusal> {
        self.file
            .write_all_at(bytemuck::bytes_of(&self.message), 0)?;
        Ok(fcntl_add_seals(&self.file, FIXED_SIZE)?)
    }

    fn wait_until_closed(&self) {
        let MailboxFinder { target, link, .. } = self.finder;
        while target.descriptor_name(self.descriptor).ok().as_ref() == Some(link) {
            sleep(POLL);
        }
    }
}

/// The name is checked once the file is open: until then its number can pass to another file.
fn open_named(target: &Target, descriptor: i32, link: &Path) -> Result<File, Refusal> {
    let file = target.open_memfd(descriptor)?;
    if fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))? != link {
        return Err(Refusal::NoDescriptor);
    }
    Ok(file)
}

fn read_message(file: &File) -> Option<MailboxMessage> {
    let mut message = MailboxMessage::zeroed();
    let read = file.read_exact_at(bytemuck::bytes_of_mut(&mut message), 0);
    read.ok().map(|()| message)
}

fn terminated<const N: usize>(text: &[u8]) -> Result<[u8; N], Refusal> {
    let mut bytes = [0; N];
    let room = bytes[..N - 1].get_mut(..text.len());
    let too_long = || Refusal::Failed("the name of its library is too long".to_owned());
    room.ok_or_else(too_long)?.copy_from_slice(text);
    Ok(bytes)
}

fn until_nul(bytes: &[u8]) -> String {
    let text = CStr::from_bytes_until_nul(bytes).unwrap_or_default();
    text.to_string_lossy().into_owned()
}

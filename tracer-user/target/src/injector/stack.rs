//! Whether a stopped thread can call `pthread_create`, judged by its call stack.
//!
//! The stack is unwound, not scanned: it is full of stale return addresses into the allocator.

use std::collections::HashMap;
use std::io;

use libc::user_regs_struct;

use super::objects::{Object, Objects, Role};
use super::stub;
use crate::{ElfReader, FrameRegisters, Mapping, Step, UnwindTables};

const MAX_FRAMES: usize = 512;
const MAX_TABLE_BYTES: u64 = 128 << 20;

/// For `pthread_create` with lazy binding, an allocator's slow path and a signal frame.
const CALL_BYTES: u64 = 32 << 10;

/// `mov rax, 15; syscall`: where a signal handler returns to.
const SIGRETURN: [u8; 9] = [0x48, 0xC7, 0xC0, 0x0F, 0, 0, 0, 0x0F, 0x05];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackVerdict {
    Safe,
    Unsafe,
    /// The tables of this object are needed first. They are read while no thread is stopped.
    Needs(usize),
}

pub struct Stacks<'a> {
    objects: &'a Objects<'a>,
    /// By object.
    tables: HashMap<usize, UnwindTables>,
    main_stack_bytes: u64,
}

impl<'a> Stacks<'a> {
    pub fn new(objects: &'a Objects<'a>) -> io::Result<Self> {
        let limits = objects.target.read_proc("limits")?;
        let limit = limits.lines().find_map(|line| {
            line.strip_prefix("Max stack size")?
                .split_whitespace()
                .next()
        });
        let mut stacks = Self {
            objects,
            tables: HashMap::new(),
            main_stack_bytes: limit
                .and_then(|bytes| bytes.parse().ok())
                .unwrap_or(u64::MAX),
        };
        for (index, object) in objects.list.iter().enumerate() {
            if object.role == Role::Libc {
                stacks.load(index);
            }
        }
        Ok(stacks)
    }

    /// An object without tables is unwound by frame pointers, or its threads are passed over.
    pub fn load(&mut self, index: usize) {
        let tables = read_tables(self.objects, &self.objects.list[index]);
        self.tables.insert(index, tables.unwrap_or_default());
    }

    pub fn judge(
        &mut self,
        mappings: &[Mapping],
        registers: &user_regs_struct,
        is_parked: bool,
    ) -> StackVerdict {
        let first = self.objects.at(mappings, registers.rip);
        let is_in_libc = first.is_some_and(|index| self.objects.list[index].role == Role::Libc);
        // A call made by other code is from a runtime with its own rules, such as Go's.
        if is_in_libc != is_parked || !self.has_room(mappings, registers) {
            return StackVerdict::Unsafe;
        }
        let frames = match self.frames(mappings, registers) {
            Ok(frames) => frames,
            Err(verdict) => return verdict,
        };
        let role = |index: &usize| match self.objects.list[*index].role {
            // A program with its own allocator: all its frames look alike, so trust the call.
            Role::Allocator if *index == 0 && is_parked => Role::Other,
            role => role,
        };
        let roles: Vec<Role> = frames.iter().map(role).collect();
        if holds_no_lock(&roles) {
            StackVerdict::Safe
        } else {
            StackVerdict::Unsafe
        }
    }

    /// The object of each frame, the innermost first.
    fn frames(
        &self,
        mappings: &[Mapping],
        registers: &user_regs_struct,
    ) -> Result<Vec<usize>, StackVerdict> {
        let memory = self.objects.memory;
        let (ip, sp, bp) = (registers.rip, registers.rsp, registers.rbp);
        let (mut registers, mut frames) = (FrameRegisters { ip, sp, bp }, Vec::new());
        loop {
            let index = self.objects.at(mappings, registers.ip);
            let index = index.ok_or(StackVerdict::Unsafe)?;
            let code = memory.bytes(registers.ip, SIGRETURN.len());
            if code.is_ok_and(|code| code == SIGRETURN) || frames.len() == MAX_FRAMES {
                return Err(StackVerdict::Unsafe);
            }
            let tables = self.tables.get(&index).ok_or(StackVerdict::Needs(index))?;
            // A caller's instruction is the call before its return address.
            let address = registers.ip - u64::from(!frames.is_empty());
            let address = address.wrapping_sub(self.objects.list[index].bias);
            frames.push(index);
            match tables.step(address, registers, &|address| memory.u64(address).ok()) {
                Step::Caller(caller) => registers = caller,
                Step::Outermost => return Ok(frames),
                Step::Lost => return Err(StackVerdict::Unsafe),
            }
        }
    }

    /// Whether it is on its own stack, not a coroutine's or a handler's, with enough of it left.
    fn has_room(&self, mappings: &[Mapping], registers: &user_regs_struct) -> bool {
        let Some(stack) = Mapping::at(mappings, registers.rsp) else {
            return false;
        };
        let needed = CALL_BYTES + 2 * stub::xsave_bytes();
        let lowest = registers.rsp.saturating_sub(needed);
        if stack.path.as_os_str() == "[stack]" {
            return stack.end - lowest < self.main_stack_bytes;
        }
        // A thread's descriptor is at the top of its stack. Its guard need not be a mapping.
        (registers.rsp..stack.end).contains(&registers.fs_base)
            && stack.contains(lowest)
            && self.objects.memory.bytes(lowest, needed as usize).is_ok()
    }
}

/// libc may be at the top, making the blocking call, and at the bottom, having started the thread.
/// In between it would be calling back, as from `fork` or `exit`, perhaps under a lock.
fn holds_no_lock(roles: &[Role]) -> bool {
    let runs: Vec<Role> = roles.chunk_by(Role::eq).map(|run| run[0]).collect();
    // The main thread's last frame is the program's `_start`.
    matches!(
        runs.strip_prefix(&[Role::Libc]).unwrap_or(&runs),
        [] | [Role::Other] | [Role::Other, Role::Libc] | [Role::Other, Role::Libc, Role::Other]
    )
}

fn read_tables(objects: &Objects, object: &Object) -> Option<UnwindTables> {
    let file = objects.target.open_mapped(&object.mapping).ok()?;
    UnwindTables::read(&ElfReader::new(&file).ok()?, MAX_TABLE_BYTES).ok()
}

#[cfg(test)]
mod tests {
    use super::Role::{Allocator, Libc, Loader, Other};
    use super::*;

    #[test]
    fn libc_may_be_only_at_the_ends_of_a_stack() {
        assert!(holds_no_lock(&[Libc, Libc, Other, Other, Libc, Libc]));
        assert!(holds_no_lock(&[Other, Libc, Libc, Other]));
        assert!(!holds_no_lock(&[Libc, Other, Libc, Other, Libc, Libc]));
        assert!(!holds_no_lock(&[Libc, Allocator, Other, Libc]));
        assert!(!holds_no_lock(&[Libc, Other, Loader, Libc, Other, Libc]));
    }
}

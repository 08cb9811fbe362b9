//! Memory as one GPU sees it. Every address goes through its page table, so one that the
//! runtime never mapped faults as it would on hardware.

#![expect(unsafe_code, reason = "the GPU shares the process's memory")]

use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};
use std::{ptr, slice};

use crate::memory::Memory;

/// An access to an address that the GPU has no page for.
#[derive(Clone, Copy, Debug)]
pub struct Fault(pub u64);

/// # Safety
/// Any bytes are a valid value of the type, and it has no padding.
pub unsafe trait Plain {}
// SAFETY: an integer.
unsafe impl Plain for u8 {}
// SAFETY: an integer.
unsafe impl Plain for u16 {}
// SAFETY: an integer.
unsafe impl Plain for u32 {}
// SAFETY: an integer.
unsafe impl Plain for u64 {}
// SAFETY: an array has no padding of its own.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}

/// An atomic integer, through which memory that the CPU also uses is accessed.
pub trait Cell {}
impl Cell for AtomicU8 {}
impl Cell for AtomicU32 {}
impl Cell for AtomicU64 {}

#[derive(Clone, Copy)]
pub struct Bus<'a> {
    memory: &'a Memory,
    gpu: usize,
}

impl<'a> Bus<'a> {
    pub fn new(memory: &'a Memory, gpu: usize) -> Self {
        Self { memory, gpu }
    }

    /// Where `address` is in the process, and how many bytes follow it in one piece.
    fn locate(&self, address: u64) -> Result<(*mut u8, u64), Fault> {
        let range = self
            .memory
            .range_at(address, self.gpu)
            .ok_or(Fault(address))?;
        Ok((
            (range.host + (address - range.start)) as *mut u8,
            range.end - address,
        ))
    }

    fn pointer<T>(&self, address: u64) -> Result<*mut T, Fault> {
        match self.locate(address)? {
            (host, room) if room >= size_of::<T>() as u64 => Ok(host.cast()),
            (_, room) => Err(Fault(address + room)),
        }
    }

    pub fn read<T: Plain>(&self, address: u64) -> Result<T, Fault> {
        // SAFETY: the bytes are mapped for as long as `memory` is borrowed, and make a valid T.
        Ok(unsafe { self.pointer::<T>(address)?.read_unaligned() })
    }

    pub fn write<T: Plain>(&self, address: u64, value: T) -> Result<(), Fault> {
        // SAFETY: the bytes are mapped for as long as `memory` is borrowed.
        unsafe { self.pointer::<T>(address)?.write_unaligned(value) };
        Ok(())
    }

    pub fn cell<T: Cell>(&self, address: u64) -> Result<&'a T, Fault> {
        let cell = self.pointer::<T>(address)?;
        if !cell.is_aligned() {
            return Err(Fault(address));
        }
        // SAFETY: it is aligned, and mapped for as long as `memory` is borrowed.
        Ok(unsafe { &*cell })
    }

    pub fn is_cacheable(&self, address: u64) -> bool {
        self.memory.is_cacheable(address, self.gpu)
    }

    /// The doorbell in one slot of this GPU's page.
    pub fn doorbell(&self, slot: u8) -> &'a AtomicU64 {
        // SAFETY: `memory` keeps the page mapped, and it has more than 256 slots.
        unsafe { &*(self.memory.doorbells(self.gpu) as *const AtomicU64).add(slot.into()) }
    }

    /// The whole mapping around `address`, and its start. It is for code, which nothing changes.
    pub fn mapping(&self, address: u64) -> Result<(&'a [u8], u64), Fault> {
        let range = self
            .memory
            .range_at(address, self.gpu)
            .ok_or(Fault(address))?;
        // SAFETY: the bytes are mapped for as long as `memory` is borrowed.
        let bytes = unsafe {
            slice::from_raw_parts(range.host as *const u8, (range.end - range.start) as usize)
        };
        Ok((bytes, range.start))
    }

    pub fn copy(&self, source: u64, destination: u64, bytes: u64) -> Result<(), Fault> {
        let mut done = 0;
        while done < bytes {
            let (from, readable) = self.locate(source + done)?;
            let (to, writable) = self.locate(destination + done)?;
            let piece = (bytes - done).min(readable).min(writable);
            // SAFETY: `piece` bytes are mapped at both.
            unsafe { ptr::copy(from, to, piece as usize) };
            done += piece;
        }
        Ok(())
    }

    /// Repeats the first `pattern_bytes` at `destination` until there are `bytes`.
    pub fn repeat(&self, destination: u64, pattern_bytes: u64, bytes: u64) -> Result<(), Fault> {
        let mut done = pattern_bytes.max(1);
        while done < bytes {
            self.copy(destination, destination + done, done.min(bytes - done))?;
            done *= 2;
        }
        Ok(())
    }
}

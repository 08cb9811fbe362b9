//! The objects that the dynamic loader has loaded.
//!
//! Unlike `dlsym` and `dladdr`, [`for_each`] does not wait for constructors that are running, so it
//! may be used under our lock. It is for rare occasions: a child that is forked meanwhile inherits
//! the loader's list locked.

use std::ffi::{CStr, CString, c_void};
use std::ops::Range;

const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_GNU_HASH: u64 = 0x6fff_fef5;

/// It cannot be unloaded while this is borrowed.
pub struct LoadedObject<'a>(pub(super) &'a libc::dl_phdr_info);

pub fn for_each<F: FnMut(&LoadedObject)>(mut visit: F) {
    unsafe extern "C" fn call<F: FnMut(&LoadedObject)>(
        object: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> i32 {
        // SAFETY: libc passes a valid description, and `visit` as it was given below.
        unsafe { (*visit.cast::<F>())(&LoadedObject(&*object)) };
        0
    }
    // SAFETY: the callback fits.
    unsafe { libc::dl_iterate_phdr(Some(call::<F>), (&raw mut visit).cast()) };
}

pub fn any(mut is_it: impl FnMut(&LoadedObject) -> bool) -> bool {
    let mut found = false;
    for_each(|object| found = found || is_it(object));
    found
}

impl LoadedObject<'_> {
    pub fn path(&self) -> &CStr {
        // SAFETY: the name of a loaded object is a C string.
        unsafe { CStr::from_ptr(self.0.dlpi_name) }
    }

    /// Whether its file's name contains this. Wheels add a hash to the names of their libraries.
    pub fn is_named(&self, name: &str) -> bool {
        let path = self.path().to_string_lossy();
        path.rsplit('/').next().is_some_and(|it| it.contains(name))
    }

    /// How many objects the process has ever loaded.
    pub fn loads(&self) -> u64 {
        self.0.dlpi_adds
    }

    pub fn contains(&self, address: u64) -> bool {
        self.has(libc::PF_R, address, 1)
    }

    /// Whether one segment with this `PF_` flag holds all these bytes.
    pub fn has(&self, flag: u32, address: u64, bytes: u64) -> bool {
        let start = address.wrapping_sub(self.0.dlpi_addr);
        self.headers(libc::PT_LOAD).any(|segment| {
            let offset = start.wrapping_sub(segment.p_vaddr);
            segment.p_flags & flag != 0 && offset.saturating_add(bytes) <= segment.p_memsz
        })
    }

    /// Whether these bytes are writable and start as zeros, as `.bss` does.
    pub fn is_zero_filled(&self, address: u64, bytes: u64) -> bool {
        let start = address.wrapping_sub(self.0.dlpi_addr);
        let is_in_file = |it: &libc::Elf64_Phdr| start.wrapping_sub(it.p_vaddr) < it.p_filesz;
        self.has(libc::PF_W, address, bytes) && !self.headers(libc::PT_LOAD).any(is_in_file)
    }

    /// Its largest segment of readable code.
    pub fn code(&self) -> Option<&[u8]> {
        let is_code = |it: &&libc::Elf64_Phdr| it.p_flags == libc::PF_R | libc::PF_X;
        let segments = self.headers(libc::PT_LOAD).filter(is_code);
        let segment = segments.max_by_key(|it| it.p_filesz)?;
        let start = self.0.dlpi_addr.wrapping_add(segment.p_vaddr) as *const u8;
        // SAFETY: the segment is mapped and read-only for as long as the object is borrowed.
        Some(unsafe { std::slice::from_raw_parts(start, segment.p_filesz as usize) })
    }

    pub fn read<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        // SAFETY: the bytes are in a readable segment.
        (self.has(libc::PF_R, address, N as u64))
            .then(|| unsafe { (address as *const [u8; N]).read_volatile() })
    }

    /// The address of a symbol that it defines, by its GNU hash table.
    pub fn symbol(&self, name: &CStr) -> Option<u64> {
        self.sized_symbol(name).map(|(address, _)| address)
    }

    /// The code of a function that it exports.
    pub fn function(&self, name: &CStr) -> Option<&[u8]> {
        let ((address, bytes), code) = (self.sized_symbol(name)?, self.code()?);
        let rest = code.get(address.checked_sub(code.as_ptr() as u64)? as usize..)?;
        rest.get(..bytes as usize)
    }

    /// The addresses of its segments with this `PF_` flag, and in each, where the file's part ends.
    pub fn segments(&self, flag: u32) -> impl Iterator<Item = (Range<u64>, u64)> {
        let segments = self.headers(libc::PT_LOAD);
        (segments.filter(move |it| it.p_flags & flag != 0)).map(|it| {
            let start = self.0.dlpi_addr.wrapping_add(it.p_vaddr);
            (start..start + it.p_memsz, start + it.p_filesz)
        })
    }

    fn sized_symbol(&self, name: &CStr) -> Option<(u64, u64)> {
        let [table, symbols, names] = self.tables([DT_GNU_HASH, DT_SYMTAB, DT_STRTAB])?;
        let word = |index: u64| Some(u64::from(u32::from_le_bytes(self.read(table + 4 * index)?)));
        let (bucket_count, first_hashed, buckets) = (word(0)?, word(1)?, 4 + 2 * word(2)?);
        let hash = (name.to_bytes().iter()).fold(5381_u32, |hash, &byte| {
            hash.wrapping_mul(33).wrapping_add(byte.into())
        });
        let mut index = word(buckets + u64::from(hash).checked_rem(bucket_count)?)?;
        loop {
            let chained = word(buckets + bucket_count + index.checked_sub(first_hashed)?)?;
            let entry = symbols + 24 * index;
            let text = names + u64::from(u32::from_le_bytes(self.read(entry)?));
            let is_defined = self.read(entry + 6)? != [0, 0];
            let mut wanted = (text..).zip(name.to_bytes_with_nul());
            if is_defined && wanted.all(|(address, &byte)| self.read(address) == Some([byte])) {
                let value = u64::from_le_bytes(self.read(entry + 8)?);
                let bytes = u64::from_le_bytes(self.read(entry + 16)?);
                return Some((self.0.dlpi_addr.wrapping_add(value), bytes));
            }
            // The lowest bit ends a chain.
            (chained & 1 == 0).then_some(())?;
            index += 1;
        }
    }

    /// The addresses that these entries of the dynamic section give.
    fn tables<const N: usize>(&self, tags: [u64; N]) -> Option<[u64; N]> {
        let dynamic = self.headers(libc::PT_DYNAMIC).next()?;
        let start = self.0.dlpi_addr.wrapping_add(dynamic.p_vaddr);
        let word = |address| self.read(address).map(u64::from_le_bytes);
        let mut found = [0; N];
        for entry in (start..start + dynamic.p_memsz).step_by(16) {
            let (tag, value) = (word(entry)?, word(entry + 8)?);
            if let Some(place) = tags.iter().position(|&wanted| wanted == tag) {
                // The loader has added the base already, unless the section is read-only.
                let base = if self.contains(value) {
                    0
                } else {
                    self.0.dlpi_addr
                };
                found[place] = base.wrapping_add(value);
            }
        }
        (!found.contains(&0)).then_some(found)
    }

    fn headers(&self, kind: u32) -> impl Iterator<Item = &libc::Elf64_Phdr> {
        // SAFETY: the object has that many headers.
        let all = unsafe { std::slice::from_raw_parts(self.0.dlpi_phdr, self.0.dlpi_phnum.into()) };
        all.iter().filter(move |header| header.p_type == kind)
    }
}

/// The path of the object at an address, and where it begins. This waits for the dynamic loader's
/// lock, under which a constructor may be waiting for ours.
pub fn object_at(address: u64) -> Option<(CString, u64)> {
    // SAFETY: zero is a valid `Dl_info`, the address is only looked up, and a name is a C string.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let is_found = address != 0 && libc::dladdr(address as *const _, &mut info) != 0;
        (is_found && !info.dli_fname.is_null())
            .then(|| (CStr::from_ptr(info.dli_fname).into(), info.dli_fbase as u64))
    }
}

/// The return addresses on this thread's stack, the innermost first.
pub fn backtrace() -> impl Iterator<Item = u64> {
    let mut frames = [std::ptr::null_mut(); 32];
    // SAFETY: the array has room for as many frames as is said.
    let count = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as i32) };
    (frames.into_iter().take(count as usize)).map(|address| address as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_symbol_is_found_in_the_object_that_defines_it() {
        let mut found = Vec::new();
        for_each(|object| found.extend(object.symbol(c"getppid")));
        assert_eq!(found, [libc::getppid as *const () as u64]);
        assert!(!any(|object| object.symbol(c"getppi").is_some()));
    }
}

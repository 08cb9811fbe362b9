//! The calls into comgr.

#![expect(unsafe_code, reason = "comgr is a C library")]

use std::ffi::{CStr, CString, c_char};
use std::path::Path;

use anyhow::Result;
use libloading::Library;

use super::{Disassembled, MAX_TEXT_BYTES};

type ReadMemory = extern "C" fn(u64, *mut u8, u64, &mut Reading) -> u64;
type Print = extern "C" fn(*const c_char, &mut Reading);
type Annotate = extern "C" fn(u64, &mut Reading);

pub struct Comgr {
    create: unsafe extern "C" fn(*const c_char, ReadMemory, Print, Annotate, &mut u64) -> u32,
    disassemble: unsafe extern "C" fn(u64, u64, &mut Reading, &mut u64) -> u32,
    destroy: unsafe extern "C" fn(u64) -> u32,
    _library: Library,
}

struct Reading<'a> {
    code: &'a [u8],
    text: String,
}

extern "C" fn read_memory(from: u64, to: *mut u8, room: u64, reading: &mut Reading) -> u64 {
    let rest = reading.code.get(from as usize..).unwrap_or_default();
    let count = rest.len().min(room as usize);
    // SAFETY: comgr has `room` bytes there.
    unsafe { to.copy_from_nonoverlapping(rest.as_ptr(), count) };
    count as u64
}

extern "C" fn print(text: *const c_char, reading: &mut Reading) {
    // SAFETY: comgr passes a C string.
    let text = unsafe { CStr::from_ptr(text) }.to_string_lossy();
    let text = text.trim();
    reading.text = text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
}

extern "C" fn annotate(_branch_target: u64, _: &mut Reading) {}

impl Comgr {
    pub fn load(path: &Path) -> Result<Self> {
        // SAFETY: it is the user's or the machine's own library, and these are the types in its
        // header. The functions are kept no longer than the library is.
        unsafe {
            let library = Library::new(path)?;
            Ok(Self {
                create: *library.get(b"amd_comgr_create_disassembly_info")?,
                disassemble: *library.get(b"amd_comgr_disassemble_instruction")?,
                destroy: *library.get(b"amd_comgr_destroy_disassembly_info")?,
                _library: library,
            })
        }
    }

    /// `None` for a model that it does not know.
    pub fn disassemble(&self, gfx: &str, code: &[u8]) -> Option<Vec<Disassembled>> {
        let (isa, mut handle) = (CString::new(format!("amdgcn-amd-amdhsa--{gfx}")).ok()?, 0);
        // SAFETY: the name is a C string, and the callbacks have the header's types.
        let status =
            unsafe { (self.create)(isa.as_ptr(), read_memory, print, annotate, &mut handle) };
        (status == 0).then_some(())?;
        let (mut instructions, mut offset) = (Vec::new(), 0);
        while offset < code.len() as u64 {
            let (mut reading, mut bytes) = (
                Reading {
                    code,
                    text: String::new(),
                },
                0,
            );
            // SAFETY: the handle is live, and only the callbacks use `reading`.
            if unsafe { (self.disassemble)(handle, offset, &mut reading, &mut bytes) } != 0 {
                (reading.text, bytes) = ("(no instruction)".to_owned(), 4);
            }
            instructions.push(Disassembled {
                offset: offset as u32,
                text: reading.text,
            });
            offset += bytes.max(4);
        }
        // SAFETY: the handle is live, and is not used again.
        unsafe { (self.destroy)(handle) };
        Some(instructions)
    }
}

//! Finding the API tables of a runtime that did not hand them to us.
//!
//! Most exports are two instructions: load the address of a table, and jump through a slot.

use std::ffi::{CStr, CString, c_void};

use tracer_common::catalogue::{ApiTable, TABLE_HEADER_BYTES};
use tracer_common::shared::LibraryRefusal;

use super::call::{SUCCESS, call_address};
use crate::ffi::linux::probe_word;
use crate::ffi::loaded::{self, object_at};

/// Places in the root table, which lists the others.
const ROOT_CORE: u64 = 0;
const ROOT_AMD: u64 = 1;
const ROOT_FINALIZER: u64 = 2;
const ROOT_IMAGE: u64 = 3;
const ROOT_TOOLS: u64 = 4;
const ROOT_PC_SAMPLING: u64 = 5;

const HEADER: u64 = TABLE_HEADER_BYTES as u64;

/// The root table of a runtime that stays loaded.
#[derive(Clone)]
pub struct Tables {
    root: u64,
    path: CString,
}

/// One table: where it is, and the version at its start.
#[derive(Clone, Copy)]
pub struct FoundTable {
    address: u64,
    pub major: u32,
    pub bytes: u32,
}

impl FoundTable {
    fn at(address: u64) -> Option<Self> {
        // SAFETY: the tables live as long as the runtime that lists them.
        let version = unsafe { probe_word(address) }?;
        Some(Self {
            address,
            major: version as u32,
            bytes: (version >> 32) as u32,
        })
    }

    pub fn slot_address(&self, slot: u64) -> Option<u64> {
        let offset = HEADER + 8 * slot;
        (offset < self.bytes.into()).then_some(self.address + offset)
    }
}

impl Tables {
    /// Takes the dynamic loader's lock, under which a constructor may be waiting for ours. So
    /// it is called either without our lock, or before any hook is in place.
    ///
    /// # Safety
    /// `root` must be a runtime's `HsaApiTable`.
    pub unsafe fn from_root(root: u64) -> Self {
        let (path, _) = object_at(root).unwrap_or_default();
        keep_loaded(&path);
        Self { root, path }
    }

    /// Of the runtime's library.
    pub fn path(&self) -> &CStr {
        &self.path
    }

    /// Whether `address` is in the runtime's own library.
    pub fn owns(&self, address: u64) -> bool {
        loaded::any(|object| object.contains(address) && object.contains(self.root))
    }

    /// The extensions' tables are listed only while the runtime is open.
    pub(super) fn get(&self, table: ApiTable) -> Option<FoundTable> {
        let found = self.listed(match table {
            ApiTable::Core => ROOT_CORE,
            ApiTable::Amd => ROOT_AMD,
            ApiTable::Finalizer => ROOT_FINALIZER,
            ApiTable::Image => ROOT_IMAGE,
            ApiTable::PcSampling => ROOT_PC_SAMPLING,
            ApiTable::Unlisted | ApiTable::Hip | ApiTable::Rccl => return None,
        })?;
        // An extension that is not installed has version zero, and slots that all fail.
        let slots = match (table, found.major) {
            (ApiTable::Finalizer, 0) => 6,
            (ApiTable::Image, 0) => 13,
            (ApiTable::PcSampling, 0) => 7,
            _ => return Some(found),
        };
        Some(FoundTable {
            major: 1,
            bytes: HEADER as u32 + 8 * slots,
            ..found
        })
    }

    /// The table of scratch events, from ROCr 6.1.
    pub(super) fn tools(&self) -> Option<FoundTable> {
        self.listed(ROOT_TOOLS).filter(|tools| tools.major == 1)
    }

    fn listed(&self, place: u64) -> Option<FoundTable> {
        let slot = FoundTable::at(self.root)?.slot_address(place)?;
        // SAFETY: the root table lives as long as the runtime.
        FoundTable::at(unsafe { probe_word(slot) }?)
    }

    /// The two tables without which nothing works must have layouts that we know.
    pub fn check(&self) -> Result<(), LibraryRefusal> {
        [ApiTable::Core, ApiTable::Amd]
            .into_iter()
            .try_for_each(|table| {
                let FoundTable { major, bytes, .. } =
                    self.get(table).ok_or(LibraryRefusal::NoTable)?;
                let unknown = LibraryRefusal::UnknownTable {
                    major: major as u16,
                    bytes,
                };
                table.is_known(major, bytes).then_some(()).ok_or(unknown)
            })
    }
}

/// The copies of the runtime, whatever their files' names.
#[derive(Default)]
pub struct Runtimes {
    /// The address of `hsa_system_get_info` in each.
    exports: Vec<u64>,
    /// How many objects had been loaded when they were listed.
    loads: u64,
}

impl Runtimes {
    /// `None` for now, if `hsa_init` has yet to set the tables up, or to pick one of two copies.
    pub fn find_tables(&mut self) -> Result<Option<Tables>, LibraryRefusal> {
        self.refresh();
        if self.exports.is_empty() {
            return Err(LibraryRefusal::NoRuntime);
        }
        for &get_info in &self.exports {
            let core = table_behind(get_info).ok_or(LibraryRefusal::NoTable)?;
            if core != 0 && (self.exports.len() == 1 || answers(get_info)) {
                let root = root_before(core).ok_or(LibraryRefusal::NoTable)?;
                // SAFETY: it has the size of a root table, and lists the core table.
                return Ok(Some(unsafe { Tables::from_root(root) }));
            }
        }
        Ok(None)
    }

    fn refresh(&mut self) {
        let (mut names, listed) = (Vec::new(), self.loads);
        loaded::for_each(|object| {
            self.loads = object.loads();
            if self.loads != listed {
                names.push(object.path().to_owned());
            }
        });
        self.exports
            .extend(names.iter().filter_map(|name| runtime_in(name)));
        self.exports.sort_unstable();
        self.exports.dedup();
    }
}

fn answers(get_info: u64) -> bool {
    let mut version = 0_u64;
    // SAFETY: attribute 0 of `hsa_system_get_info` is 16 bits.
    unsafe { call_address(get_info as usize, [0, &raw mut version as u64]) as u32 == SUCCESS }
}

/// A library that only interposes the API has no list of code objects for debuggers.
fn runtime_in(name: &CStr) -> Option<u64> {
    let library = keep_loaded(name)?;
    // SAFETY: the handle is open.
    let symbol = |name: &CStr| unsafe { libc::dlsym(library, name.as_ptr()) } as u64;
    let base = |address| object_at(address).map(|(_, base)| base);
    let found = Some(symbol(c"_amdgpu_r_debug"))
        .filter(|&list| list != 0)
        .map(|list| (list, symbol(c"hsa_system_get_info")))
        .filter(|&(list, get_info)| base(get_info) == base(list));
    if let Some((path, _)) = found.and_then(|(list, _)| object_at(list)) {
        keep_loaded(&path);
    }
    // SAFETY: this gives back only the reference that was taken at the start.
    unsafe { libc::dlclose(library) };
    found.map(|(_, get_info)| get_info)
}

/// Takes a reference on an object that is loaded already.
fn keep_loaded(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: with NOLOAD, no code runs.
    let library = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    (!library.is_null()).then_some(library)
}

/// Follows the export's `mov TABLE(%rip), %rax`. A uprobe may have replaced its first byte.
fn table_behind(export: u64) -> Option<u64> {
    // SAFETY: a library's code is readable, and this export is far from the end of it.
    let code = unsafe { (export as *const [u8; 48]).read_unaligned() };
    code.windows(7).zip(export + 7..).find_map(|(bytes, next)| {
        let &[0x48 | 0xcc, 0x8b, 0x05, a, b, c, d] = bytes else {
            return None;
        };
        let variable = next.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
        // SAFETY: if this is readable, it is the runtime's data.
        unsafe { probe_word(variable) }
    })
}

/// ROCr keeps the root table just before the core table.
fn root_before(core: u64) -> Option<u64> {
    (HEADER + 16..=256).step_by(8).find_map(|bytes| {
        let root = FoundTable::at(core.checked_sub(bytes)?)?;
        // SAFETY: if this is readable, it is the runtime's data.
        let first = unsafe { probe_word(root.address + HEADER) }?;
        (u64::from(root.bytes) == bytes && first == core).then_some(root.address)
    })
}

#[cfg(test)]
impl Tables {
    /// Of no runtime: it lists nothing.
    pub(super) fn none() -> Self {
        let path = CString::default();
        Self { root: 0, path }
    }
}

//! The program and libraries of a process, as its dynamic loader lists them.

use std::os::unix::ffi::OsStrExt;
use std::thread::sleep;
use std::time::Duration;

use tracer_common::shared::{VERSION, VERSION_SYMBOL};

use super::Refusal;
use crate::{Elf, Mapping, ProcessMemory, Target, link_map};

/// `r_state` in `struct r_debug`, which is 0 unless objects are being added or removed.
const LIST_STATE_OFFSET: u64 = 24;
const LIST_ATTEMPTS: usize = 2000;

#[derive(Debug)]
pub struct Object {
    pub bias: u64,
    /// The one that holds its dynamic section.
    pub mapping: Mapping,
    pub role: Role,
    name_address: u64,
}

/// What a thread with a frame in an object may be in the middle of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Loader,
    /// libc, and the libraries that glibc 2.34 merged into it.
    Libc,
    /// Defines `malloc` ahead of libc, as jemalloc and the sanitizers do.
    Allocator,
    Other,
}

pub struct Objects<'a> {
    pub target: &'a Target,
    pub memory: &'a ProcessMemory,
    /// In load order: the program first, and all that can be unloaded last.
    pub list: Vec<Object>,
    /// The allocators, then glibc; each with its bias.
    providers: Vec<(u64, Elf)>,
}

impl<'a> Objects<'a> {
    pub fn read(target: &'a Target, memory: &'a ProcessMemory) -> Result<Self, Refusal> {
        let mut list = settled_list(target, memory)?;
        let elf = |object: &Object| Elf::read(&target.open_mapped(&object.mapping)?);
        let mut libc = Vec::new();
        for object in list.iter().filter(|object| object.role == Role::Libc) {
            libc.push((object.bias, elf(object)?));
        }
        if !libc.iter().any(|(_, elf)| elf.symbol("fcntl64").is_some()) {
            return Err(Refusal::OldGlibc);
        }
        let mut providers = Vec::new();
        let ahead_of_libc = |object: &&mut Object| !is_named(&object.mapping, "libc");
        for object in list.iter_mut().take_while(ahead_of_libc) {
            let elf = elf(object)?;
            if object.role == Role::Other && elf.symbol("calloc").is_some() {
                object.role = Role::Allocator;
                providers.push((object.bias, elf));
            }
        }
        providers.extend(libc);
        Ok(Self {
            target,
            memory,
            list,
            providers,
        })
    }

    /// The address of a function of glibc's. Only an allocator's version is preferred: a
    /// sanitizer crashes on a thread that it has not seen start.
    pub fn libc_function(&self, name: &str) -> Result<u64, Refusal> {
        let address = |(bias, elf): &(u64, Elf)| Some(bias.wrapping_add(elf.symbol(name)?));
        let found = self.providers.iter().find_map(address);
        found.ok_or_else(|| Refusal::MissingFunction(name.to_owned()))
    }

    /// The name under which `dlopen` finds our version of inject-lib, if that is loaded.
    pub fn resident_library(&self) -> Result<Option<Vec<u8>>, Refusal> {
        let version = |object: &Object| {
            let elf = Elf::read(&self.target.open_mapped(&object.mapping).ok()?).ok()?;
            let address = object.bias.wrapping_add(elf.symbol(VERSION_SYMBOL)?);
            self.memory.u64(address).ok()
        };
        let is_ours = |object: &&Object| {
            file_name(&object.mapping).contains("hsatop") && version(object) == Some(VERSION)
        };
        let name = |object: &Object| {
            self.memory
                .c_string(object.name_address, libc::PATH_MAX as usize)
        };
        // The program itself has no name to be opened by.
        let mut libraries = self.list.iter().skip(1);
        Ok(libraries.find(is_ours).map(name).transpose()?)
    }

    /// The index of the object whose code is at `address`.
    pub fn at(&self, mappings: &[Mapping], address: u64) -> Option<usize> {
        let mapping = Mapping::at(mappings, address).filter(|mapping| mapping.executable)?;
        let is_mapped = |object: &Object| object.mapping.file == mapping.file;
        self.list.iter().position(is_mapped)
    }
}

/// Waits for a moment at which the process has started up and is not loading anything.
fn settled_list(target: &Target, memory: &ProcessMemory) -> Result<Vec<Object>, Refusal> {
    let debug = debugger_interface(target)?;
    for _ in 0..LIST_ATTEMPTS {
        let is_settled = || match memory.u64(debug + LIST_STATE_OFFSET) {
            Ok(state) => Ok(state as u32 == 0),
            Err(_) => Err(Refusal::Gone),
        };
        if is_settled()?
            && let Ok(links) = link_map(memory, debug)
            && links.len() > 1
            && is_settled()?
        {
            let mappings = target.mappings()?;
            let objects = links.iter().filter_map(|link| {
                let mapping = Mapping::at(&mappings, link.dynamic)?;
                // The vDSO has no file.
                (mapping.file.inode != 0).then(|| Object {
                    bias: link.bias,
                    role: role(mapping),
                    mapping: mapping.clone(),
                    name_address: link.name_address,
                })
            });
            return Ok(objects.collect());
        }
        sleep(Duration::from_millis(1));
    }
    Err(Refusal::NoSafeThread)
}

/// The address of ld.so's `_r_debug`.
fn debugger_interface(target: &Target) -> Result<u64, Refusal> {
    let mut code = target.mappings()?;
    code.retain(|mapping| mapping.executable);
    if code.iter().any(|m| file_name(m).starts_with("ld-musl")) {
        return Err(Refusal::Musl);
    }
    let loader = code.iter().find(|mapping| role(mapping) == Role::Loader);
    let Some(loader) = loader else {
        let program = Elf::read(&target.open_program()?)?;
        let mut segments = program.segments.iter();
        let is_dynamic = segments.any(|segment| segment.kind == object::elf::PT_INTERP);
        // musl's loader is a link to a file named libc.so.
        return Err(match code.iter().any(|m| file_name(m) == "libc.so") {
            true => Refusal::Musl,
            false if is_dynamic => Refusal::OldGlibc,
            false => Refusal::Static,
        });
    };
    let elf = Elf::read(&target.open_mapped(loader)?)?;
    let (bias, address) =
        (elf.bias(loader).zip(elf.symbol("_r_debug"))).ok_or(Refusal::OldGlibc)?;
    Ok(bias.wrapping_add(address))
}

fn role(mapping: &Mapping) -> Role {
    let is = |stem: &&str| is_named(mapping, stem);
    if ["ld", "ld-linux-x86-64"].iter().any(is) {
        Role::Loader
    } else if ["libc", "libpthread", "libdl"].iter().any(is) {
        Role::Libc
    } else {
        Role::Other
    }
}

/// glibc's files are `libc.so.6` or, before 2.34, `libc-2.28.so`.
fn is_named(mapping: &Mapping, stem: &str) -> bool {
    let rest = file_name(mapping).strip_prefix(stem);
    rest.is_some_and(|rest| rest.starts_with(".so.") || rest.starts_with("-2."))
}

fn file_name(mapping: &Mapping) -> &str {
    let name = mapping.path.file_name().unwrap_or_default();
    str::from_utf8(name.as_bytes()).unwrap_or_default()
}

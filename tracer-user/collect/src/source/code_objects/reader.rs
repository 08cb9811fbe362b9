//! Finds and hashes binaries, on a thread of its own: they can be large, and on a slow disk.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use object::elf::{EM_AMDGPU, PT_LOAD};
use sha2::{Digest, Sha256};
use tracer_common::code::Load;

use super::Stored;
use hsatop_event::{CodeObject, CodeObjectBinary, GpuIndex, Kind, Loss};
use hsatop_target::{ElfReader, Target};

const ELF_HEADER_BYTES: usize = 64;

/// Room for 100,000 code objects with URIs of the usual length.
const MAX_LOADED_BYTES: usize = 32 << 20;

pub enum Change {
    Load(Box<CodeObjectLoad>),
    Unload { executable: u64 },
}

pub struct CodeObjectLoad {
    pub load: Load,
    pub uri: String,
    pub gpu: Option<GpuIndex>,
    /// What the library sent of the binary, which may be nothing or only a part.
    pub sent: Vec<u8>,
}

pub struct BinaryReader {
    target: Target,
    /// By executable.
    loaded: HashMap<u64, Vec<CodeObject>>,
    loaded_bytes: usize,
    /// The binaries that have been sent on, if they are wanted.
    kept: Option<HashSet<String>>,
}

impl BinaryReader {
    pub fn new(target: Target, keeps_binaries: bool) -> Self {
        Self {
            target,
            loaded: HashMap::new(),
            loaded_bytes: 0,
            kept: keeps_binaries.then(HashSet::new),
        }
    }

    pub fn apply(&mut self, change: Change) -> Vec<Kind> {
        match change {
            Change::Load(loaded) => self.load(*loaded),
            Change::Unload { executable } => {
                let objects = self.loaded.remove(&executable).unwrap_or_default();
                self.loaded_bytes -= objects.iter().map(bytes_of).sum::<usize>();
                let unloaded = |object| CodeObject {
                    unloaded: true,
                    ..object
                };
                let unloaded = objects.into_iter().map(unloaded);
                unloaded.map(|o| Kind::CodeObject(o.into())).collect()
            }
        }
    }

    fn load(
        &mut self,
        CodeObjectLoad {
            load,
            uri,
            gpu,
            sent,
        }: CodeObjectLoad,
    ) -> Vec<Kind> {
        // One that was frozen while the attach began is reported twice.
        let siblings = self.loaded.get(&load.executable);
        if siblings.is_some_and(|objects| objects.iter().any(|o| o.load_base == load.base)) {
            return Vec::new();
        }
        let is_loaded = |binary: &Vec<u8>| is_binary_of(binary, bytemuck::bytes_of(&load.head));
        let binary = Some(sent).filter(is_loaded).or_else(|| {
            let stored = Stored::open(&self.target, &uri).ok()?;
            stored.read_all().ok().filter(is_loaded)
        });
        let object = CodeObject {
            unloaded: false,
            uri,
            hash: binary.as_deref().map(hash),
            gpu,
            load_base: load.base,
            load_bytes: load.bytes,
        };
        let mut events = Vec::new();
        if self.loaded_bytes < MAX_LOADED_BYTES {
            self.loaded_bytes += bytes_of(&object);
            let siblings = self.loaded.entry(load.executable).or_default();
            siblings.push(object.clone());
        } else {
            // Its unload will not be reported.
            events.push(Kind::Loss(Loss::new("code_objects", 1)));
        }
        if let (Some(kept), Some(hash), Some(bytes)) = (&mut self.kept, object.hash.clone(), binary)
            && kept.insert(hash.clone())
        {
            events.push(Kind::CodeObjectBinary(
                CodeObjectBinary { hash, bytes }.into(),
            ));
        }
        events.push(Kind::CodeObject(object.into()));
        events
    }
}

fn bytes_of(object: &CodeObject) -> usize {
    size_of_val(object) + object.uri.len()
}

/// Whether `binary` is a whole GPU code object, and begins as the loaded image does. Its memory
/// may have been used again since, or its file replaced.
fn is_binary_of(binary: &[u8], head: &[u8]) -> bool {
    let check = || {
        let elf = ElfReader::new(&binary).ok()?;
        // The section table comes last, so a binary that is cut short lacks it.
        elf.sections().ok()?;
        let length = head.len().min(elf.segment(PT_LOAD)?.file_bytes as usize);
        let begins_alike = length >= ELF_HEADER_BYTES && binary.starts_with(&head[..length]);
        Some(elf.machine() == EM_AMDGPU && begins_alike)
    };
    check() == Some(true)
}

/// As `sha256sum` prints it.
pub fn hash(binary: &[u8]) -> String {
    Sha256::digest(binary)
        .iter()
        .fold(String::new(), |mut hex, byte| {
            _ = write!(hex, "{byte:02x}");
            hex
        })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// An ELF header, one segment that spans the file, and `code`.
    fn binary(code: u8) -> Vec<u8> {
        let mut bytes = vec![0; 512];
        let mut put = |at: usize, field: &[u8]| bytes[at..][..field.len()].copy_from_slice(field);
        put(0, b"\x7fELF\x02\x01\x01");
        put(18, &EM_AMDGPU.to_le_bytes());
        put(32, &[64]);
        put(54, &[56, 0, 1]);
        put(64, &[1]);
        put(96, &[0, 2]);
        put(200, &[code]);
        bytes
    }

    fn reader(keeps_binaries: bool) -> BinaryReader {
        BinaryReader::new(Target::open(std::process::id()).unwrap(), keeps_binaries)
    }

    fn load(executable: u64, image: &[u8], sent: &[u8]) -> Change {
        let load = Load {
            executable,
            agent: 1,
            base: 0x1000,
            bytes: 512,
            head: bytemuck::pod_read_unaligned(image),
        };
        Change::Load(Box::new(CodeObjectLoad {
            load,
            uri: String::new(),
            gpu: None,
            sent: sent.to_vec(),
        }))
    }

    #[test]
    fn a_binary_is_kept_once_and_its_unload_carries_its_hash() {
        let (mut reader, code) = (reader(true), binary(1));
        let first = reader.apply(load(1, &code, &code));
        let [Kind::CodeObjectBinary(kept), Kind::CodeObject(_)] = &first[..] else {
            panic!("{first:?}");
        };
        assert_eq!(kept.bytes, code);
        assert_eq!(reader.apply(load(1, &code, &code)), []);
        assert_eq!(reader.apply(load(2, &code, &code)), first[1..]);
        let unload = reader.apply(Change::Unload { executable: 1 });
        assert!(matches!(&unload[..], [Kind::CodeObject(object)]
            if object.unloaded && object.hash.as_ref() == Some(&kept.hash)));
    }

    #[test]
    fn another_binary_in_its_place_is_not_taken_for_it() {
        let events = reader(true).apply(load(1, &binary(1), &binary(2)));
        assert!(matches!(&events[..], [Kind::CodeObject(object)] if object.hash.is_none()));
    }

    #[test]
    fn loads_beyond_the_bound_are_counted_and_not_remembered() {
        let (mut reader, code) = (reader(false), binary(1));
        let mut losses = 0;
        for executable in 0..40 {
            let Change::Load(mut loaded) = load(executable, &code, &code) else {
                unreachable!()
            };
            loaded.uri = "x".repeat(1 << 20);
            let events = reader.apply(Change::Load(loaded));
            losses += usize::from(matches!(events[0], Kind::Loss(_)));
        }
        assert_eq!((reader.loaded.len(), losses), (32, 8));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_damaged_binary_is_still_reported(
            damage in prop::collection::vec((0..128_usize, any::<u8>()), 1..12),
            length in 0..=512_usize,
        ) {
            let mut code = binary(1);
            for (at, byte) in damage {
                code[at] = byte;
            }
            let events = reader(false).apply(load(1, &code, &code[..length]));
            prop_assert_eq!(events.len(), 1);
        }
    }
}

//! The name of a kernel, from the symbols of its code object.

use object::elf::EM_AMDGPU;

use hsatop_target::{DynamicSection, DynamicSymbol, ElfReader, ElfSource};

/// A kernel's symbol, and where the code object says so.
pub(super) struct ExportedFunction {
    pub(super) symbol: String,
    /// The link-time addresses and the bytes of its entry and of its name.
    pub(super) evidence: [(u64, Vec<u8>); 2],
}

/// The kernel whose descriptor has this link-time address.
pub(super) fn find_kernel(code_object: &dyn ElfSource, address: u64) -> Option<ExportedFunction> {
    let elf = ElfReader::new(code_object).ok();
    let elf = elf.filter(|elf| elf.machine() == EM_AMDGPU)?;
    let DynamicSymbol { entry, name } = DynamicSection::of(&elf)?.object_at(address)?;
    Some(ExportedFunction {
        symbol: String::from_utf8_lossy(name.1.strip_suffix(b".kd\0")?).into_owned(),
        evidence: [entry, name],
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::source::code_objects::Stored;
    use hsatop_target::Target;
    use test_support::seeded;

    const DESCRIPTOR: u64 = 0x1c0;

    /// One segment, a dynamic section at 176, two symbols at 224 and their names at 272.
    fn code_object() -> Vec<u8> {
        let header = [0x01_0102_464c_457f, 0, 0x1_00e0_0003, 0, 64, 0, 56 << 48, 2];
        let segments = [1, 0, 0, 0, 512, 512, 0, 2, 176, 176, 0, 48, 48, 0];
        let dynamic = [6, 224, 5, 272, 10, 16];
        let symbols = [0, 0, 0, 0x11 << 32 | 1, DESCRIPTOR, 64];
        let words = [&header[..], &segments, &dynamic, &symbols].concat();
        let mut bytes: Vec<u8> = words.into_iter().flat_map(u64::to_le_bytes).collect();
        bytes.extend(b"\0saxpy.kd\0");
        bytes.resize(512, 0);
        bytes
    }

    /// By a URI that claims `size` bytes.
    fn kernel_at(bytes: &[u8], size: u64, address: u64) -> Option<ExportedFunction> {
        let uri = format!("memory://1#offset={:p}&size={size}", bytes.as_ptr());
        let stored = Stored::open(&Target::open(std::process::id()).unwrap(), &uri).unwrap();
        find_kernel(&stored, address)
    }

    #[test]
    fn names_only_the_address_of_a_descriptor() {
        let bytes = code_object();
        assert_eq!(kernel_at(&bytes, 512, DESCRIPTOR).unwrap().symbol, "saxpy");
        assert!(kernel_at(&bytes, 512, DESCRIPTOR + 64).is_none());
    }

    #[test]
    fn only_the_tables_of_a_huge_code_object_are_read() {
        let export = kernel_at(&code_object(), 1 << 40, DESCRIPTOR);
        assert_eq!(export.unwrap().symbol, "saxpy");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_name_from_a_damaged_image_is_one_that_it_holds(
            damage in prop::collection::vec((0..36_usize, prop_oneof![0..600_u64, any::<u64>(), Just(u64::MAX)]), 1..4),
        ) {
            let mut bytes = code_object();
            for (word, value) in damage {
                bytes[8 * word..][..8].copy_from_slice(&value.to_le_bytes());
            }
            if let Some(ExportedFunction { evidence: [_, (_, name)], .. }) = kernel_at(&bytes, 512, DESCRIPTOR) {
                prop_assert!(bytes.windows(name.len()).any(|window| window == name));
            }
        }
    }
}

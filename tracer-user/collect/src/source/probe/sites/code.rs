//! The functions of a library that may have no symbols, and the instructions by which they return.
//!
//! Bounds come from `.eh_frame`, which has an entry for each function and for each cold part that
//! the compiler has split from one. A breakpoint within an instruction would corrupt it, so an
//! address is given only if decoding from such a start meets it, and ends exactly at that end.

use std::collections::BTreeSet;
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};
use object::elf::PT_GNU_EH_FRAME;
use rustc_hash::FxHashMap;

use hsatop_target::discovery::RuntimeFile;
use hsatop_target::{Segment, UnwindIndex};

/// The file is untrusted. No function of a real runtime comes near these.
const MAX_PARTS: usize = 16;
const MAX_EXITS: usize = 32;
const LONGEST_PART: u64 = 64 << 10;

pub(super) struct Code<'a> {
    contents: &'a [(Segment, Vec<u8>)],
    /// In order, and with no overlap.
    pub(super) parts: Vec<Range<u64>>,
    /// What the loader writes at each address, less the load bias.
    relocations: &'a FxHashMap<u64, u64>,
}

/// What can be reached from a function's start by falling through and by jumping.
#[derive(Default)]
struct Reach {
    exits: BTreeSet<u64>,
    /// Through a jump table, or to a function that is not known.
    jumps_indirectly: bool,
}

impl<'a> Code<'a> {
    pub(super) fn of(runtime: &'a RuntimeFile) -> Self {
        let mut code = Self {
            contents: &runtime.contents,
            parts: Vec::new(),
            relocations: &runtime.relocations,
        };
        let segment = |kind| runtime.elf.segments.iter().find(|it| it.kind == kind);
        code.parts = segment(PT_GNU_EH_FRAME)
            .and_then(|header| code.read_parts(header.address))
            .unwrap_or_default();
        code
    }

    /// The `ret` instructions that can end a call of an export, which may jump on to a body.
    pub(super) fn exits(&self, export: u64, bodies: &[u64]) -> BTreeSet<u64> {
        let exits = || {
            let mut own = self.reach(export)?;
            for &body in bodies.iter().filter(|_| own.jumps_indirectly) {
                own.exits.extend(self.reach(body)?.exits);
            }
            Some(own.exits).filter(|exits| exits.len() <= MAX_EXITS)
        };
        exits().unwrap_or_default()
    }

    pub(super) fn starts_part(&self, address: u64) -> bool {
        self.part(address).is_some_and(|part| part.start == address)
    }

    /// The constant at `address`, as it is once the library is loaded at 0.
    pub(super) fn pointer(&self, address: u64) -> Option<u64> {
        let in_place = || self.array(address).map(u64::from_le_bytes);
        self.relocations.get(&address).copied().or_else(in_place)
    }

    /// Those of the part that has this address, as far as they are valid.
    pub(super) fn instructions_around(&self, address: u64) -> Vec<Instruction> {
        let all = self
            .part(address)
            .into_iter()
            .flat_map(|part| self.instructions(part));
        all.take_while(|it| !it.is_invalid()).collect()
    }

    pub(super) fn instructions(&self, part: &Range<u64>) -> impl Iterator<Item = Instruction> {
        let bytes = self.bytes(part.start, part.end - part.start);
        let bytes = bytes.unwrap_or_default();
        Decoder::with_ip(64, bytes, part.start, DecoderOptions::NONE).into_iter()
    }

    /// Whole parts are taken, so the cases of a jump table and the handlers of exceptions are in.
    /// A direct jump out of a part leads to a cold part, or is a tail call. `None` if any is in doubt.
    fn reach(&self, start: u64) -> Option<Reach> {
        let mut reach = Reach::default();
        let (mut parts, mut done) = (vec![self.part(start)?], 0);
        let (mut boundaries, mut targets) = (Vec::new(), vec![start]);
        while let Some(&part) = parts.get(done) {
            done += 1;
            (done <= MAX_PARTS).then_some(())?;
            for instruction in self.instructions(part) {
                boundaries.push(instruction.ip());
                let is_direct = instruction.op0_kind() == OpKind::NearBranch64;
                match instruction.mnemonic() {
                    // One that runs past the part's end is invalid too.
                    Mnemonic::INVALID => return None,
                    Mnemonic::Ret => drop(reach.exits.insert(instruction.ip())),
                    Mnemonic::Jmp if !is_direct => reach.jumps_indirectly = true,
                    Mnemonic::Call => {}
                    _ if is_direct => {
                        let target = instruction.near_branch64();
                        // A stub that leads to another library may have no entry.
                        if let Some(other) = self.part(target) {
                            targets.push(target);
                            parts.extend((!parts.contains(&other)).then_some(other));
                        }
                    }
                    _ => {}
                }
            }
        }
        boundaries.sort_unstable();
        let is_boundary = |target| boundaries.binary_search(target).is_ok();
        targets.iter().all(is_boundary).then_some(reach)
    }

    pub(super) fn part(&self, address: u64) -> Option<&Range<u64>> {
        let index = self.parts.partition_point(|part| part.end <= address);
        self.parts.get(index).filter(|part| part.start <= address)
    }

    fn read_parts(&self, header: u64) -> Option<Vec<Range<u64>>> {
        let index = UnwindIndex::parse(header, self.rest_at(header)?)?;
        let offset = |base: u64, word| base.wrapping_add_signed(i32::from_le_bytes(word).into());
        let mut end = 0;
        let part = |[start, entry]: [u64; 2]| {
            // An entry has its length and its CIE, then the start, relative to that field, and the
            // size. In another encoding the two starts would not agree.
            let field = entry.checked_add(8)?;
            let bytes = u32::from_le_bytes(self.array(field.checked_add(4)?)?).into();
            let is_sound = offset(field, self.array(field)?) == start
                && start >= end
                && (1..=LONGEST_PART).contains(&bytes);
            end = start.checked_add(bytes).filter(|_| is_sound)?;
            Some(start..end)
        };
        Some(index.functions().filter_map(part).collect())
    }

    fn array<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        self.bytes(address, N as u64)?.try_into().ok()
    }

    fn bytes(&self, address: u64, length: u64) -> Option<&'a [u8]> {
        self.rest_at(address)?.get(..length as usize)
    }

    /// From `address` to the end of its segment.
    fn rest_at(&self, address: u64) -> Option<&'a [u8]> {
        self.contents.iter().find_map(|(segment, bytes)| {
            let rest = bytes.get(address.checked_sub(segment.address)? as usize..);
            rest.filter(|rest| !rest.is_empty())
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The parts lie one after another from address 0.
    fn with_code<T>(parts: &[&[u8]], work: impl FnOnce(&Code) -> T) -> T {
        let mut end = 0;
        let bounds = parts.iter().map(|part| {
            end += part.len() as u64;
            end - part.len() as u64..end
        });
        let segment = Segment {
            kind: 0,
            flags: 0,
            offset: 0,
            address: 0,
            file_bytes: 0,
            memory_bytes: 0,
        };
        work(&Code {
            contents: &[(segment, parts.concat())],
            parts: bounds.collect(),
            relocations: &FxHashMap::default(),
        })
    }

    fn exits(parts: &[&[u8]], bodies: &[u64]) -> Vec<u64> {
        with_code(parts, |code| code.exits(0, bodies).into_iter().collect())
    }

    #[test]
    fn exits_are_found_behind_the_table_in_cold_parts_and_after_tail_calls() {
        let export = b"\xff\x60\x10"; // jmp [rax + 16]
        let body = b"\x74\x03\xc3\xeb\x02"; // je cold; ret; jmp callee
        let (cold, callee, other) = (b"\x90\xc3", b"\xc3", b"\xc3");
        assert_eq!(
            exits(&[export, body, cold, callee, other], &[3]),
            [5, 9, 10]
        );
    }

    #[test]
    fn a_case_of_a_jump_table_is_an_exit_and_a_called_function_s_return_is_not() {
        // call next; jmp rdx; ret; ret
        let switch = b"\xe8\x04\x00\x00\x00\xff\xe2\xc3\xc3";
        assert_eq!(exits(&[switch, b"\xc3"], &[]), [7, 8]);
    }

    #[test]
    fn nothing_is_probed_where_a_boundary_is_in_doubt() {
        // mov al, 0xc3; ret
        assert_eq!(exits(&[b"\xb0\xc3\xc3"], &[]), [2]);
        // A jump into that `mov`; and a part that ends within one.
        assert_eq!(exits(&[b"\x74\x01\xb0\xc3\xc3"], &[]), [0; 0]);
        assert_eq!(exits(&[b"\xc3\xb0", b"\xc3"], &[]), [0; 0]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_bytes_are_read_without_a_panic(rest in prop::collection::vec(any::<u8>(), 64..256)) {
            let bytes = [&[1, 0x1b, 3, 0x3b, 0, 0, 0, 0, 4, 0, 0, 0][..], &rest].concat();
            with_code(&[&bytes[..40], &bytes[40..]], |code| {
                let parts = code.read_parts(0).unwrap();
                assert!(parts.is_sorted_by(|first, second| first.end <= second.start));
                assert!(code.exits(0, &[40]).iter().all(|&at| at < bytes.len() as u64));
                super::super::bodies::find(code, |_| false);
            });
        }
    }
}

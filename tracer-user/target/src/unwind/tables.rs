//! From a frame to its caller's, by the `.eh_frame` of an untrusted library.
//!
//! An entry of that table is a program, and its expressions can loop. Both have a limit here, so
//! that a step takes a bounded time whatever the table holds.

use std::io;
use std::sync::{Mutex, PoisonError};

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameOffset, Encoding, EndianSlice, EvaluationResult,
    Format, LittleEndian, Location, Register, RegisterRule, UnwindContext, UnwindExpression,
    UnwindSection, Value, X86_64,
};
use object::elf::PT_GNU_EH_FRAME;
use rustc_hash::FxHashMap;

use crate::{ElfReader, invalid};

/// The entry of a large function has a few thousand.
const MAX_ENTRY_BYTES: usize = 64 << 10;
/// The longest in common use, for a procedure linkage table, has nine.
const MAX_OPERATIONS: u32 = 64;
const MAX_REMEMBERED_RULES: usize = 4096;

/// The version of `.eh_frame_hdr`, and the encodings that every linker uses in it.
const INDEX_START: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
const ENCODING: Encoding = Encoding {
    address_size: 8,
    format: Format::Dwarf32,
    version: 1,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameRegisters {
    pub ip: u64,
    pub sp: u64,
    pub bp: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Caller(FrameRegisters),
    /// The frame is a thread's first.
    Outermost,
    /// The caller cannot be found.
    Lost,
}

/// Gives the word at an address of the stack.
pub type ReadStack<'a> = dyn Fn(u64) -> Option<u64> + 'a;

/// `.eh_frame_hdr`: the functions in address order. All addresses are link-time ones.
#[derive(Clone, Copy)]
pub struct UnwindIndex<'a> {
    address: u64,
    /// Where `.eh_frame` is.
    entries_address: u64,
    /// Of each function, the offsets from `address` to its start and to its entry.
    functions: &'a [[u8; 8]],
}

impl<'a> UnwindIndex<'a> {
    pub fn parse(address: u64, bytes: &'a [u8]) -> Option<Self> {
        let (head, rest) = bytes.strip_prefix(&INDEX_START)?.split_first_chunk()?;
        let [offset, count] = halves(head);
        Some(Self {
            address,
            entries_address: address.wrapping_add(4).wrapping_add_signed(offset),
            functions: rest.as_chunks().0.get(..usize::try_from(count).ok()?)?,
        })
    }

    /// The address of each function, and that of its entry in `.eh_frame`.
    pub fn functions(&self) -> impl Iterator<Item = [u64; 2]> {
        self.functions.iter().map(|it| self.resolve(it))
    }

    /// The offset in `.eh_frame` of the only entry that could cover `address`.
    fn entry_for(&self, address: u64) -> Option<usize> {
        let is_before = |function: &[u8; 8]| self.resolve(function)[0] <= address;
        let before = &self.functions[..self.functions.partition_point(is_before)];
        let [_, entry] = self.resolve(before.last()?);
        Some(entry.wrapping_sub(self.entries_address) as usize)
    }

    fn resolve(&self, function: &[u8; 8]) -> [u64; 2] {
        halves(function).map(|offset| self.address.wrapping_add_signed(offset))
    }
}

fn halves(bytes: &[u8; 8]) -> [i64; 2] {
    bytemuck::cast::<_, [i32; 2]>(*bytes).map(i64::from)
}

/// A library's `.eh_frame_hdr` and `.eh_frame`. The default covers no function.
#[derive(Default)]
pub struct UnwindTables {
    index_address: u64,
    index: Vec<u8>,
    entries: Vec<u8>,
    /// By link-time address.
    rules: Mutex<FxHashMap<u64, Rule>>,
}

/// How to find the caller, at one address.
#[derive(Clone)]
enum Rule {
    Given {
        /// The caller's stack pointer.
        frame: CfaRule<usize>,
        ip: RegisterRule<usize>,
        bp: Option<RegisterRule<usize>>,
    },
    Outermost,
    Absent,
    Refused,
}

impl UnwindTables {
    /// Fails with [`io::ErrorKind::OutOfMemory`] if the tables are larger than `max_bytes`.
    pub fn read(elf: &ElfReader, max_bytes: u64) -> io::Result<Self> {
        let missing = || invalid("no unwind tables");
        let read = |address, length, room| match length <= room {
            true => elf.bytes_at(address, length),
            false => Err(io::ErrorKind::OutOfMemory.into()),
        };
        let segment = elf.segment(PT_GNU_EH_FRAME).ok_or_else(missing)?;
        let bytes = read(segment.address, segment.file_bytes, max_bytes)?;
        let index = UnwindIndex::parse(segment.address, &bytes).ok_or_else(missing)?;
        // No header states the size of `.eh_frame`. It ends with its last entry, which begins
        // with its own length.
        let (start, last) = (
            index.entries_address,
            index.functions().map(|it| it[1]).max(),
        );
        let last = last.filter(|&last| last >= start).ok_or_else(missing)?;
        let last_bytes: u32 = bytemuck::pod_read_unaligned(&elf.bytes_at(last, 4)?);
        let length = (last - start).saturating_add(4 + u64::from(last_bytes));
        let length = length.min(elf.bytes_left_at(start));
        let entries = read(start, length, max_bytes - segment.file_bytes)?;
        Ok(Self::new(segment.address, bytes, entries))
    }

    /// How much memory they take.
    pub fn bytes(&self) -> u64 {
        (self.index.len() + self.entries.len()) as u64
    }

    fn new(index_address: u64, index: Vec<u8>, entries: Vec<u8>) -> Self {
        Self {
            index_address,
            index,
            entries,
            rules: Mutex::default(),
        }
    }

    /// `address` is the link-time address of the frame's instruction: for any but a thread that was
    /// interrupted, one within its call. Code that the tables leave out may keep a frame pointer.
    pub fn step(&self, address: u64, registers: FrameRegisters, read: &ReadStack) -> Step {
        let caller = match self.rule_at(address) {
            Rule::Given { frame, ip, bp } => {
                let machine = Machine {
                    section: self.section(),
                    registers,
                    read,
                };
                machine.caller(&frame, ip, bp)
            }
            Rule::Absent if registers.bp != 0 => by_frame_pointer(registers, read),
            Rule::Absent | Rule::Outermost => return Step::Outermost,
            Rule::Refused => None,
        };
        match caller {
            Some(FrameRegisters { ip: 0, .. }) => Step::Outermost,
            Some(caller) if caller.sp >= registers.sp && caller != registers => {
                Step::Caller(caller)
            }
            _ => Step::Lost,
        }
    }

    fn rule_at(&self, address: u64) -> Rule {
        let mut rules = self.rules.lock().unwrap_or_else(PoisonError::into_inner);
        if rules.len() == MAX_REMEMBERED_RULES {
            rules.clear();
        }
        let find = || self.find_rule(address).unwrap_or(Rule::Refused);
        rules.entry(address).or_insert_with(find).clone()
    }

    fn find_rule(&self, address: u64) -> Option<Rule> {
        let index = UnwindIndex::parse(self.index_address, &self.index);
        let Some((index, offset)) = index.and_then(|it| Some((it, it.entry_for(address)?))) else {
            return Some(Rule::Absent);
        };
        let bases = BaseAddresses::default().set_eh_frame(index.entries_address);
        let section = self.section();
        // An entry begins with its length, and so does the common part that it names.
        let check = |EhFrameOffset(offset): EhFrameOffset| {
            let length = self.entries.get(offset..).and_then(<[u8]>::first_chunk);
            match length.map(|&length| u32::from_le_bytes(length) as usize) {
                Some(..=MAX_ENTRY_BYTES) => Ok(EhFrameOffset(offset)),
                _ => Err(gimli::Error::TooManyIterations),
            }
        };
        let common = |_: &_, bases: &_, offset| section.cie_from_offset(bases, check(offset)?);
        let entry = section.fde_from_offset(&bases, check(EhFrameOffset(offset)).ok()?, common);
        let entry = entry.ok()?;
        if !entry.contains(address) {
            return Some(Rule::Absent);
        }
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(&section, &bases, &mut context, address);
        let row = row.ok()?;
        Some(match row.register(X86_64::RA) {
            None | Some(RegisterRule::Undefined) => Rule::Outermost,
            Some(ip) => Rule::Given {
                frame: row.cfa().clone(),
                ip,
                bp: row.register(X86_64::RBP),
            },
        })
    }

    fn section(&self) -> EhFrame<EndianSlice<'_, LittleEndian>> {
        EhFrame::new(&self.entries, LittleEndian)
    }
}

fn by_frame_pointer(
    FrameRegisters { bp, .. }: FrameRegisters,
    read: &ReadStack,
) -> Option<FrameRegisters> {
    Some(FrameRegisters {
        sp: bp.checked_add(16)?,
        ip: read(bp + 8)?,
        bp: read(bp)?,
    })
}

/// Evaluates the rules of one frame.
struct Machine<'a> {
    section: EhFrame<EndianSlice<'a, LittleEndian>>,
    registers: FrameRegisters,
    read: &'a ReadStack<'a>,
}

impl Machine<'_> {
    fn caller(
        &self,
        frame: &CfaRule<usize>,
        ip: RegisterRule<usize>,
        bp: Option<RegisterRule<usize>>,
    ) -> Option<FrameRegisters> {
        let sp = match *frame {
            CfaRule::RegisterAndOffset { register, offset } => {
                self.register(register)?.checked_add_signed(offset)?
            }
            CfaRule::Expression(expression) => self.evaluate(expression, None)?,
        };
        Some(FrameRegisters {
            ip: self.saved(ip, sp)?,
            sp,
            // An epilogue's rule still names the place that it was popped from, which a copy of
            // the stack lacks.
            bp: (bp.and_then(|rule| self.saved(rule, sp))).unwrap_or(self.registers.bp),
        })
    }

    fn saved(&self, rule: RegisterRule<usize>, frame: u64) -> Option<u64> {
        match rule {
            RegisterRule::Offset(offset) => (self.read)(frame.checked_add_signed(offset)?),
            RegisterRule::ValOffset(offset) => frame.checked_add_signed(offset),
            RegisterRule::Register(register) => self.register(register),
            RegisterRule::Expression(place) => (self.read)(self.evaluate(place, Some(frame))?),
            RegisterRule::ValExpression(value) => self.evaluate(value, Some(frame)),
            _ => None,
        }
    }

    fn register(&self, register: Register) -> Option<u64> {
        match register {
            X86_64::RA => Some(self.registers.ip),
            X86_64::RSP => Some(self.registers.sp),
            X86_64::RBP => Some(self.registers.bp),
            _ => None,
        }
    }

    fn evaluate(&self, expression: UnwindExpression<usize>, initial: Option<u64>) -> Option<u64> {
        let mut evaluation = expression.get(&self.section).ok()?.evaluation(ENCODING);
        evaluation.set_max_iterations(MAX_OPERATIONS);
        if let Some(value) = initial {
            evaluation.set_initial_value(value);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.register(register)?))
                }
                EvaluationResult::RequiresMemory {
                    address, size: 8, ..
                } => evaluation.resume_with_memory(Value::Generic((self.read)(address)?)),
                _ => return None,
            };
        }
        match evaluation.result().last()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use test_support::seeded;

    const START: FrameRegisters = FrameRegisters {
        ip: 0x5010,
        sp: 0x100,
        bp: 0x180,
    };

    /// The step at 0x5010, in a function whose entry has these instructions. Each word of the
    /// stack holds its own address, plus 0x9000.
    fn step(instructions: &[u8]) -> Step {
        let words = |words: &[i32]| bytemuck::cast_slice(words).to_vec();
        // The usual common part: the return address is at the stack pointer.
        let common = b"\x14\0\0\0\0\0\0\0\x01zR\0\x01\x78\x10\x01\x1b\x0c\x07\x08\x90\x01\0\0";
        let head = words(&[13 + instructions.len() as i32, 28, 0x5000 - 0x2020, 0x100]);
        let entries = [common, &head[..], &[0], instructions].concat();
        let index = [&INDEX_START[..], &words(&[0xffc, 1, 0x4000, 0x1018])].concat();
        UnwindTables::new(0x1000, index, entries).step(0x5010, START, &|at| at.checked_add(0x9000))
    }

    #[test]
    fn offsets_and_expressions_give_the_caller() {
        let caller = |sp: u64| {
            let ip = 0x9000 + sp - 8;
            Step::Caller(FrameRegisters { ip, sp, ..START })
        };
        assert_eq!(step(&[]), caller(0x108));
        assert_eq!(step(&[0x0e, 0x20]), caller(0x120));
        // The word at bp - 8, as in a function that aligns its stack.
        assert_eq!(step(&[0x0f, 3, 0x76, 0x78, 0x06]), caller(0x9178));
        assert_eq!(step(&[0x07, 16]), Step::Outermost);
    }

    #[test]
    fn an_expression_that_loops_and_an_entry_too_long_are_given_up_on() {
        assert_eq!(step(&[0x0f, 3, 0x2f, 0xfd, 0xff]), Step::Lost);
        // This one reads a register and the stack in each turn.
        assert_eq!(
            step(&[0x0f, 7, 0x77, 0, 6, 0x13, 0x2f, 0xf9, 0xff]),
            Step::Lost
        );
        assert_eq!(step(&[0; MAX_ENTRY_BYTES]), Step::Lost);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2048, ..seeded() })]

        #[test]
        fn any_entry_ends_and_leads_up_the_stack(
            is_expression in any::<bool>(),
            bytes in prop::collection::vec(prop_oneof![0..0x30_u8, any::<u8>()], 0..24),
        ) {
            let prefix = if is_expression { vec![0x0f, bytes.len() as u8] } else { Vec::new() };
            if let Step::Caller(caller) = step(&[prefix, bytes].concat()) {
                prop_assert!(caller.sp >= START.sp);
            }
        }
    }
}

//! Which function the runtime puts in each slot of its API tables, found in the file.
//!
//! A starting process needs its probes before it has filled its tables, and what another process's
//! table holds cannot be trusted. The tables are filled at run time, by code that stores one
//! function's address after another. So that code is found by following what each function of the
//! library moves through registers and memory.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashMap;
use tracer_common::catalogue::hip::TABLE_SLOTS;
use tracer_common::catalogue::{ApiTable, FUNCTIONS, TABLE_HEADER_BYTES, named};

use super::code::Code;

const CORE_SLOTS: usize = 125;
const FEWEST_AMD_SLOTS: usize = 48;
const PC_SAMPLING_SLOTS: usize = 7;
/// With the function that ROCr keeps after those of the image table.
const IMAGE_SLOTS: Range<usize> = 14..24;
const AFTER_IMAGE_TABLE: u16 = named("hsa_amd_image_get_info_max_dim").id.0;
/// No less code can fill the smallest table.
const FEWEST_BYTES: u64 = 7 * PC_SAMPLING_SLOTS as u64;

/// By function, the code that a slot may lead to. An extension's slot has a stub until it is loaded.
pub(super) fn find(code: &Code, is_export: impl Fn(u64) -> bool) -> FxHashMap<u16, Vec<u64>> {
    let search = |is_thorough| {
        let parts = code.parts.iter();
        let parts = parts.filter(|part| part.end - part.start >= FEWEST_BYTES);
        let runs = parts.flat_map(|part| stored_runs(code, part, is_thorough));
        runs.filter(|run| !is_export(run[0]))
            .collect::<BTreeSet<_>>()
    };
    let mut runs = search(false);
    if runs
        .iter()
        .filter(|it| it.len() >= FEWEST_AMD_SLOTS)
        .count()
        < 2
    {
        runs = search(true);
    }
    let mut bodies = FxHashMap::<u16, Vec<u64>>::default();
    for mut run in runs {
        let mut add = |function, address| bodies.entry(function).or_default().push(address);
        let Some(table) = table_of(&run) else {
            continue;
        };
        if let Some(last) = run.pop_if(|_| table == ApiTable::Image) {
            add(AFTER_IMAGE_TABLE, last);
        }
        let bytes = (TABLE_HEADER_BYTES + 8 * run.len()) as u32;
        for function in FUNCTIONS.iter().filter(|it| it.table == table) {
            let slot = function.slot(1, bytes).or(function.slot(2, bytes));
            if let Some(slot) = slot.filter(|&slot| run[slot] != 0) {
                add(function.id.0, run[slot]);
            }
        }
    }
    bodies
}

/// If the part fills HIP's table: by offset in that, the functions that it stores.
pub(super) fn hip_table(code: &Code, part: &Range<u64>) -> Option<FxHashMap<u64, u64>> {
    let (mut machine, mut table) = (Machine::new(code), None);
    for it in code.instructions(part) {
        // Its first word is its size.
        if it.code() == iced_x86::Code::Mov_rm64_imm32
            && it.op0_kind() == OpKind::Memory
            && TABLE_SLOTS.contains(&(it.immediate32() as usize / 8))
        {
            table = Some((machine.address(&it), u64::from(it.immediate32())));
        }
        machine.step(&it);
    }
    let (start, bytes) = table?;
    let slots = (8..bytes).step_by(8).filter_map(|offset| {
        let value = machine.memory.get(&start.plus(offset))?;
        (value.base == LIBRARY && code.starts_part(value.offset)).then_some((offset, value.offset))
    });
    Some(FxHashMap::from_iter(slots)).filter(|slots| slots.len() as u64 > bytes / 16)
}

fn table_of(run: &[u64]) -> Option<ApiTable> {
    let are_distinct = BTreeSet::from_iter(run).len() == run.len() && !run.contains(&0);
    match run.len() {
        CORE_SLOTS => Some(ApiTable::Core),
        FEWEST_AMD_SLOTS.. => Some(ApiTable::Amd),
        PC_SAMPLING_SLOTS if are_distinct => Some(ApiTable::PcSampling),
        slots if IMAGE_SLOTS.contains(&slots) && are_distinct => Some(ApiTable::Image),
        _ => None,
    }
}

/// The addresses of functions that the part stores in consecutive words. A run may skip one, which
/// is then 0: ROCr fills a slot later, and two words lie between its tables. Unless thorough, this
/// gives up on a part that branches before it has stored one, which is all but a few.
fn stored_runs(code: &Code, part: &Range<u64>, is_thorough: bool) -> Vec<Vec<u64>> {
    let mut machine = Machine::new(code);
    let is_function = |value: &Value| value.base == LIBRARY && code.starts_part(value.offset);
    let mut is_worthwhile = is_thorough;
    for instruction in code.instructions(part) {
        if !is_worthwhile && instruction.op0_kind() == OpKind::NearBranch64 {
            is_worthwhile = machine.memory.values().any(is_function);
            if !is_worthwhile {
                break;
            }
        }
        machine.step(&instruction);
    }
    let mut stored = Vec::from_iter(machine.memory);
    stored.retain(|(place, value)| place.base != STACK && is_function(value));
    let runs =
        stored.chunk_by(|(first, _), (next, _)| [8, 16].map(|it| first.plus(it)).contains(next));
    let slots = |run: &[(Value, Value)]| {
        let mut slots = Vec::new();
        for (place, value) in run {
            slots.resize((place.offset - run[0].0.offset) as usize / 8, 0);
            slots.push(value.offset);
        }
        slots
    };
    runs.map(slots).collect()
}

const LIBRARY: u32 = 0;
const STACK: u32 = 1;

/// An offset from [`LIBRARY`], from [`STACK`], or from some number that is not known.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Value {
    base: u32,
    offset: u64,
}

impl Value {
    fn plus(self, bytes: u64) -> Self {
        let offset = self.offset.wrapping_add(bytes);
        Self { offset, ..self }
    }
}

/// Knows the instructions with which compilers move pointers, singly and in vector registers.
struct Machine<'a> {
    code: &'a Code<'a>,
    /// The words of each register that has been used.
    registers: FxHashMap<Register, Vec<Value>>,
    memory: BTreeMap<Value, Value>,
    last_base: u32,
}

impl<'a> Machine<'a> {
    fn new(code: &'a Code) -> Self {
        Self {
            code,
            registers: FxHashMap::default(),
            memory: BTreeMap::new(),
            last_base: STACK,
        }
    }

    fn step(&mut self, it: &Instruction) {
        use Mnemonic::*;
        // An AVX form has a destination of its own, before the operands of the SSE form.
        let last = it.op_count().saturating_sub(1);
        let words = match it.mnemonic() {
            Lea => vec![self.address(it)],
            Mov | Movq | Vmovq if width(it, 0).min(width(it, 1)) > 0 => self.read(it, 1, 1),
            Movups | Movaps | Movdqu | Movdqa | Vmovups | Vmovaps | Vmovdqu | Vmovdqa
            | Vmovdqu64 | Vmovdqa64 => self.read(it, 1, width(it, 0).max(width(it, 1))),
            Movhps | Vmovhps | Movlhps | Vmovlhps | Punpcklqdq | Vpunpcklqdq
                if it.op0_kind() == OpKind::Register =>
            {
                [self.read(it, last - 1, 1), self.read(it, last, 1)].concat()
            }
            Pinsrq | Vpinsrq | Vinserti128 | Vinsertf128 | Vinserti64x2 | Vinserti32x4
            | Vinserti64x4 | Vinserti32x8
                if it.immediate8() == 1 =>
            {
                let half = width(it, 0) / 2;
                [self.read(it, last - 2, half), self.read(it, last - 1, half)].concat()
            }
            Call => return drop(self.registers.remove(&Register::RAX)),
            Push | Cmp | Test | Nop => return,
            _ => Vec::new(),
        };
        match it.op0_kind() {
            OpKind::Register => drop(self.registers.insert(whole(it.op0_register()), words)),
            OpKind::Memory => {
                let place = self.address(it);
                self.memory.remove(&place);
                let places = (0..).map(|word| place.plus(8 * word));
                self.memory.extend(places.zip(words));
            }
            _ => {}
        }
    }

    fn read(&mut self, it: &Instruction, operand: u32, words: usize) -> Vec<Value> {
        match it.op_kind(operand) {
            OpKind::Register => self.register(it.op_register(operand), words),
            OpKind::Memory => {
                let place = self.address(it);
                let load = |word| self.load(place.plus(8 * word as u64));
                (0..words).map(load).collect()
            }
            _ => (0..words).map(|_| self.unknown()).collect(),
        }
    }

    fn register(&mut self, register: Register, words: usize) -> Vec<Value> {
        if register == Register::RSP {
            let (base, offset) = (STACK, 0);
            return vec![Value { base, offset }];
        }
        let mut value = self.registers.remove(&whole(register)).unwrap_or_default();
        value.resize_with(value.len().max(words), || self.unknown());
        let read = value[..words].to_vec();
        self.registers.insert(whole(register), value);
        read
    }

    fn load(&mut self, place: Value) -> Value {
        let constant = || {
            let offset = (place.base == LIBRARY).then(|| self.code.pointer(place.offset))??;
            Some(Value { offset, ..place })
        };
        let known = self.memory.get(&place).copied().or_else(constant);
        known.unwrap_or_else(|| self.unknown())
    }

    fn address(&mut self, it: &Instruction) -> Value {
        let offset = it.memory_displacement64();
        match (it.memory_base(), it.memory_index()) {
            (Register::RIP, _) => Value {
                base: LIBRARY,
                offset,
            },
            (base, Register::None) => self.register(base, 1)[0].plus(offset),
            _ => self.unknown(),
        }
    }

    fn unknown(&mut self) -> Value {
        self.last_base += 1;
        Value {
            base: self.last_base,
            offset: 0,
        }
    }
}

/// The first register of each kind that is a word or more, with its size in words.
const KINDS: [(Register, Register, usize); 4] = [
    (Register::RAX, Register::R15, 1),
    (Register::XMM0, Register::XMM31, 2),
    (Register::YMM0, Register::YMM31, 4),
    (Register::ZMM0, Register::ZMM31, 8),
];

/// In words: 0 for a narrower register, and 1 for what is no register.
fn width(it: &Instruction, operand: u32) -> usize {
    let register = it.op_register(operand);
    let kind = KINDS.iter().find(|it| (it.0..=it.1).contains(&register));
    kind.map_or((register == Register::None).into(), |kind| kind.2)
}

/// One name for a register in all the sizes in which compilers write pointers or clear it.
fn whole(register: Register) -> Register {
    let renamed = |first: Register, last: Register, to: Register| {
        (first..=last)
            .contains(&register)
            .then(|| to + (register as u32 - first as u32))
    };
    renamed(Register::EAX, Register::R15D, Register::RAX)
        .or_else(|| renamed(Register::YMM0, Register::YMM31, Register::XMM0))
        .or_else(|| renamed(Register::ZMM0, Register::ZMM31, Register::XMM0))
        .unwrap_or(register)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::process::Command;

    use super::*;
    use hsatop_target::discovery::Recogniser;

    /// Fills two tables as ROCr does, with `f0` to `f124` and `f125` to `f200`, less slot 27.
    fn source() -> String {
        let mut source = "struct table { long version[2]; void *slots[125]; };
            struct root { struct table core, amd; };
            void hsa_init(void) {} void hsa_isa_from_name(void) {}
            void hsa_signal_group_create(void) {}"
            .to_owned();
        let mut fill = String::new();
        for number in (0..201).filter(|&number| number != CORE_SLOTS + 27) {
            let table = ["core", "amd"][number / CORE_SLOTS];
            source += &format!("int f{number}(void) {{ return {number}; }}\n");
            fill += &format!(
                "root->{table}.slots[{}] = f{number};\n",
                number % CORE_SLOTS
            );
        }
        source + &format!("void fill(struct root *root) {{ if (!root) return; {fill} }}")
    }

    #[test]
    fn the_slots_are_found_however_the_runtime_was_compiled() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("runtime.c"), source()).unwrap();
        let compiler = std::env::var("CC").unwrap_or("cc".into());
        for flags in [
            "-O0",
            "-O2",
            "-O3 -march=znver3",
            "-O3 -march=icelake-server",
        ] {
            let mut compile = Command::new(&compiler);
            compile.args("runtime.c -o runtime -shared -fPIC -Wl,-Bsymbolic,-z,now".split(' '));
            let compiled = compile.args(flags.split(' ')).current_dir(&folder).status();
            assert!(compiled.unwrap().success());
            let file = File::open(folder.path().join("runtime")).unwrap();
            let runtime = Recogniser::default().opened(|| vec![file]).remove(0);
            let bodies = find(&Code::of(&runtime), |_| false);
            let slots = [
                ("hsa_init", "f0"),
                ("hsa_signal_wait_scacquire", "f44"),
                ("hsa_amd_memory_pool_free", "f139"),
                ("hsa_amd_vmem_map", "f184"),
            ];
            for (function, body) in slots {
                let expected = Vec::from_iter(runtime.elf.symbol(body));
                assert_eq!(
                    bodies.get(&named(function).id.0),
                    Some(&expected),
                    "{flags}"
                );
            }
            assert_eq!(bodies.len(), 200, "{flags}");
        }
    }
}

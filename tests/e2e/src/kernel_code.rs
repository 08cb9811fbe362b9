//! The kernel of `annotated.hip` as LLVM's tools read it, and a way for its waves to take through it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use gpusim_machine::path::{self, PathStep, StepKind};

use crate::{Launch, Machine, Rocm, Value, json, number};

const WAITCNT: u64 = 2;
const ALU_DEPENDENCY: u64 = 1;

pub struct Kernel {
    pub file: PathBuf,
    pub address: u64,
    /// The text and the first word of each instruction, by its offset.
    instructions: BTreeMap<u64, (String, u32)>,
    pub path: Vec<PathStep>,
}

fn tool(name: &str) -> Command {
    let mut tool = Command::new(name);
    tool.in_root(Rocm::V7.root().as_deref());
    tool
}

impl Kernel {
    /// Tells the simulator of its path, in the workload `inspected`.
    pub fn install(machine: &Machine) -> Self {
        let name = format!("annotated.{}.hsaco", machine.gpus[0].model.gfx);
        Self::install_from(machine, machine.program("inspected").with_file_name(name))
    }

    /// The same, in any code object that has no other kernel.
    pub fn install_from(machine: &Machine, file: PathBuf) -> Self {
        let listing = tool("llvm-objdump-22")
            .arg("-d")
            .arg(&file)
            .run()
            .success()
            .stdout;
        let instruction = |line: &str| {
            let (text, rest) = line.split_once("// ")?;
            let (address, words) = rest.split_once(": ")?;
            let word = u32::from_str_radix(words.get(..8)?, 16).ok()?;
            Some((
                u64::from_str_radix(address, 16).ok()?,
                (text.trim().to_owned(), word),
            ))
        };
        let all: Vec<_> = listing.lines().filter_map(instruction).collect();
        let address = all[0].0;
        let instructions = all.into_iter().map(|(at, it)| (at - address, it)).collect();
        let mut kernel = Self {
            file,
            address,
            instructions,
            path: Vec::new(),
        };
        kernel.walk();
        path::write(machine.root(), "iterate", &kernel.path).expect("the machine is writable");
        kernel
    }

    /// Goes round each loop three times. Most of its time is in its first wait for a load.
    fn walk(&mut self) {
        let (mut offset, mut has_loaded, mut long_wait) = (0, false, Some(2000));
        loop {
            let (text, word) = &self.instructions[&offset];
            let has = |starts: &[&str]| starts.iter().any(|it| text.starts_with(it));
            let target = offset.wrapping_add_signed(4 + 4 * i64::from(*word as i16));
            let visits = self.path.iter().filter(|it| it.offset == offset).count();
            let (kind, stalls, reason) = match () {
                _ if has(&["s_delay_alu", "s_wait_alu"]) => {
                    offset += 4;
                    continue;
                }
                _ if has(&["s_endpgm"]) => (StepKind::End, 0, 0),
                _ if has(&["s_branch"])
                    || has(&["s_cbranch"]) && (target <= offset) == (visits < 2) =>
                {
                    (StepKind::BranchTaken, 0, 0)
                }
                _ if has(&["s_cbranch"]) => (StepKind::BranchNotTaken, 0, 0),
                _ if has(&["s_wait"]) => (
                    StepKind::Immediate,
                    long_wait.take_if(|_| has_loaded).unwrap_or(2),
                    WAITCNT,
                ),
                _ if has(&["v_"]) => (StepKind::Vector, 1, ALU_DEPENDENCY),
                _ => (StepKind::Scalar, 0, 0),
            };
            has_loaded |= has(&["global_load"]);
            self.path.push(PathStep {
                offset,
                kind,
                stalls,
                reason,
                lanes: 32 - offset / 4 % 8,
            });
            assert!(self.path.len() < 10_000, "the walk does not end");
            offset = match kind {
                StepKind::End => return,
                StepKind::BranchTaken => target,
                _ => {
                    *self
                        .instructions
                        .range(offset + 1..)
                        .next()
                        .expect("the code goes on")
                        .0
                }
            };
        }
    }

    /// The text of the long wait, and the kernel's own line there.
    pub fn hottest(&self) -> String {
        let offset = self
            .path
            .iter()
            .max_by_key(|it| it.stalls)
            .expect("it has steps")
            .offset;
        let own_line = |(&at, _)| Some((at, self.lines(at).pop().filter(|it| it.1 != 0)?.1));
        let (at, line) = self
            .instructions
            .range(offset..)
            .find_map(own_line)
            .expect("it has lines");
        let near = if at == offset { "" } else { "near " };
        format!(
            "`{}` ({near}annotated.hip:{line})",
            self.instructions[&offset].0
        )
    }

    /// The innermost first.
    fn lines(&self, offset: u64) -> Vec<(String, u64)> {
        // GNU's own misses the calls that clang has inlined.
        let mut addr2line = tool("llvm-addr2line-22");
        addr2line
            .args(["-i", "-e"])
            .arg(&self.file)
            .arg(format!("{:#x}", self.address + offset));
        let place = |text: &str| {
            let (file, line) = text.split(' ').next()?.rsplit_once(':')?;
            Some((file.to_owned(), line.parse().unwrap_or(0)))
        };
        addr2line
            .run()
            .success()
            .stdout
            .lines()
            .filter_map(place)
            .collect()
    }

    /// Of an instruction in a report.
    pub fn assert_agrees_with(&self, it: &Value) {
        let offset = number(&it["offset"]);
        assert_eq!(
            json!([it["address"], it["text"], it["function"]]),
            json!([
                self.address + offset,
                self.instructions[&offset].0,
                "iterate"
            ])
        );
        let lines = self.lines(offset);
        let own = if it["own_line_estimated"] == true {
            &Value::Null
        } else {
            &it["own_line"]
        };
        for (ours, (file, line)) in [(it, &lines[0]), (own, lines.last().expect("it has one"))] {
            let theirs = if *line == 0 {
                json!([null, null])
            } else {
                json!([file, line])
            };
            assert_eq!(json!([ours["file"], ours["line"]]), theirs, "{it}");
        }
    }
}

//! Follows one wave through a kernel's code.

use rustc_hash::FxHashMap;

use super::Flow;
use crate::disassembler::Disassembled;
use hsatop_event::InstructionCycles;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Plain,
    /// The trace has no token for it.
    Silent,
    /// With the place of its target among the instructions.
    Branch(Option<usize>),
    /// Its target is in a register.
    Jump,
    End,
}

/// The address and the role of each instruction.
pub struct KernelCode(Vec<(u64, Role)>);

impl KernelCode {
    pub fn new(address: u64, code: &[u8], instructions: &[Disassembled]) -> Self {
        let target = |offset: u32| {
            let words = i16::from_le_bytes(*code.get(offset as usize..)?.first_chunk()?);
            let target = offset.checked_add_signed(4 + 4 * i32::from(words))?;
            instructions
                .binary_search_by_key(&target, |it| it.offset)
                .ok()
        };
        let role = |it: &Disassembled| match it.text.split(' ').next().unwrap_or_default() {
            "s_delay_alu" | "s_wait_alu" | "s_barrier_wait" => Role::Silent,
            "s_endpgm" => Role::End,
            "s_setpc_b64" | "s_swappc_b64" | "s_call_b64" => Role::Jump,
            name if name == "s_branch" || name.starts_with("s_cbranch") => {
                Role::Branch(target(it.offset))
            }
            _ => Role::Plain,
        };
        Self(
            instructions
                .iter()
                .map(|it| (address.saturating_add(it.offset.into()), role(it)))
                .collect(),
        )
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Position {
    Before(usize),
    Ended,
    Unknown,
}

pub struct WavePath {
    position: Position,
    last_cycle: u64,
    /// The least between two instructions.
    issue_cycles: u64,
    /// By address.
    pub placed: FxHashMap<u64, InstructionCycles>,
    pub unplaced: u64,
    /// The code cannot have made its tokens, so none of them is placed.
    pub is_contradicted: bool,
}

impl WavePath {
    pub fn new(cycle: u64, issue_cycles: u64) -> Self {
        Self {
            position: Position::Before(0),
            last_cycle: cycle,
            issue_cycles,
            placed: FxHashMap::default(),
            unplaced: 0,
            is_contradicted: false,
        }
    }

    pub fn issue(&mut self, code: Option<&KernelCode>, cycle: u64, flow: Flow) {
        self.step(code, cycle, |place, role| match (role, flow) {
            (Role::Plain, Flow::Straight) | (Role::Branch(_), Flow::BranchNotTaken) => {
                Some(Position::Before(place + 1))
            }
            (Role::Branch(target), Flow::BranchTaken) => {
                Some(target.map_or(Position::Unknown, Position::Before))
            }
            (Role::Jump, _) => Some(Position::Unknown),
            (Role::End, Flow::Straight) => Some(Position::Ended),
            _ => None,
        });
    }

    /// The last instruction may have had no token of its own.
    pub fn end(&mut self, code: Option<&KernelCode>, cycle: u64) {
        // An engine may be set to trace waves and no instructions.
        let ends_at_once = code
            .and_then(|it| it.0.first())
            .is_some_and(|it| it.1 == Role::End);
        if self.position != Position::Ended && (ends_at_once || !self.is_empty()) {
            self.step(code, cycle, |_, role| {
                (role == Role::End).then_some(Position::Ended)
            });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.placed.is_empty() && self.unplaced == 0
    }

    /// `follow` says where the next instruction leads, unless the token cannot be its.
    fn step(
        &mut self,
        code: Option<&KernelCode>,
        cycle: u64,
        follow: impl Fn(usize, Role) -> Option<Position>,
    ) {
        let next = match (code, self.position) {
            (None, _) | (_, Position::Unknown) => return self.unplaced += 1,
            (_, Position::Ended) => None,
            (Some(code), Position::Before(place)) => {
                let mut rest = code.0.iter().enumerate().skip(place);
                let next = rest.find(|(_, it)| it.1 != Role::Silent);
                next.and_then(|(place, &(address, role))| Some((address, follow(place, role)?)))
            }
        };
        let Some((address, position)) = next else {
            self.unplaced += 1 + self.placed.drain().map(|it| it.1.hits).sum::<u64>();
            (self.position, self.is_contradicted) = (Position::Unknown, true);
            return;
        };
        let cycles = cycle.saturating_sub(self.last_cycle);
        let totals = self.placed.entry(address).or_default();
        totals.hits += 1;
        totals.cycles += cycles;
        totals.stall_cycles += cycles.saturating_sub(self.issue_cycles);
        (self.position, self.last_cycle) = (position, cycle.max(self.last_cycle));
    }
}

//! Joins a function's instructions with their lines.

use std::collections::BTreeMap;

use crate::disassembler::Disassembler;
use crate::trace::KernelCode;
use crate::{CodeFile, SourceFiles};
use hsatop_event::{CodeLine, CodeListing, GpuFunction, ListedInstruction, TraceProfile};
use hsatop_target::FileLine;

const INSTRUCTIONS_A_PART: usize = 1024;

pub struct Lister {
    pub disassembler: Disassembler,
    pub sources: SourceFiles,
}

impl Lister {
    pub fn list(&mut self, file: &CodeFile, function: &GpuFunction) -> Vec<CodeListing> {
        let code = file.code_of(function);
        let instructions: Vec<_> = match self.disassembler.read(&function.gfx, code) {
            Some(read) => read
                .into_iter()
                .map(|it| unplaced(it.offset, Some(it.text)))
                .collect(),
            None => (0..code.len() as u32)
                .step_by(4)
                .map(|offset| unplaced(offset, None))
                .collect(),
        };
        let address = |it: &ListedInstruction| function.address.saturating_add(it.offset.into());
        let lines = file.lines_of(&Vec::from_iter(instructions.iter().map(address)));
        let parts =
            (instructions.chunks(INSTRUCTIONS_A_PART)).zip(lines.chunks(INSTRUCTIONS_A_PART));
        parts
            .map(|(instructions, lines)| self.part(function, instructions, lines))
            .collect()
    }

    fn part(
        &mut self,
        of: &GpuFunction,
        instructions: &[ListedInstruction],
        lines: &[[Option<FileLine>; 2]],
    ) -> CodeListing {
        let (mut instructions, mut named) = (instructions.to_vec(), Vec::new());
        let mut add = |(file, line): &FileLine| {
            named.push(CodeLine {
                file: file.clone(),
                line: *line,
                source: self.sources.line(file, *line),
            });
            named.len() as u32 - 1
        };
        let mut places = BTreeMap::new();
        for (it, lines) in instructions.iter_mut().zip(lines) {
            [it.line, it.inlined_at] = lines
                .clone()
                .map(|line| Some(*places.entry(line?).or_insert_with_key(&mut add)));
        }
        CodeListing {
            of: of.clone(),
            instructions,
            lines: named,
        }
    }

    /// `None` without a disassembler, as the lengths of the instructions are then unknown.
    pub fn code_of(&mut self, file: &CodeFile, kernel: &GpuFunction) -> Option<KernelCode> {
        let code = file.code_of(kernel);
        let instructions = self.disassembler.read(&kernel.gfx, code)?;
        Some(KernelCode::new(kernel.address, code, &instructions))
    }

    /// The same of the kernel that was traced.
    pub fn traced_code(&mut self, file: &CodeFile, trace: &TraceProfile) -> Option<KernelCode> {
        let kernel = file.function_at(file.entry_of(&trace.kernel)?, &trace.gfx)?;
        self.code_of(file, &kernel)
    }
}

fn unplaced(offset: u32, text: Option<String>) -> ListedInstruction {
    ListedInstruction {
        offset,
        text: text.map(Into::into),
        ..ListedInstruction::default()
    }
}

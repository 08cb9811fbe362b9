//! A function's instructions and source lines, sent once a sample or a trace has hit it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::description::{Described, Description, LastingState, Lasts, Shown, StateRole};

/// A function of a GPU's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuFunction {
    /// The hash of its binary, and its address and size there.
    pub code_object: Arc<str>,
    pub address: u64,
    pub bytes: u64,
    /// Whole and demangled.
    pub function: Arc<str>,
    pub symbol: String,
    /// As a dispatch's. `None` for a function that kernels call.
    pub code: Option<u32>,
    pub gfx: String,
}

/// A long function has several.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CodeListing {
    #[serde(flatten)]
    pub of: GpuFunction,
    /// In the order of their offsets. Without a disassembler, one for every four bytes.
    pub instructions: Vec<ListedInstruction>,
    pub lines: Vec<CodeLine>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ListedInstruction {
    /// From the function's start.
    pub offset: u32,
    pub text: Option<Arc<str>>,
    /// Places in `lines`: where it is written, and for inlined code, the function's own line.
    pub line: Option<u32>,
    pub inlined_at: Option<u32>,
}

impl ListedInstruction {
    pub fn own_line(&self) -> Option<u32> {
        self.inlined_at.or(self.line)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct CodeLine {
    pub file: Arc<str>,
    pub line: u32,
    /// As the file had it when it was read, which may be after a change.
    pub source: Option<Arc<str>>,
}

impl std::fmt::Display for CodeLine {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let name = self.file.rsplit('/').next().unwrap_or_default();
        write!(out, "{name}:{}", self.line)
    }
}

impl CodeListing {
    pub fn first_address(&self) -> u64 {
        let offset = self.instructions.first().map_or(0, |it| it.offset);
        self.of.address.saturating_add(offset.into())
    }

    pub fn instruction_at(&self, address: u64) -> Option<&ListedInstruction> {
        let offset = address.checked_sub(self.of.address)?;
        let place = self
            .instructions
            .binary_search_by_key(&offset, |it| it.offset.into());
        self.instructions.get(place.ok()?)
    }

    pub fn line_at(&self, place: Option<u32>) -> Option<&CodeLine> {
        self.lines.get(place? as usize)
    }
}

impl Described for CodeListing {
    const DESCRIPTION: Description<Self> = Description::<Self>::new(
        Lasts::As(|it| {
            let name = (&it.of.code_object, it.first_address());
            Some(LastingState::named(StateRole::Site, &name))
        }),
        Shown::Nowhere,
    )
    .line(|it| {
        let (address, count) = (it.first_address(), it.instructions.len());
        format!(
            "address={address:#x} instructions={count} {}",
            it.of.function
        )
    });
}

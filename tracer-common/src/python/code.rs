//! A copy of what names a code object and gives its lines, as words that a record can carry.
//!
//! The words are its first line, and then its name, its file and its line table. Each of those is
//! a word with the bytes of a character in its high half and its length in bytes in its low half,
//! and then its bytes. What is too long is cut.

use super::layout::PythonLayout;
use super::lines;
use super::walk::{PythonMemory, PythonWalker, field};

const MAX_TEXT_BYTES: u64 = 1024;
const MAX_TABLE_BYTES: u64 = 28 << 10;
pub const MAX_CODE_WORDS: usize = 4 + (2 * MAX_TEXT_BYTES + MAX_TABLE_BYTES) as usize / 8;

/// Bits of a string's state.
const COMPACT: u64 = 1 << 5;
const ASCII: u64 = 1 << 6;

impl PythonWalker {
    /// Gives how many of `words` the copy of this code object takes.
    pub fn copy_code(
        &self,
        memory: &mut impl PythonMemory,
        code: u64,
        words: &mut [u64],
    ) -> Option<usize> {
        let layout = self.layout;
        *words.first_mut()? = field(memory, code, layout.code_first_line)? as u32 as u64;
        let mut used = 1;
        for offset in [layout.code_name, layout.code_file] {
            let string = field(memory, code, offset)?;
            let state = field(memory, string, PythonLayout::STRING_STATE)?;
            let width = state >> 2 & 7;
            (state & COMPACT != 0 && matches!(width, 1 | 2 | 4)).then_some(())?;
            let length = field(memory, string, PythonLayout::OBJECT_LENGTH)?;
            let start = string.wrapping_add(match state & ASCII {
                0 => layout.other_characters,
                _ => layout.ascii_characters,
            });
            let bytes = length.saturating_mul(width).min(MAX_TEXT_BYTES);
            used += copy(memory, start, [width, bytes], words.get_mut(used..)?)?;
        }
        let table = field(memory, code, layout.code_lines)?;
        let bytes = field(memory, table, PythonLayout::OBJECT_LENGTH)?;
        let start = table.wrapping_add(PythonLayout::BYTES_CONTENT);
        // The width of a table that was cut is zero.
        let shape = [
            (bytes <= MAX_TABLE_BYTES).into(),
            bytes.min(MAX_TABLE_BYTES),
        ];
        Some(used + copy(memory, start, shape, words.get_mut(used..)?)?)
    }
}

fn copy(
    memory: &mut impl PythonMemory,
    start: u64,
    [width, bytes]: [u64; 2],
    words: &mut [u64],
) -> Option<usize> {
    let (head, rest) = words.split_first_mut()?;
    let content = rest.get_mut(..bytes.div_ceil(8) as usize)?;
    *head = width << 32 | bytes;
    memory.words(start, content)?;
    Some(1 + content.len())
}

/// A `str` or a `bytes` in a copy.
#[derive(Clone, Copy, Debug)]
pub struct PythonText<'a> {
    width: usize,
    bytes: usize,
    words: &'a [u64],
}

impl<'a> PythonText<'a> {
    fn parse(words: &'a [u64]) -> Option<(Self, &'a [u64])> {
        let (&head, rest) = words.split_first()?;
        let (width, bytes) = ((head >> 32) as usize, head as u32 as usize);
        let (words, rest) = rest.split_at_checked(bytes.div_ceil(8))?;
        let text = Self {
            width,
            bytes,
            words,
        };
        matches!(width, 0 | 1 | 2 | 4).then_some((text, rest))
    }

    fn units(self) -> impl Iterator<Item = u32> + 'a {
        let width = self.width.max(1);
        let unit = move |at: usize| (self.words[at / 8] >> (8 * (at % 8))) as u32;
        (0..self.bytes / width).map(move |index| unit(index * width) & u32::MAX >> (32 - 8 * width))
    }

    pub fn chars(self) -> impl Iterator<Item = char> + 'a {
        (self.units()).map(|unit| char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct CodeCopy<'a> {
    pub name: PythonText<'a>,
    pub file: PythonText<'a>,
    first_line: u32,
    table: PythonText<'a>,
}

impl<'a> CodeCopy<'a> {
    pub fn parse(words: &'a [u64]) -> Option<Self> {
        let (&first_line, rest) = words.split_first()?;
        let (name, rest) = PythonText::parse(rest)?;
        let (file, rest) = PythonText::parse(rest)?;
        Some(Self {
            name,
            file,
            first_line: first_line as u32,
            table: PythonText::parse(rest)?.0,
        })
    }

    /// The line of a [position](super::PythonPlace::position), if the table gives it one.
    pub fn line(&self, layout: &PythonLayout, position: i64) -> Option<u32> {
        let mut table = self.table.units().map(|byte| byte as u8);
        let first = i64::from(self.first_line);
        let line = match layout.minor {
            _ if position < 0 => first,
            9 => lines::of_3_9(&mut table, first, position, self.table.width != 0)?,
            10 => lines::of_3_10(&mut table, first, position)?,
            _ => lines::of_3_11(&mut table, first, position)?,
        };
        u32::try_from(line).ok().filter(|&line| line != 0)
    }
}

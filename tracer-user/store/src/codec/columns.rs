//! Streams of LEB128 numbers, one for each kind of value, since like values compress best together.

#[derive(Clone, Copy)]
pub enum CodecColumn {
    /// Lines of JSON: the rare events.
    Events,
    /// Lines of JSON: forms and kernels, in the order of their first use.
    Definitions,
    Form,
    Kernel,
    Shape,
    ShapeDefinitions,
    Index,
    Submit,
    Start,
    Duration,
    Link,
    Operand,
    Time,
    // From here on they are in a second group, which the first release does not read.
    Origin,
    OriginDefinitions,
    HipCorrelation,
    GraphNode,
    Range,
    RangeName,
    /// Lines of JSON.
    RangeNameDefinitions,
}

const FIRST_GROUP: usize = CodecColumn::Origin as usize;
const COLUMNS: usize = CodecColumn::RangeNameDefinitions as usize + 1;

/// One direction of the codec.
pub trait Coder {
    /// Writes `value` and returns it, or ignores it and returns the value read.
    fn number(&mut self, column: CodecColumn, value: u64) -> u64;

    /// As [`Coder::number`], for a value that is usually close to `expected`.
    #[inline(always)]
    fn near(&mut self, column: CodecColumn, expected: u64, value: u64) -> u64 {
        let difference = value.wrapping_sub(expected) as i64;
        let zigzag = self.number(column, ((difference << 1) ^ (difference >> 63)) as u64);
        expected.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg())
    }

    /// As [`Coder::near`], for a value that is usually close to the `last` one.
    #[inline(always)]
    fn follow(&mut self, column: CodecColumn, last: &mut u64, value: u64) -> u64 {
        *last = self.near(column, *last, value);
        *last
    }
}

#[derive(Default)]
pub struct ColumnWriter([Vec<u8>; COLUMNS]);

impl ColumnWriter {
    pub fn line(&mut self, column: CodecColumn, line: &[u8]) {
        self.0[column as usize].extend_from_slice(line);
        self.0[column as usize].push(b'\n');
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(Vec::len).sum()
    }

    /// Each group, but for an empty second one. Leaves it empty.
    pub fn take(&mut self) -> Vec<u8> {
        let mut body = Vec::with_capacity(self.bytes() + 4 * COLUMNS + 2);
        let (first, second) = self.0.split_at_mut(FIRST_GROUP);
        write_group(first, &mut body);
        if second.iter().any(|column| !column.is_empty()) {
            write_group(second, &mut body);
        }
        body
    }
}

/// The columns' lengths, then the columns.
fn write_group(columns: &mut [Vec<u8>], body: &mut Vec<u8>) {
    let lengths = columns.iter().map(|column| column.len() as u32);
    body.extend(lengths.flat_map(u32::to_le_bytes));
    // Sets the first line of JSON apart, for those who use zstdcat and grep.
    body.push(b'\n');
    columns.iter_mut().for_each(|column| body.append(column));
}

/// Gives what follows the group.
fn read_group<'a>(columns: &mut [&'a [u8]], body: &'a [u8]) -> Option<&'a [u8]> {
    let (lengths, mut rest) = body.split_at_checked(4 * columns.len() + 1)?;
    for (column, length) in columns.iter_mut().zip(lengths.as_chunks().0) {
        (*column, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    }
    Some(rest)
}

impl Coder for ColumnWriter {
    #[inline(always)]
    fn number(&mut self, column: CodecColumn, value: u64) -> u64 {
        let bytes = &mut self.0[column as usize];
        if value < 0x80 {
            bytes.push(value as u8);
            return value;
        }
        // The lengths of jittered times vary, and a loop over their bytes would be mispredicted.
        if value < 1 << 28 {
            let length = value.ilog2() as usize / 7 + 1;
            let groups = (0..4).map(|group| (value as u32 >> (7 * group) & 0x7f) << (8 * group));
            let more = 0x80_8080 >> (8 * (4 - length));
            bytes.extend_from_slice(&(groups.sum::<u32>() | more).to_le_bytes());
            bytes.truncate(bytes.len() - (4 - length));
            return value;
        }
        let mut rest = value;
        while rest >= 0x80 {
            bytes.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        bytes.push(rest as u8);
        value
    }
}

pub struct ColumnReader<'a> {
    columns: [&'a [u8]; COLUMNS],
    /// A number was read past the end of its column.
    pub overrun: bool,
}

impl<'a> ColumnReader<'a> {
    pub fn new(body: &'a [u8]) -> Option<Self> {
        let mut columns = [&[][..]; COLUMNS];
        let (first, second) = columns.split_at_mut(FIRST_GROUP);
        // Without a second group, only an event that needs it is malformed.
        read_group(second, read_group(first, body)?);
        Some(Self {
            columns,
            overrun: false,
        })
    }

    /// Of more than four bytes, or at the end of its column.
    #[cold]
    fn long_number(&mut self, column: CodecColumn) -> u64 {
        let bytes = &mut self.columns[column as usize];
        let (mut value, mut shift) = (0, 0);
        while let Some((&byte, rest)) = bytes.split_first() {
            *bytes = rest;
            value |= u64::from(byte & 0x7f).wrapping_shl(shift);
            if byte < 0x80 {
                return value;
            }
            shift += 7;
        }
        self.overrun = true;
        0
    }

    pub fn line(&mut self, column: CodecColumn) -> Option<&'a [u8]> {
        let bytes = self.columns[column as usize];
        let length = std::io::BufRead::skip_until(&mut &*bytes, b'\n').ok()?;
        self.columns[column as usize] = &bytes[length..];
        bytes[..length].strip_suffix(b"\n")
    }
}

impl Coder for ColumnReader<'_> {
    #[inline(always)]
    fn number(&mut self, column: CodecColumn, _: u64) -> u64 {
        let bytes = &mut self.columns[column as usize];
        let word = bytes
            .first_chunk()
            .map_or(u32::MAX, |word| u32::from_le_bytes(*word));
        if word & 0x80 == 0 {
            *bytes = &bytes[1..];
            return u64::from(word as u8);
        }
        let last_bytes = !word & 0x8080_8080;
        if last_bytes == 0 {
            return self.long_number(column);
        }
        *bytes = &bytes[last_bytes.trailing_zeros() as usize / 8 + 1..];
        let word = word & (last_bytes ^ (last_bytes - 1));
        let groups = (0..4).map(|group| (word >> (8 * group) & 0x7f) << (7 * group));
        groups.sum::<u32>().into()
    }
}

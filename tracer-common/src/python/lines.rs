//! The three forms of a line table. Each function takes the table, the code's first line and a
//! position in bytes.

/// Pairs of steps in the bytecode and in the lines. The last line holds to the end of the code,
/// so that is known only of a table that `is_whole`.
pub(super) fn of_3_9(
    table: &mut impl Iterator<Item = u8>,
    mut line: i64,
    position: i64,
    is_whole: bool,
) -> Option<i64> {
    let mut start = 0;
    while let (Some(bytes), Some(lines)) = (table.next(), table.next()) {
        start += i64::from(bytes);
        if start > position {
            return Some(line);
        }
        line += i64::from(lines as i8);
    }
    is_whole.then_some(line)
}

/// Pairs of a range's length and its step in the lines, where -128 means no line.
pub(super) fn of_3_10(
    table: &mut impl Iterator<Item = u8>,
    mut line: i64,
    position: i64,
) -> Option<i64> {
    let mut end = 0;
    loop {
        end += i64::from(table.next()?);
        let step = Some(table.next()? as i8).filter(|&step| step != i8::MIN);
        line += i64::from(step.unwrap_or(0));
        if end > position {
            return step.and(Some(line));
        }
    }
}

/// Only the first byte of an entry has its top bit set. That has the entry's form, and how many
/// instructions it covers. The other bytes give columns, but in two forms begin with the step.
pub(super) fn of_3_11(
    table: &mut impl Iterator<Item = u8>,
    mut line: i64,
    position: i64,
) -> Option<i64> {
    const NO_LINE: u8 = 15;
    let mut end = 0;
    loop {
        let head = table.find(|byte| byte & 0x80 != 0)?;
        let form = head >> 3 & 15;
        line += match form {
            10..=12 => i64::from(form) - 10,
            13 | 14 => signed_number(table)?,
            _ => 0,
        };
        end += 2 * (i64::from(head & 7) + 1);
        if end > position {
            return (form != NO_LINE).then_some(line);
        }
    }
}

/// Six bits a byte, the lowest first, for as long as bit 6 is set. The lowest of all is the sign.
fn signed_number(table: &mut impl Iterator<Item = u8>) -> Option<i64> {
    let mut number = 0;
    for shift in (0..36).step_by(6) {
        let byte = table.next()?;
        number |= i64::from(byte & 63) << shift;
        if byte & 64 == 0 {
            return Some((number >> 1) * (1 - 2 * (number & 1)));
        }
    }
    None
}

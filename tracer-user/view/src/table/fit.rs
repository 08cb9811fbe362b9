//! Fits text and tables to a width in terminal columns.

use unicode_width::UnicodeWidthChar;

use super::{Cell, Format, Need, Row, Table, names};

/// The width down to which a name is cut before a column with the need `rival` is dropped.
fn room_for_name(width: usize, rival: Need) -> usize {
    match rival {
        Need::Always | Need::High => (width / 2).clamp(9, 16),
        Need::Medium => 24,
        Need::Low | Need::Detail => 40,
    }
}

/// A target chooses some of the text in columns that cannot be shortened.
const WIDEST_TEXT: usize = 40;
/// U+17D8 takes this many columns.
const WIDEST_CHAR: usize = 3;

fn char_width(c: char) -> usize {
    c.width().unwrap_or(0)
}

pub fn width_of(text: &str) -> usize {
    if text.is_ascii() {
        return text.len();
    }
    text.chars().map(char_width).sum()
}

/// The bytes that `chars` start with, up to `width` columns.
fn bytes_within(chars: impl Iterator<Item = char>, width: usize) -> usize {
    let mut used = 0;
    let fits = |&c: &char| {
        used += char_width(c);
        used <= width
    };
    chars.take_while(fits).map(char::len_utf8).sum()
}

pub fn head(text: &str, width: usize) -> &str {
    &text[..bytes_within(text.chars(), width)]
}

pub fn tail(text: &str, width: usize) -> &str {
    &text[text.len() - bytes_within(text.chars().rev(), width)..]
}

pub fn truncate(text: &str, width: usize) -> String {
    match head(text, width) {
        kept if kept.len() == text.len() || width == 0 => kept.to_owned(),
        _ => format!("{}…", head(text, width - 1)),
    }
}

/// Breaks at spaces, and within words that would leave half a line empty.
pub fn wrap(text: &str, width: usize) -> Vec<&str> {
    let mut lines = Vec::new();
    let mut rest = text;
    loop {
        let mut line = head(rest, width.max(WIDEST_CHAR));
        if line.len() == rest.len() {
            lines.push(line);
            return lines;
        }
        if !rest[line.len()..].starts_with(' ')
            && let Some(space) = line.rfind(' ').filter(|&space| space >= width / 2)
        {
            line = &line[..space];
        }
        lines.push(line);
        rest = &rest[line.len()..];
        rest = rest.strip_prefix(' ').unwrap_or(rest);
    }
}

/// A column that is shown.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    pub column: usize,
    pub width: usize,
    pub format: Format,
    need: Need,
}

impl Slot {
    fn is_elastic(&self) -> bool {
        matches!(self.format, Format::Name | Format::Line | Format::Prose)
    }

    pub fn pad(&self, text: &str) -> String {
        let text = truncate(text, self.width);
        let padding = " ".repeat(self.width.saturating_sub(width_of(&text)));
        match self.format {
            Format::Number => padding + &text,
            _ => text + &padding,
        }
    }
}

/// The columns that are shown, and the space between them.
#[derive(Clone, Debug)]
pub struct Fit {
    pub slots: Vec<Slot>,
    pub gap: usize,
}

impl Fit {
    /// Every column that says something, with names cut to `name_width`.
    pub fn unlimited(table: &Table, name_width: usize) -> Self {
        let mut slots = natural_slots(table);
        slots.retain(|slot| slot.format != Format::Picture);
        for slot in slots
            .iter_mut()
            .filter(|slot| matches!(slot.format, Format::Name | Format::Line))
        {
            slot.width = slot.width.min(name_width);
        }
        Self { slots, gap: 2 }
    }

    /// The columns that fit `width`. The one headed `keep` is among them.
    pub fn within(table: &Table, width: usize, keep: Option<&str>) -> Self {
        let mut slots = natural_slots(table);
        for slot in &mut slots {
            if keep == Some(&table.columns[slot.column].heading) {
                slot.need = Need::Always;
            } else if slot.need != Need::Always && !cells(table, slot.column).any(Cell::is_known) {
                // A column of dashes is the first to go.
                slot.need = Need::Detail;
            }
            if slot.format == Format::Text {
                slot.width = slot.width.min(WIDEST_TEXT);
            }
        }
        let gap = if width >= 110 || slots.len() <= 3 {
            2
        } else {
            1
        };
        let mut fit = Self { slots, gap };
        fit.drop_columns(width);
        let spare = width.saturating_sub(fit.width(|_| 0));
        for slot in fit.slots.iter_mut().filter(|slot| slot.is_elastic()) {
            slot.width = slot.width.min(spare);
        }
        fit
    }

    /// Keeps the columns that fit, the most needed and then the leftmost first.
    fn drop_columns(&mut self, width: usize) {
        let mut offered = std::mem::take(&mut self.slots);
        offered.sort_by_key(|slot| slot.need);
        for slot in offered {
            self.slots.push(slot);
            if slot.need != Need::Always
                && self.width(|name| room_for_name(name, slot.need)) > width
            {
                self.slots.pop();
            }
        }
        self.slots.sort_by_key(|slot| slot.column);
    }

    fn width(&self, elastic: impl Fn(usize) -> usize) -> usize {
        let width = |slot: &Slot| match slot.is_elastic() {
            true => slot.width.min(elastic(slot.width)) + self.gap,
            false => slot.width + self.gap,
        };
        let total: usize = self.slots.iter().map(width).sum();
        total.saturating_sub(self.gap)
    }

    /// How many lines a row takes.
    pub fn height(&self, row: &Row) -> usize {
        let prose = self.slots.iter().find(|slot| slot.format == Format::Prose);
        prose.map_or(1, |slot| {
            wrap(&row.cells[slot.column].text, slot.width).len()
        })
    }

    /// For each row its lines, and for each line one padded text a slot.
    pub fn lines(&self, rows: &[Row]) -> Vec<Vec<Vec<String>>> {
        let blank: Vec<String> = self.slots.iter().map(|slot| slot.pad("")).collect();
        let empty = |row| vec![blank.clone(); self.height(row)];
        let mut lines: Vec<_> = rows.iter().map(empty).collect();
        for (place, slot) in self.slots.iter().enumerate() {
            let texts: Vec<&str> = rows
                .iter()
                .map(|row| &*row.cells[slot.column].text)
                .collect();
            let short = (slot.format == Format::Name).then(|| names::shorten(&texts, slot.width));
            for (index, lines) in lines.iter_mut().enumerate() {
                let parts = match &short {
                    Some(short) => vec![&*short[index]],
                    None if slot.format == Format::Prose => wrap(texts[index], slot.width),
                    None => vec![texts[index]],
                };
                for (line, part) in lines.iter_mut().zip(parts) {
                    line[place] = slot.pad(part);
                }
            }
        }
        lines
    }
}

fn cells(table: &Table, column: usize) -> impl Iterator<Item = &Cell> {
    table.rows.iter().map(move |row| &row.cells[column])
}

/// The columns that have something to say, each as wide as its text.
fn natural_slots(table: &Table) -> Vec<Slot> {
    let columns = table.columns.iter().enumerate();
    columns
        .filter(|(index, column)| {
            column.need != Need::Detail && !cells(table, *index).all(Cell::is_blank)
        })
        .map(|(index, column)| Slot {
            column: index,
            width: cells(table, index)
                .map(|cell| width_of(&cell.text).max(cell.room))
                .fold(width_of(&column.heading), usize::max),
            format: column.format,
            need: column.need,
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrapping_keeps_words_whole_and_loses_nothing() {
        assert_eq!(
            wrap("seven ranks wait here", 11),
            ["seven ranks", "wait here"]
        );
        assert_eq!(wrap("a 漢漢漢漢漢漢", 8), ["a 漢漢漢", "漢漢漢"]);
        assert_eq!(wrap("", 0), [""]);
    }
}

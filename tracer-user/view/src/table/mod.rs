//! Tables, apart from how they are drawn. All text in one is safe to print.

mod cell;
pub mod fit;
pub mod names;

use std::cmp::Ordering;
use std::hash::{BuildHasher, Hash};

pub use self::cell::{Cell, Tone};
use hsatop_event::Pid;
use hsatop_event::text::printable;
use hsatop_model::snapshot::Process;

/// Which columns give way on a narrow screen: the later, the sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Always,
    High,
    Medium,
    Low,
    /// Only in a row's details.
    Detail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Number,
    Text,
    /// Takes the width that is left, and is shortened so that rows stay distinct.
    Name,
    /// Takes the width that is left, and is cut at its end.
    Line,
    /// Takes the width that is left, and as many lines as it needs.
    Prose,
    /// Block characters, which plain text leaves out.
    Picture,
}

#[derive(Clone, Debug)]
pub struct Column {
    pub heading: String,
    /// What the figures mean, shown beside them in a row's details.
    pub meaning: String,
    pub need: Need,
    pub format: Format,
}

/// Tells a process from an earlier one with the same pid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProcessKey {
    pub pid: Pid,
    first_seen_ns: u64,
}

impl From<&Process> for ProcessKey {
    fn from(process: &Process) -> Self {
        Self {
            pid: process.pid,
            first_seen_ns: process.first_seen_ns,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Row {
    /// The same in every snapshot, so that a cursor stays on its row.
    pub id: u64,
    pub process: Option<ProcessKey>,
    pub cells: Vec<Cell>,
    /// Entry `i` counts times from 2^i to 2^(i+1) ns.
    pub histogram: Vec<u64>,
}

impl Row {
    /// Whether a cell holds `lowercase`, in any letter case.
    pub fn contains(&self, lowercase: &str) -> bool {
        let holds = |cell: &Cell| cell.text.to_lowercase().contains(lowercase);
        self.cells.iter().any(holds)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Table {
    pub title: String,
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    /// Why there may be no row, and what would bring some.
    pub when_empty: String,
}

pub fn row_id(value: impl Hash) -> u64 {
    rustc_hash::FxBuildHasher.hash_one(value)
}

impl Table {
    /// Starts a table with one row an item.
    pub fn of<T>(title: &str, items: impl IntoIterator<Item = T>) -> Builder<T> {
        let items: Vec<T> = items.into_iter().collect();
        let row = |id| Row {
            id,
            ..Row::default()
        };
        let table = Self {
            title: printable(title).into_owned(),
            rows: (0..items.len() as u64).map(row).collect(),
            ..Self::default()
        };
        Builder { items, table }
    }

    /// Labels and their values, without headings. Blank values are left out.
    pub fn facts<'a>(title: &str, facts: impl IntoIterator<Item = (&'a str, Cell)>) -> Self {
        let stated = facts.into_iter().filter(|(_, value)| !value.is_blank());
        Self::of(title, stated)
            .text(Need::Always, "", "", |fact| {
                Cell::text(fact.0).tone(Tone::Quiet)
            })
            .prose("", |fact| fact.1.clone())
            .or_else("")
    }

    /// Makes a column that would be wrapped, or shortened as a name, be cut at its end.
    pub fn cut_at_end(&mut self) {
        let is_elastic =
            |column: &&mut Column| matches!(column.format, Format::Name | Format::Prose);
        self.columns
            .iter_mut()
            .filter(is_elastic)
            .for_each(|column| column.format = Format::Line);
    }

    pub fn has_headings(&self) -> bool {
        self.columns.iter().any(|column| !column.heading.is_empty())
    }

    /// Numbers from the largest and text from A, or the reverse. What is unknown stays last.
    pub fn sort(&mut self, heading: &str, reversed: bool) {
        let Some(column) = self.columns.iter().position(|c| c.heading == heading) else {
            return;
        };
        let direct = |order: Ordering| if reversed { order.reverse() } else { order };
        self.rows.sort_by(|a, b| {
            let (a, b) = (&a.cells[column], &b.cells[column]);
            let by_kind = |cell: &Cell| (!cell.is_known(), cell.value.is_none());
            by_kind(a).cmp(&by_kind(b)).then_with(|| {
                direct(match a.value.zip(b.value) {
                    Some((a, b)) => b.total_cmp(&a),
                    None => a.text.cmp(&b.text),
                })
            })
        });
    }
}

/// Adds columns from left to right. Each takes a heading, what it means, and an item's cell.
pub struct Builder<T> {
    items: Vec<T>,
    table: Table,
}

impl<T> Builder<T> {
    pub fn number(
        self,
        need: Need,
        heading: &str,
        meaning: &str,
        cell: impl Fn(&T) -> Cell,
    ) -> Self {
        self.column(Format::Number, need, heading, meaning, cell)
    }

    pub fn text(self, need: Need, heading: &str, meaning: &str, cell: impl Fn(&T) -> Cell) -> Self {
        self.column(Format::Text, need, heading, meaning, cell)
    }

    pub fn picture(self, need: Need, heading: &str, cell: impl Fn(&T) -> Cell) -> Self {
        self.column(Format::Picture, need, heading, "", cell)
    }

    pub fn name(self, heading: &str, cell: impl Fn(&T) -> Cell) -> Self {
        self.column(Format::Name, Need::Always, heading, "", cell)
    }

    pub fn line(self, heading: &str, cell: impl Fn(&T) -> Cell) -> Self {
        self.column(Format::Line, Need::Always, heading, "", cell)
    }

    pub fn prose(self, heading: &str, cell: impl Fn(&T) -> Cell) -> Self {
        self.column(Format::Prose, Need::Always, heading, "", cell)
    }

    pub fn detail(self, heading: &str, cell: impl Fn(&T) -> Cell) -> Self {
        self.column(Format::Text, Need::Detail, heading, "", cell)
    }

    /// What identifies a row; its position, unless this is called.
    pub fn id(self, id: impl Fn(&T) -> u64) -> Self {
        self.each(|row, item| row.id = id(item))
    }

    /// The process that a row is about.
    pub fn process(self, process: impl Fn(&T) -> Option<ProcessKey>) -> Self {
        self.each(|row, item| row.process = process(item))
    }

    pub fn histogram(self, histogram: impl Fn(&T) -> Vec<u64>) -> Self {
        self.each(|row, item| row.histogram = histogram(item))
    }

    /// Ends the table with what to say if it has no row.
    pub fn or_else(mut self, when_empty: &str) -> Table {
        self.table.when_empty = printable(when_empty).into_owned();
        self.table
    }

    fn column(
        mut self,
        format: Format,
        need: Need,
        heading: &str,
        meaning: &str,
        cell: impl Fn(&T) -> Cell,
    ) -> Self {
        self.table.columns.push(Column {
            heading: printable(heading).into_owned(),
            meaning: printable(meaning).into_owned(),
            need,
            format,
        });
        self.each(|row, item| row.cells.push(cell(item)))
    }

    fn each(mut self, change: impl Fn(&mut Row, &T)) -> Self {
        for (row, item) in self.table.rows.iter_mut().zip(&self.items) {
            change(row, item);
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_values_sort_last_in_both_directions() {
        let mut table = Table::of("", [Some(2), None, Some(10)])
            .number(Need::Always, "N", "", |n| Cell::exact(*n))
            .or_else("");
        for (reversed, expected) in [(false, ["10", "2", "-"]), (true, ["2", "10", "-"])] {
            table.sort("N", reversed);
            let texts: Vec<_> = table.rows.iter().map(|row| &row.cells[0].text).collect();
            assert_eq!(texts, expected);
        }
    }
}

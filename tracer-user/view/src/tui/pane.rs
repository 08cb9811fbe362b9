//! What a screen is made of.

use std::sync::LazyLock;

use super::flame::FlameGraph;
use super::timeline::Timeline;
use crate::table::Table;
use crate::table::fit::Fit;

pub enum Content {
    Table(Table),
    /// Of the row under the cursor in the named pane.
    Histogram(&'static str),
    Graph(Graph),
    Timeline(Timeline),
    Flame(FlameGraph),
}

/// A figure over time, oldest first.
pub struct Graph {
    pub values: Vec<Option<f64>>,
    /// The least that the top of the graph stands for.
    pub least_top: f64,
    pub show: fn(f64) -> String,
}

pub struct Pane {
    /// Unique within a screen; a cursor and a sort order are kept under it.
    pub name: &'static str,
    pub title: String,
    /// Its headings say what it is, so a small screen spends no line on its title.
    pub is_obvious: bool,
    pub content: Content,
}

impl Pane {
    pub fn new(name: &'static str, title: String, content: Content) -> Self {
        Self {
            name,
            title,
            is_obvious: false,
            content,
        }
    }

    pub fn table(name: &'static str, table: Table) -> Self {
        Self::new(name, table.title.clone(), Content::Table(table))
    }

    pub fn obvious(self) -> Self {
        Self {
            is_obvious: true,
            ..self
        }
    }

    pub fn as_table(&self) -> Option<&Table> {
        match &self.content {
            Content::Table(table) => Some(table),
            _ => None,
        }
    }

    pub fn takes_focus(&self) -> bool {
        self.as_table().is_some_and(|table| !table.rows.is_empty())
    }

    /// The lines that would show all of it.
    pub fn wanted_height(&self, width: u16) -> u16 {
        /// No screen shows more.
        const MAX_ROWS: usize = 200;
        let lines = match &self.content {
            Content::Table(table) if table.rows.is_empty() => {
                crate::table::fit::wrap(&table.when_empty, width.into()).len()
            }
            Content::Table(table) => {
                let fit = Fit::within(table, width.into(), None);
                let rows = table
                    .rows
                    .iter()
                    .take(MAX_ROWS)
                    .map(|row| fit.height(row).min(MAX_ROWS));
                rows.sum::<usize>() + usize::from(table.has_headings())
            }
            Content::Histogram(_) | Content::Graph(_) => 5,
            Content::Timeline(timeline) => timeline.height(),
            Content::Flame(graph) => graph.height().min(MAX_ROWS),
        };
        lines as u16
    }
}

/// Panes side by side.
pub struct Band {
    pub panes: Vec<Pane>,
    /// When lines run short, bands of a higher rank are left out first.
    pub rank: u8,
    /// The lines of content that it gets before any band gets more, if it has that many.
    pub least: u16,
    /// It takes the lines that no band wants.
    pub fills: bool,
}

impl Band {
    pub fn new(rank: u8, least: u16, panes: impl IntoIterator<Item = Pane>) -> Self {
        Self {
            panes: panes.into_iter().collect(),
            rank,
            least,
            fills: false,
        }
    }

    pub fn filling(self) -> Self {
        Self {
            fills: true,
            ..self
        }
    }
}

/// What the user has chosen in one table.
#[derive(Clone, Debug, Default)]
pub struct Cursor {
    /// The row's id; `None` stays at the top as rows come and go.
    pub row: Option<u64>,
    /// Where that row is, or was last.
    pub index: usize,
    pub first_shown: usize,
    /// The column's heading.
    pub sort: Option<String>,
    pub reversed: bool,
    /// In lower case.
    pub filter: String,
}

impl Cursor {
    /// Filters and sorts the table, and finds the row in it.
    pub fn apply(&mut self, table: &mut Table) {
        if !self.filter.is_empty() {
            table.rows.retain(|row| row.contains(&self.filter));
            table.when_empty = "No row matches the filter. Esc clears it.".to_owned();
        }
        match &self.sort {
            Some(heading) => table.sort(heading, self.reversed),
            None if self.reversed => table.rows.reverse(),
            None => {}
        }
        // Ids can repeat, so the row that is still in place wins.
        let is_at = |index: &usize| table.rows.get(*index).map(|row| row.id) == self.row;
        let found = [self.index]
            .into_iter()
            .chain(0..table.rows.len())
            .find(is_at);
        let last = table.rows.len().saturating_sub(1);
        self.index = self
            .row
            .map_or(0, |_| found.unwrap_or(self.index).min(last));
    }
}

/// Tells apart panes of which a screen has a varying number, such as two for each GPU.
pub fn numbered(index: usize) -> &'static str {
    static NAMES: LazyLock<Vec<String>> =
        LazyLock::new(|| (1..=512).map(|number| number.to_string()).collect());
    &NAMES[index % NAMES.len()]
}

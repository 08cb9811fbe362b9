//! Pages that open over a screen: the keys, and one row in whole.

use super::app::Remote;
use crate::table::{Cell, Format, Need, Row, Table, Tone};

const LIVE: &[(&str, &str)] = &[
    (
        "a A",
        "attach to the process, or to its whole job, for GPU times",
    ),
    ("d D", "detach from it, or from its job"),
    (
        "p  C  l",
        "pause the capture; choose counters; log every call",
    ),
    (
        "s  w",
        "save the last minutes as a recording; write the view as text",
    ),
    ("Space", "freeze the display; collecting goes on"),
];

const REPLAY: &[(&str, &str)] = &[
    ("Space", "play or pause"),
    (", .  ( )", "back or forward by a second; by a minute"),
    ("^ $  g", "to the start or the end; go to a time"),
    ("{ }", "half or twice the speed"),
    ("w", "write the view as text"),
];

const HOSTS: &[(&str, &str)] = &[
    (
        "H  { }",
        "all hosts; previous or next host. Enter on a row opens its host",
    ),
    ("t", "on the Hosts screen: a row for each host"),
    ("a A", "attach to the process, or to its job on all hosts"),
    ("d D", "detach from it, or from its job"),
    (
        "p  C  l",
        "pause the capture; choose counters; log every call",
    ),
    ("Space  w", "freeze the display; write the view as text"),
];

const ALWAYS: &[(&str, &str)] = &[
    ("0-9 f F I ← →", "change screen"),
    (
        "↑ ↓  [ ]",
        "move (also j k PgUp PgDn Home End); previous or next process",
    ),
    ("Tab  z", "next table; give it the whole screen"),
    (
        "Enter",
        "the row in whole, explained; on a finding, its evidence",
    ),
    ("< >  R", "sort by another column; reverse"),
    ("T P M N", "sort processes by GPU busy, CPU, memory or pid"),
    ("o  /  n", "filter the table; search it; next match"),
    ("t  c  i", "tree; whole command lines; hide ended processes"),
    ("+ -  ← →", "on the timeline: zoom; pan"),
    ("Esc  q", "back; quit"),
    (
        "Mouse",
        "click a tab, a heading or a row; scroll. Shift selects text",
    ),
    ("-  ~  ≥ ≤", "marks: unknown; an estimate; bounds"),
    (
        "Where",
        "slow or idle: 3, which line: F, hung: 2, leaking: 5, died: f",
    ),
];

pub fn keys(remote: &Remote) -> Table {
    let particular = match remote {
        Remote::Live(_) => LIVE,
        Remote::Replay(_) => REPLAY,
        Remote::Hosts(_) => HOSTS,
    };
    Table::of("Keys", particular.iter().chain(ALWAYS))
        .text(Need::Always, "", "", |key| {
            Cell::text(key.0).tone(Tone::Accent)
        })
        .prose("", |key| Cell::text(key.1))
        .or_else("")
}

/// Every column of a row, shown or not, with what it means. Names come first.
pub fn details(table: &Table, row: &Row) -> Table {
    let mut fields: Vec<_> = table.columns.iter().zip(&row.cells).collect();
    fields.retain(|(column, cell)| column.format != Format::Picture && !cell.is_blank());
    fields.sort_by_key(|(column, _)| !matches!(column.format, Format::Name | Format::Line));
    let facts = fields.into_iter().map(|(column, cell)| {
        let value = match column.meaning.as_str() {
            "" => cell.clone(),
            meaning => Cell::text(format!("{cell:9} ({meaning})")),
        };
        (column.heading.as_str(), value)
    });
    Table::facts(&table.title, facts)
}
